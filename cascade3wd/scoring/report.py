"""The cascade's own sections of the report."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cascade3wd.stages import forecast
from cascade3wd.stages.stage import read_groups
from cascade3wd_core.cleaning import Doubts
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TEST, TRAIN
from cascade3wd_core.report import charts, page, sections
from cascade3wd_core.report.frontiers import frontier_chart
from cascade3wd_core.report.parts import Gallery, Section, thumbnail
from cascade3wd_core.results import Results
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Table

MAX_GROUPS = 12
PHOTOS = 12


def report(run: Run, dataset: Dataset, results: Results, doubts: Doubts, folder: Path) -> None:
    groups, tables = read_groups(run), results.tables
    own = [
        Section(
            "Against the controls",
            f"Predictions follow the row '{results.figures['policy']}'. A gain whose interval "
            "includes 0 may be chance. The oracle knows the test labels, and is only a bound.",
            [tables["variants"], frontier_chart({"": [tables["frontier"].rows]})],
        ),
        Section("Training", "", list(_training_charts(run))),
    ]
    if "groups" in tables:
        contested = [row for row in tables["groups"].rows if row["base_error"] is not None]
        own += [
            Section(
                "Groups",
                "Classes that the base confuses on validation images.",
                [Table(tables["groups"].title, contested), *_group_galleries(dataset, groups)],
            ),
            Section(
                "Repairs and breaks",
                "Test photos whose label a later stage changed: base's label → final label.",
                [
                    *_flip_galleries(dataset, results),
                    _eventful(tables["flips"]),
                    _eventful(tables["crl"]),
                    tables["thresholds"],
                ],
            ),
        ]
    cost = results.figures["variants"][results.figures["policy"]]["multiply_adds"]
    speed = 1 / forecast.seconds_to_label(cost, dataset.pixels.sizes[0], run.config.precision)
    page.write(
        run, results, [*sections.shared(dataset, results, doubts, speed, groups), *own], folder
    )


def _eventful(table: Table) -> Table:
    """Without the classes for which the gate changed nothing."""
    return Table(table.title, [row for row in table.rows if row["repairs"] or row["breaks"]])


def _training_charts(run: Run) -> Iterator[charts.Chart]:
    paths = [*run.path.glob("base/curves.npz"), *sorted(run.path.glob("*/*/curves.npz"))]
    if not paths:  # Every stage was solved for.
        return
    losses, errors = {}, {}
    for path in paths[: charts.MAX_LINES]:
        name, curves = (
            path.parent.name.replace("_", " ").replace("shared", "expert"),
            files.read_arrays(path),
        )
        steps = np.arange(1, len(curves["loss"]) + 1)
        windows = np.array_split(steps - 1, min(len(steps), 100))
        losses[name] = [w[-1] + 1 for w in windows], [curves["loss"][w].mean() for w in windows]
        measured = np.isfinite(curves["validation_error"])
        errors[name] = steps[measured], curves["validation_error"][measured]
    yield charts.lines("loss", "Training loss", "Step", "Loss", losses)
    yield charts.lines(
        "validation", "Validation error, each on its own classes", "Step", "Error (%)", errors
    )


def _group_galleries(dataset: Dataset, groups: np.ndarray) -> Iterator[Gallery]:
    rows, sizes = dataset.rows(TRAIN if TRAIN in dataset.splits else TEST), np.bincount(groups)
    for group in np.flatnonzero(sizes > 1)[:MAX_GROUPS]:
        members = np.flatnonzero(groups == group)[:PHOTOS]
        samples = [
            r for c in members for r in rows[dataset.labels[rows] == c][: PHOTOS // len(members)]
        ]
        yield Gallery(
            f"Group {group + 1}",
            [thumbnail(dataset, r, dataset.classes[dataset.labels[r]]) for r in samples],
        )


def _flip_galleries(dataset: Dataset, results: Results) -> Iterator[Gallery]:
    before, after = results.arrays["base.probabilities"].argmax(axis=1), results.predicted
    rows, names = dataset.rows(TEST), dataset.classes
    for title, right in (("Repaired", after), ("Broken", before)):
        flipped = np.flatnonzero((before != after) & (right == results.labels))
        photos = [
            thumbnail(dataset, rows[i], f"{names[before[i]]} → {names[after[i]]}")
            for i in flipped[:PHOTOS]
        ]
        yield Gallery(f"{title}: {len(flipped):,} in all", photos)
