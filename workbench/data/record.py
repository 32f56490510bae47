"""The run folder's record of its data: each image's split, and what was left out."""

from pathlib import Path

import numpy as np

from workbench import files
from workbench.data.dataset import Dataset, Problem
from workbench.data.listing import SPLITS
from workbench.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from workbench.errors import UserError, some
from workbench.run import Run
from workbench.tables import Table, write_csv


def record_data(run: Run, dataset: Dataset) -> None:
    """Writes the record, or refuses data that differs from what the run began with."""
    inputs = dataset.fingerprint(TRAIN, VALIDATION, TEST)
    rows = np.flatnonzero(dataset.splits != UNUSED)
    current = {
        "path": [dataset.names[row] for row in rows],
        "label": [dataset.classes[label] for label in dataset.labels[rows]],
        "split": [SPLITS[split] for split in dataset.splits[rows]],
        "pixels": dataset.pixels.digests[rows].astype(str).tolist(),
    }

    def write(folder: Path) -> None:
        files.write_json(folder / "images.json", current)
        write_csv(folder / "splits.csv", list(current), Table.of_columns("Splits", current).rows)
        write_problems(folder, dataset)

    if run.inputs_of("data") not in (None, inputs):
        changes = _changes(files.read_json(run.path / "data/images.json"), current)
        raise UserError(
            f"{run.path} was started on other data. {changes}\n"
            "Restore the data, or pick another --workdir."
        )
    run.stage("data", inputs, write, reusable=False)


def write_problems(folder: Path, dataset: Dataset) -> None:
    rows = (problem._asdict() for problem in dataset.problems)
    write_csv(folder / "problems.csv", list(Problem._fields), rows)


def fitted_digests(run: Run) -> np.ndarray:
    """The pixel digests of the images that the run trained or tuned on."""
    images = files.read_json(run.finished("data") / "images.json")
    return np.array(images["pixels"], "S32")[np.array(images["split"]) != "test"]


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
    return " ".join(named) or "The images' order or splits differ."
