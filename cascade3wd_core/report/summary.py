"""The report's opening, for the reader who has to use the model."""

from collections.abc import Iterator

import numpy as np

from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TRAIN
from cascade3wd_core.report.parts import Section
from cascade3wd_core.results import Results
from cascade3wd_core.tables import Row, Table

ENOUGH_PHOTOS = 20
ENOUGH_RECALL = 80
PLENTY = 200  # A class that errs with this many photos needs clearer labels, not more photos.


def sections(dataset: Dataset, results: Results, speed: float, suspects: int) -> list[Section]:
    """`speed` is in photos a second."""
    needy = _needy(dataset, results)
    review = results.figures.get("review") or {"answered": 100, "error": results.test["top1_error"]}
    figures = {
        "Answers": f"{review['answered']:.0f}% of the photos",
        "Error among those": "" if review["error"] is None else f"{review['error']:.1f}%",
        "Error if it answers all": f"{results.test['top1_error']:.1f}%",
        "Speed on this machine": f"about {float(f'{speed:.2g}'):,g} photos a second",
        "Classes": f"{len(results.classes):,}",
    }
    steps = [*_next_steps(results, len(needy), suspects)]
    breakdowns = [results.tables[n] for n in ("class_sizes", "levels") if n in results.tables]
    return [
        Section(
            "What it does",
            "",
            [Table("", [figures]), Table.of_columns("", {"What to do next": steps})],
        ),
        Section(
            "Classes that need photos",
            f"Those with under {ENOUGH_PHOTOS} training photos, or under {PLENTY} and a recall "
            f"below {ENOUGH_RECALL}%. The most missed come first."
            if needy
            else "None.",
            [Table("", needy), *breakdowns],
        ),
    ]


def _needy(dataset: Dataset, results: Results) -> list[Row]:
    if TRAIN not in dataset.splits:
        return []
    taught = np.bincount(dataset.labels[dataset.rows(TRAIN)], minlength=len(results.classes))
    rows = []
    for row, photos in zip(results.class_table.rows, taught.tolist(), strict=True):
        recall = 100 if row["recall"] is None else row["recall"]
        if photos < ENOUGH_PHOTOS or (photos < PLENTY and recall < ENOUGH_RECALL):
            missed = round(row["images"] * (1 - recall / 100))
            counts = {"training_photos": photos, "test_photos": row["images"], "missed": missed}
            rows.append({"class": row["class"]} | counts)
    return sorted(rows, key=lambda row: (-row["missed"], row["training_photos"]))


def _next_steps(results: Results, needy: int, suspects: int) -> Iterator[str]:
    review = results.figures.get("review")
    if review and not review["certified"]:
        yield "Add labelled photos. Until enough certify the model, every photo goes to review."
    if needy:
        yield f"Add photos to the {needy:,} classes below, and train again with --reuse."
    if suspects:
        yield (
            f"Check the {suspects:,} rows of tables/suspect_labels.csv from the top, mend their "
            "labels there, and give the file as a last --data."
        )
    yield (
        "Label new photos with --mode=predict"
        + ", and look at those marked review" * bool(review)
        + "."
    )
