"""What makes a photo that photo, whatever the model's input size and the other files."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cascade3wd_core.data import copies, decode
from cascade3wd_core.data.decode import Photo, Size
from cascade3wd_core.store import files

SIDE = 200  # A large photo is identified at about this size. Every split hangs on it.


class Identified(NamedTuple):
    pixels: list[np.ndarray]  # As `decode.decode` gives them.
    digest: str  # Equal for files with equal pixels.
    sketch: np.ndarray  # Close for near copies.


def digest(image: Image.Image) -> str:
    return files.fingerprint(image.size, image.tobytes())


def identify(photo: Photo, sizes: Sequence[Size], draft_side: int = SIDE) -> Identified:
    photo, (smaller, larger) = decode.fetched(photo), sorted([SIDE, draft_side])
    image, area = decode.shown(photo, smaller)
    # A photo that was not reduced for the smaller side would not be for the larger.
    same = smaller == larger or image.width * image.height == area
    at = {smaller: image, larger: image if same else decode.shown(photo, larger).image}
    pixels = [decode.resized(at[draft_side], size) for size in sizes]
    return Identified(pixels, digest(at[SIDE]), copies.sketch(at[SIDE]))
