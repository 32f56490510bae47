"""The run folder's record of its data: each image's split, and what was left out."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cascade3wd_core.data import format_1
from cascade3wd_core.data.dataset import Dataset, load_for_scoring
from cascade3wd_core.data.decode import Size
from cascade3wd_core.data.kinship import Photos
from cascade3wd_core.data.listing import SPLITS, Listing
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.problems import Problem
from cascade3wd_core.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Table, write_csv

INHERITED = "data/inherited.npz"


def record_data(run: Run, listing: Listing, dataset: Dataset, *earlier: str | None) -> Dataset:
    """Writes the record, or refuses other data than the run began with. Returns the run's data.

    `earlier` is the fingerprint of the data that an inherited model was trained on.
    """
    if run.record["format"] > 1:
        units = dataset.kinship.units[dataset.splits != UNUSED]
        inputs = files.fingerprint(dataset.fingerprint(TRAIN, VALIDATION, TEST), units, *earlier)
    else:
        dataset = format_1.with_stored_split(dataset, listing, _images(run))
        inputs = dataset.fingerprint(TRAIN, VALIDATION, TEST)
    if run.inputs_of("data") not in (None, inputs):
        raise UserError(
            f"{run.path} was started on other data. {_changes(_images(run), _columns(dataset))}\n"
            "Restore the data, or pick another --workdir."
        )

    def write(folder: Path) -> None:
        listed, used = _columns(dataset), dataset.photos.take(dataset.splits != UNUSED)
        files.write_json(folder / "images.json", listed)
        if used.sketches is not None:
            files.write_arrays(folder / "sketches.npz", {"sketches": used.sketches})
        write_csv(folder / "splits.csv", list(listed), Table.of_columns("Splits", listed).rows)
        write_problems(folder, dataset)

    run.step("data", inputs, write)
    return dataset


def _columns(dataset: Dataset) -> dict[str, list[str]]:
    rows = np.flatnonzero(dataset.splits != UNUSED)
    return {
        "path": [dataset.names[row] for row in rows],
        "label": [dataset.classes[label] for label in dataset.labels[rows]],
        "split": [SPLITS[split] for split in dataset.splits[rows]],
        "pixels": dataset.photos.digests[rows].astype(str).tolist(),
        "product": dataset.photos.products[rows].tolist(),
        "unit": dataset.kinship.units[rows].astype(str).tolist(),
    }


def write_problems(folder: Path, dataset: Dataset) -> None:
    rows = (problem._asdict() for problem in dataset.problems)
    write_csv(folder / "problems.csv", list(Problem._fields), rows)


def units(run: Run) -> dict[int, np.ndarray]:
    """The unit of each of the run's images, by split."""
    images = _images(run)
    names, splits = np.array(images["unit"]), np.array(images["split"], str)
    return {split: names[splits == name] for split, name in enumerate(SPLITS)}


def columns(run: Run, split: str) -> dict[str, list[str]]:
    """What is on record of one split's images: their `path`, `label`, `pixels` and so on."""
    images = _images(run)
    rows = [row for row, own in enumerate(images["split"]) if own == split]
    return {name: [column[row] for row in rows] for name, column in images.items()}


def paths(run: Run, split: str) -> list[str]:
    return columns(run, split)["path"]


def taught(run: Run) -> np.ndarray:
    """How many training photos each class has."""
    counts = collections.Counter(columns(run, "train")["label"])
    return np.array([counts[name] for name in run.classes])


def new_photos(run: Run, listing: Listing, sizes: Sequence[Size]) -> Dataset:
    """All of a listing as a test split, without what the run trained or tuned on."""
    (fitted, oldest), pixels = _fitted(run), load_pixels(listing, sizes, run.cache)
    if oldest == 1:
        known = fitted.digests.astype(str).tolist()
        pixels = pixels._replace(digests=format_1.digests(listing, pixels, known))
    return load_for_scoring(listing, pixels, run.classes, fitted, run.config.near_copies)


def inherit(trained: Run, run: Run) -> None:
    """Tells a run that takes over a trained model which photos that model has seen."""
    fitted, oldest = _fitted(trained)
    arrays = {name: column for name, column in fitted._asdict().items() if column is not None}
    files.write_arrays(run.path / INHERITED, arrays | {"format": oldest})


def has_products(run: Run) -> bool:
    return any(_fitted(run)[0].products)


def is_refitted(run: Run) -> bool:
    return run.has(INHERITED)


def _fitted(run: Run) -> tuple[Photos, int]:
    """The photos that a run's model has seen, and the oldest format that their digests are of."""
    images, sketches = _images(run), None
    if run.config.near_copies:
        sketches = files.read_arrays(run.path / "data/sketches.npz")["sketches"]
    photos = Photos(np.array(images["pixels"], "S32"), sketches, np.array(images["product"], str))
    own = photos.take(np.array(images["split"], str) != "test")
    if not is_refitted(run):
        return own, run.record["format"]
    earlier = files.read_arrays(run.path / INHERITED)
    inherited = Photos(earlier["digests"], earlier.get("sketches"), earlier["products"])
    return own.beside(inherited), int(earlier["format"])


def _images(run: Run) -> dict[str, list[str]]:
    run.finished("data")
    return run.read("data/images.json")


def _changes(before: dict[str, list[str]], after: dict[str, list[str]]) -> str:
    old, new = (
        dict(zip(images["path"], zip(images["label"], images["pixels"], strict=True), strict=True))
        for images in (before, after)
    )
    kinds = {
        "Added": [path for path in new if path not in old],
        "Removed": [path for path in old if path not in new],
        "Changed": [path for path in new if old.get(path, new[path]) != new[path]],
    }
    named = [f"{kind}: {some(paths)}." for kind, paths in kinds.items() if paths]
    return " ".join(named) or "The images' order, splits or products differ."
