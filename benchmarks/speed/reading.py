"""Decoding phone-sized JPEGs into the cache, against a torchvision loader."""

from collections.abc import Iterator

import cv2
import numpy as np

from benchmarks.common import SOURCES
from benchmarks.speed.timing import Setup, by_time, seconds
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Row

PHOTOS = 48
SIDE = 224


def large_jpegs(setup: Setup) -> Iterator[Row]:
    """The photos are enlarged to 12 megapixels, with grain that makes them a phone's file size."""
    folder, small = setup.scratch / "photos", list_source(setup.data / SOURCES["clothing"])
    (folder / "class").mkdir(parents=True)
    grain = np.random.default_rng(0).integers(12, size=(4000, 3000, 3), dtype=np.uint8)
    for row in range(PHOTOS):
        photo = cv2.add(cv2.resize(cv2.imread(str(small.photo(row))), (3000, 4000)), grain)
        cv2.imwrite(str(folder / f"class/{row:02}.jpg"), photo, [cv2.IMWRITE_JPEG_QUALITY, 92])
    megabytes = np.mean([path.stat().st_size for path in folder.glob("*/*")]) / 1e6

    def read(repeat: int) -> np.ndarray:
        cache = Cache(setup.scratch / f"cache_{repeat}")
        return load_pixels(list_source(folder), [(SIDE, SIDE)], cache).arrays[0][:]

    script = "torch_loader.py", folder, SIDE, setup.scratch / "peer.npy"
    pairs = [(seconds(lambda n=n: read(n)), setup.peer(*script)[1]) for n in range(setup.repeats)]
    difference = np.abs(read(0) - np.load(script[-1]).astype(int)).mean()
    yield by_time(
        f"Reading {PHOTOS} 12-megapixel JPEGs of {megabytes:.1f} MB",
        *np.median(pairs, axis=0),
        f"pixels differ by {difference:.2f} of 255 on average",
    )
