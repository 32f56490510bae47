"""The cascade's own sections of the report."""

from collections.abc import Iterator

import numpy as np

from cascade3wd import experts
from cascade3wd.decisions import Decisions
from cascade3wd.evaluation import stored
from cascade3wd.observations import Observations
from workbench import files
from workbench.data.dataset import Dataset
from workbench.data.splits import TEST, TRAIN
from workbench.report import charts, page, sections
from workbench.report.parts import Gallery, Section, thumbnail
from workbench.results import Results
from workbench.run import Run

MAX_GROUPS = 12
PHOTOS = 12


def report(run: Run, dataset: Dataset, results: Results) -> None:
    groups, test = experts.read_groups(run.finished("groups")), stored(run, "test")
    decisions, tables = Decisions.load(run.finished("decisions"), run.config), results.tables
    own = [
        Section(
            "Against the controls",
            f"Predictions follow the row '{decisions.chosen}'. A gain whose interval includes 0 "
            "may be chance.",
            [tables["variants"], _deferral_chart(results, decisions, test)],
        ),
        Section("Training", "", list(_training_charts(run))),
        Section(
            "Groups",
            "Classes that the base confuses on validation images, each group with one expert.",
            [tables["groups"], *_group_galleries(dataset, groups)],
        ),
        Section(
            "Repairs and breaks",
            "Test photos whose label the experts changed: base's label → final label.",
            [
                *_flip_galleries(dataset, results, test),
                tables["flips"],
                tables["crl"],
                tables["thresholds"],
            ],
        ),
    ]
    page.write(run, results, [*own, *sections.shared(dataset, results, groups)])


def _training_charts(run: Run) -> Iterator[charts.Chart]:
    paths = [run.path / "base/curves.npz", *sorted(run.path.glob("experts/*/curves.npz"))]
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


def _deferral_chart(results: Results, decisions: Decisions, test: Observations) -> charts.Chart:
    opinions, cascade = test.opinions, decisions.policies["cascade"]
    base = np.asarray(opinions.base)
    before = base.argmax(axis=1) != test.labels

    def curve(priority: np.ndarray, merged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        after = np.argmax(merged, axis=1) != test.labels
        change = (after.astype(int) - before)[np.argsort(-priority, kind="stable")]
        errors = before.sum() + np.append(0, change.cumsum())
        return np.linspace(0, 100, len(errors)), 100 * errors / len(before)

    curves = {
        "by expected repair": curve(
            np.asarray(cascade.expected_repair(opinions.base)), np.asarray(cascade.merge(opinions))
        ),
        "by confidence": curve(-base.max(axis=1), np.asarray(opinions.overall)),
    }
    marks = {
        name: (row["deferred"], row["top1_error"])
        for name, row in results.figures["variants"].items()
    }
    return charts.lines(
        "deferral", "Error against share deferred", "Deferred (%)", "Test error (%)", curves, marks
    )


def _group_galleries(dataset: Dataset, groups: np.ndarray) -> Iterator[Gallery]:
    rows, sizes = dataset.rows(TRAIN), np.bincount(groups)
    for group in np.flatnonzero(sizes > 1)[:MAX_GROUPS]:
        members = np.flatnonzero(groups == group)[:PHOTOS]
        samples = [
            r for c in members for r in rows[dataset.labels[rows] == c][: PHOTOS // len(members)]
        ]
        yield Gallery(
            f"Group {group + 1}",
            [thumbnail(dataset, r, dataset.classes[dataset.labels[r]]) for r in samples],
        )


def _flip_galleries(dataset: Dataset, results: Results, test: Observations) -> Iterator[Gallery]:
    before, after, names = test.opinions.base.argmax(axis=1), results.predicted, dataset.classes
    rows = dataset.rows(TEST)
    for title, right in (("Repaired", after), ("Broken", before)):
        flipped = np.flatnonzero((before != after) & (right == test.labels))
        photos = [
            thumbnail(dataset, rows[i], f"{names[before[i]]} → {names[after[i]]}")
            for i in flipped[:PHOTOS]
        ]
        yield Gallery(f"{title}: {len(flipped):,} in all", photos)
