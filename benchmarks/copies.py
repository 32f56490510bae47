"""How well and how fast near copies are found.

python -m benchmarks.copies DATA_FOLDER [--photos 400000]
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import SOURCES
from cascade3wd_core import metrics
from cascade3wd_core.data import copies, decode, identity
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Table

PLANTED = 500
SIZES = [(8, 8)]
# Each edit, and the JPEG quality that its result is saved at.
EDITS = {
    "saved_at_50": (lambda image: image, 50),
    "mirrored": (ImageOps.mirror, 75),
    "halved": (lambda image: image.resize((image.width // 2, image.height // 2)), 75),
    "squared": (lambda image: image.resize((240, 240)), 75),
    "nearest": (lambda image: ImageOps.scale(image, 0.8, Image.Resampling.NEAREST), 75),
}


def edited_sketch(photo: decode.Photo, name: str) -> np.ndarray:
    (edit, quality), file = EDITS[name], io.BytesIO()
    edit(decode.shown(photo, None).image).save(file, "JPEG", quality=quality)
    return identity.identify(file.getvalue(), []).sketch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", type=int, default=400_000)
    args, rows, generator = parser.parse_args(), [], np.random.default_rng(1)
    for name in ("amazon10", "clothing", "myntra37"):
        listing = list_source(args.data / SOURCES[name])
        sketches = np.asarray(load_pixels(listing, SIZES, Cache()).sketches)
        groups, chosen = copies.group(sketches), generator.choice(len(listing), PLANTED, False)
        row = {"set": name, "with_a_copy": metrics.percent(np.bincount(groups)[groups] > 1)}
        for edit in EDITS:
            planted = [edited_sketch(listing.photo(index), edit) for index in chosen]
            groups = copies.group(np.concatenate([sketches, planted]))
            row[edit] = metrics.percent(groups[chosen] == groups[len(sketches) :])
        rows.append(row)
    Table(f"Photos found to have a copy, and of {PLANTED} planted copies (%)", rows).show()

    # Blends of two shop photos lie closer together than real ones, which makes this a hard case.
    pairs = generator.integers(len(sketches), size=(2, args.photos))
    many = (sketches[pairs].sum(axis=0, dtype=np.uint16) // 2).astype(np.uint8)
    for count in (args.photos // 10, args.photos):
        start = time.perf_counter()
        copies.group(many[:count])
        print(f"{count:,} sketches: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
