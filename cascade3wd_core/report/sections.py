"""The sections that both methods' reports share."""

import collections
from typing import Any

import numpy as np

from cascade3wd_core import metrics
from cascade3wd_core.cleaning import Doubts
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.kinship import firsts
from cascade3wd_core.data.splits import TRAIN
from cascade3wd_core.report import charts, summary
from cascade3wd_core.report.parts import Gallery, Section, Thumbnail, thumbnail
from cascade3wd_core.results import Results
from cascade3wd_core.tables import Table

PHOTOS = 24  # In a gallery.
PAIRS = 30


def shared(
    dataset: Dataset,
    results: Results,
    doubts: Doubts,
    speed: float,
    groups: np.ndarray | None = None,
) -> list[Section]:
    """What the model's user needs, in order. `speed` is in photos a second."""
    suspects = doubts.worst_first(dataset)
    listed = len(suspects) if TRAIN in dataset.splits else 0  # Only training writes their table.
    return [
        *summary.sections(dataset, results, speed, listed),
        _suspects(dataset, doubts, suspects),
        _classes(results, groups),
        _confidence(results),
        _files(dataset),
    ]


def _classes(results: Results, groups: np.ndarray | None) -> Section:
    classes, missed = results.classes, results.predicted != results.labels
    pairs = collections.Counter(zip(results.labels[missed], results.predicted[missed], strict=True))
    confusions = [
        {"class": classes[true], "taken_for": classes[said], "photos": count}
        for (true, said), count in pairs.most_common(PAIRS)
    ]
    # A matrix of many classes has no room for their names, so it keeps the most confused.
    involved = dict.fromkeys(c for pair, _ in pairs.most_common() for c in pair)
    shown = np.sort([*involved | dict.fromkeys(range(len(classes)))][: charts.MAX_NAMED_CLASSES])
    shown = shown if groups is None else shown[np.argsort(groups[shown], kind="stable")]
    place_of = np.full(len(classes), len(shown))  # The last row and column are all the others.
    place_of[shown] = np.arange(len(shown))
    size = len(shown) + (len(shown) < len(classes))
    counts = metrics.confusion_matrix(place_of[results.labels], place_of[results.predicted], size)
    counts[len(shown) :] = 0  # One other class taken for another would look like a hit.
    names = [*(classes[index] for index in shown), "(all others)"][:size]
    frames = None if groups is None else np.r_[groups[shown], len(classes)][:size]

    table = results.class_table
    tested = [row for row in table.rows if row["f1"] is not None]
    return Section(
        "Classes",
        "On the test set, weakest first."
        + f" The charts have the {len(shown)} most confused." * (len(shown) < len(classes))
        + " Frames mark the groups." * (groups is not None),
        [
            Table(table.title, sorted(tested, key=lambda row: row["f1"])),
            Table("The commonest mistakes", confusions),
            charts.stacked_bars(counts, names),
            charts.confusion(counts, names, frames),
        ],
    )


def _confidence(results: Results) -> Section:
    confidence, right = results.probabilities.max(axis=1), results.predicted == results.labels
    stated, actual, _ = 100 * metrics.calibration(confidence, right).T
    ideal = [stated.min(), 100]
    answered = np.arange(1, len(right) + 1)
    errors = 100 * np.cumsum(~right[np.argsort(-confidence, kind="stable")]) / answered
    curve = {"test set": (100 - 100 * answered / len(right), errors)}
    marks = {}
    if (review := results.figures.get("review")) and review["error"] is not None:
        name = "certified threshold" if review["certified"] else "estimated threshold"
        marks[name] = (100 - review["answered"], review["error"])
    return Section(
        "Confidence",
        f"Confidence and accuracy differ by {results.test['calibration_error']:.1f} points on "
        "average, over ten bins of equal size.",
        [
            charts.lines(
                "review",
                "Error against share sent to review",
                "Sent to review (%)",
                "Error among the rest (%)",
                curve,
                marks,
            ),
            charts.lines(
                "calibration",
                "Calibration",
                "Confidence (%)",
                "Accuracy (%)",
                {"test set": (stated, actual), "ideal": (ideal, ideal)},
            ),
        ],
    )


def _suspects(dataset: Dataset, doubts: Doubts, suspects: np.ndarray) -> Section:
    def name(label: int) -> str:
        return dataset.classes[label].rpartition("/")[2]

    def shown(row: int, more: str = "") -> Thumbnail:
        return thumbnail(dataset, row, name(dataset.labels[row]) + more)

    worst = [shown(doubts.rows[p], f" → {name(doubts.suggestions[p])}") for p in suspects[:PHOTOS]]
    labelled, copies = np.flatnonzero(dataset.labels >= 0), dataset.kinship.copies
    at_odds = copies[labelled][
        dataset.labels[labelled] != dataset.labels[labelled][firsts(copies[labelled])]
    ]
    twins = sorted(labelled[np.isin(copies[labelled], at_odds)], key=copies.__getitem__)
    odd = np.argsort(doubts.familiarity)[: min(PHOTOS // 2, np.isfinite(doubts.familiarity).sum())]
    galleries = [
        Gallery("Your label → the model's, from answers made without your label", worst),
        Gallery("Copies of one photo with different labels", [*map(shown, twins[:PHOTOS])]),
        Gallery("The photos least like any other", [*map(shown, doubts.rows[odd])]),
    ]
    parts: list[Any] = [gallery for gallery in galleries if gallery.photos]
    text = "Check them by eye, since some are the model's own mistakes."
    return Section("Likely wrong labels", text if parts else "None stand out.", parts)


def _files(dataset: Dataset) -> Section:
    problems = sorted(dataset.problems, key=lambda problem: problem.kind, reverse=True)
    text = f"{len(problems):,} files, all listed in problems.csv." if problems else "None."
    return Section(
        "Duplicates and unreadable files", text, [Table("", [p._asdict() for p in problems])]
    )
