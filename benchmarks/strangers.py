"""Trains on amazon10, and shows the model photos that it was not made for.

python -m benchmarks.strangers DATA_FOLDER RUNS_FOLDER [--config=bovw] [--cache_dir=DIR]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import SOURCES, launch, open_run, write_manifest
from cascade3wd import presets
from cascade3wd_core import metrics, runtime
from cascade3wd_core.classifier import Classifier
from cascade3wd_core.data import record
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.tables import Row, Table

Labelled = list[tuple[Path | Image.Image | np.ndarray, str]]


def listed(source: Path, splits: tuple[str, ...] = ()) -> Labelled:
    listing = list_source(source)
    rows = [row for row, split in enumerate(listing.splits) if not splits or split in splits]
    return [(listing.photo(row), listing.labels[row]) for row in rows]


def blanks() -> Labelled:
    colours = np.random.default_rng(1).integers(256, size=(16, 3))
    return [(np.full((300, 300, 3), c, np.uint8), "") for c in [0, 128, 245, 255, *colours]]


def noise() -> Labelled:
    generator = np.random.default_rng(1)
    shapes = [(side, side, 3) for side in (40, 80, 150, 300, 600)] * 2
    images = [generator.integers(256, size=shape) for shape in shapes]
    images += [generator.normal(128, 40, shape[:2]).clip(0, 255) for shape in shapes]
    return [(image.astype(np.uint8), "") for image in images]


def padded(photos: Labelled, width: float, height: float) -> Labelled:
    """On a white canvas of this many times the photo's longer side."""

    def pad(image: Image.Image) -> Image.Image:
        size = round(width * max(image.size)), round(height * max(image.size))
        return ImageOps.pad(image, size, color="white")

    return [(pad(Image.open(path).convert("RGB")), label) for path, label in photos]


def outcome(model: Classifier, name: str, photos: Labelled) -> Row:
    predictions = model.predict([photo for photo, _ in photos])
    answered = np.array([p.decision != "review" for p in predictions])
    wrong = np.array([p.label != label for p, (_, label) in zip(predictions, photos, strict=True)])
    row = {"photos": name, "count": len(photos)} | metrics.rate_interval(answered).named("answered")
    scored = answered.any() and photos[0][1] in model.classes
    error = metrics.rate_interval(wrong[answered]) if scored else metrics.Interval(None, None, None)
    return row | error.named("error")


def trained(photos: Labelled, workdir: Path, flags: list[str]) -> tuple[Classifier, Labelled]:
    """The model, and its test photos."""
    manifest = write_manifest(workdir.with_suffix(".csv"), [(*photo, "train") for photo in photos])
    launch("--config=cascade", *flags, f"--data={manifest}", f"--workdir={workdir}")
    run = open_run(workdir)
    tested = set(record.paths(run, "test"))
    model = presets.method_of(run.config).restore(run)
    return model, [(path, label) for path, label in photos if str(path) in tested]


def main(data: Path, runs: Path, flags: list[str]) -> None:
    runtime.tune_memory()
    runs.mkdir(parents=True, exist_ok=True)
    amazon = listed(data / SOURCES["amazon10"])
    model, test = trained(amazon, runs / "all", flags)
    batches = {
        "Its test photos": test,
        "Those, padded to 4:3": padded(test, 4 / 3, 1),
        "Those, padded to 3:4": padded(test, 1, 4 / 3),
        "webcam10": listed(data / SOURCES["webcam10"]),
        "clothing": listed(data / SOURCES["clothing"], ("validation", "test")),
        "Blank": blanks(),
        "Noise": noise(),
    }
    rows = [outcome(model, *batch) for batch in batches.items()]

    for name, taught in (("first", model.classes[:5]), ("last", model.classes[5:])):
        half, _ = trained([photo for photo in amazon if photo[1] in taught], runs / name, flags)
        others = [photo for photo in amazon if photo[1] not in taught]
        rows.append(outcome(half, f"Other classes than the {name} five", others[::2]))

    # These are upright, so a square pads them too.
    shop = listed(data / SOURCES["myntra37"], ("train",))
    model, test = trained(shop[:: len(shop) // 2000], runs / "shop", flags)
    batches = {"A part of myntra37": test, "Padded square": padded(test, 1, 1)}
    batches |= {"Padded to 4:3": padded(test, 4 / 3, 1), "Blank or noise": blanks() + noise()}
    rows += [outcome(model, *batch) for batch in batches.items()]
    Table("Photos answered, and the error among those (%)", rows).show()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3:])
