"""Decodes a listing once, into the cache."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL

from workbench import files, progress
from workbench.cache import Arrays, Cache
from workbench.data import decode, prefetch
from workbench.data.decode import Photo, Size
from workbench.data.listing import Listing


class Pixels(NamedTuple):
    sizes: list[Size]
    arrays: list[np.ndarray]  # uint8 [images, height, width, 3] on disk, one for each size.
    digests: np.ndarray  # Equal for images with equal pixels.
    errors: dict[int, str]  # Why an image could not be read, by row.
    key: str  # Changes whenever the arrays could.

    def at(self, size: Size) -> np.ndarray:
        return self.arrays[self.sizes.index(size)]


def load_pixels(listing: Listing, sizes: Sequence[Size], cache: Cache) -> Pixels:
    rows = range(len(listing))
    names = {size: "{}x{}".format(*size) for size in sizes}
    contents = [*prefetch.threaded(lambda row: _content(listing.photo(row)), rows, chunk=256)]
    code = files.source_fingerprint(Path(__file__), Path(decode.__file__))
    key = files.fingerprint(contents, list(names), code, PIL.__version__)

    def fill(arrays: Arrays) -> list[tuple[int, str]]:
        errors = []
        areas, reduced = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
        decoded = prefetch.threaded(lambda row: decode.attempt(listing.photo(row), [*names]), rows)
        with progress.bar("Decoding", len(rows)) as bar:
            for row, image in enumerate(decoded):
                bar.update()
                if isinstance(image, str):
                    errors.append((row, image))
                    continue
                for name, pixels in zip(names.values(), image.pixels, strict=True):
                    arrays[name][row] = pixels
                arrays["digests"][row] = image.digest
                areas[row], reduced[row] = image.area, image.reduced
        # A JPEG read at reduced size may have a twin in another format, which only its full
        # pixels can match.
        doubtful = np.flatnonzero(reduced & np.isin(areas, areas[~reduced])).tolist()
        arrays["digests"][doubtful] = [
            *prefetch.threaded(lambda row: decode.decode(listing.photo(row), []).digest, doubtful)
        ]
        return errors

    layout = {name: ((len(rows), *size, 3), "uint8") for size, name in names.items()}
    arrays, errors = cache.fetch(key, {**layout, "digests": ((len(rows),), "S32")}, fill)
    resized = [arrays[names[size]] for size in sizes]
    return Pixels(list(sizes), resized, np.array(arrays["digests"]), dict(errors), key)


def _content(photo: Photo) -> str:
    if not isinstance(photo, Path):
        return files.fingerprint(photo)
    try:
        with photo.open("rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha1").hexdigest()
    except (OSError, ValueError) as error:
        return type(error).__name__
