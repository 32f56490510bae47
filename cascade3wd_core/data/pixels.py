"""Decodes each photo once, into the cache."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import PIL
from PIL import Image

from cascade3wd_core.batching import Rows
from cascade3wd_core.data import copies, decode, identity, prefetch
from cascade3wd_core.data.decode import Photo, Size
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import buckets, code, files, rows
from cascade3wd_core.store.cache import Arrays, Cache


class Pixels(NamedTuple):
    sizes: list[Size]
    arrays: list[Rows]  # uint8 [images, height, width, 3], one for each size.
    digests: np.ndarray  # Equal for images with equal pixels.
    sketches: np.ndarray  # Close for near copies.
    errors: dict[int, str]  # Why an image could not be read, by row.
    ids: np.ndarray  # Of each file's content.
    key: str  # Changes whenever the same files could give other arrays.

    def at(self, size: Size) -> Rows:
        return self.arrays[self.sizes.index(size)]


@dataclasses.dataclass(frozen=True)
class _OnDemand:
    listing: Listing
    size: Size
    draft_side: int

    def __len__(self) -> int:
        return len(self.listing)

    def __getitem__(self, places: Any) -> np.ndarray:
        def read(row: int) -> np.ndarray:
            shown = decode.guarded(decode.shown, self.listing.photo(row), self.draft_side)
            if isinstance(shown, str):
                raise UserError(f"{self.listing.names[row]} can no longer be read: {shown}.")
            return decode.resized(shown.image, self.size)

        places = np.asarray(places)
        images = np.array([*prefetch.threaded(read, places.flat)])
        return images.reshape(*places.shape, *self.size, 3)


def load_pixels(
    listing: Listing, sizes: Sequence[Size], cache: Cache, rare: Sequence[Size] = ()
) -> Pixels:
    """The sizes that are `rare`, being needed of few photos, are decoded when they are read."""
    names = {size: "{}x{}".format(*size) for size in sizes if size not in rare}
    side, everyone = decode.draft_side(sizes), range(len(listing))
    hashed = prefetch.over_hosts(lambda row: _content(listing.photo(row)), everyone, 1 << 16, 64)
    ids = np.array([*itertools.chain.from_iterable(hashed)])
    key = files.fingerprint(side, code.of("cascade3wd_core/data"), PIL.__version__)

    def read(row: int) -> identity.Identified | str:
        return decode.guarded(identity.identify, listing.photo(row), [*names], side)

    def fill(places: np.ndarray, arrays: Arrays, bar: Any) -> bool:
        lasting, decoded = True, prefetch.over_hosts(read, places.tolist(), 512)
        for row, image in enumerate(itertools.chain.from_iterable(decoded)):
            bar.update()
            if isinstance(image, str):
                arrays["errors"][row] = image.encode(errors="backslashreplace")
                lasting &= image != decode.OUT_OF_MEMORY  # The next job may have more.
                continue
            for name, pixels in zip(names.values(), image.pixels, strict=True):
                arrays[name][row] = pixels
            arrays["digests"][row], arrays["sketches"][row] = image.digest, image.sketch
        return lasting

    layout = {name: ((*size, 3), "uint8") for size, name in names.items()} | {
        "digests": ((), "S32"),
        "sketches": ((copies.SKETCH_BYTES,), "uint8"),
        "errors": ((), "S200"),
    }
    columns = rows.fetch(cache, files.fingerprint(key, [*names]), ids, layout, fill, "Decoding")
    arrays: list[Rows] = [
        columns[names[size]] if size in names else _OnDemand(listing, size, side) for size in sizes
    ]
    reasons = enumerate(columns["errors"][:].tolist())
    errors = {row: why.decode(errors="ignore") for row, why in reasons if why}
    digests, sketches = columns["digests"][:], columns["sketches"][:]
    return Pixels(list(sizes), arrays, digests, sketches, errors, ids, key)


def _content(photo: Photo) -> str:
    if isinstance(photo, Image.Image):
        read = decode.guarded(lambda: identity.digest(decode.shown(photo, None).image))
        return files.fingerprint(read)
    if not isinstance(photo, PurePath):
        return files.fingerprint(photo)
    try:
        if buckets.holds(photo):
            return hashlib.sha1(buckets.read(photo)).hexdigest()
        with Path(photo).open("rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha1").hexdigest()
    except buckets.Unreachable:
        raise
    except (OSError, ValueError) as error:
        return files.fingerprint(type(error).__name__, getattr(error, "errno", None))
