"""A test score at each level of the labels, and by how many photos a class was taught with."""

import itertools
import sys

import numpy as np

from cascade3wd_core import metrics
from cascade3wd_core.results import Results
from cascade3wd_core.tables import Row, Table

BANDS = (0, 1, 6, 21, 101)  # Where each begins.


def tables(results: Results, taught: np.ndarray) -> dict[str, Table]:
    """Those that tell something. `taught` counts each class's training photos."""
    found = {"levels": _levels(results), "class_sizes": _by_size(results, taught)}
    return {name: table for name, table in found.items() if len(table.rows) > 1}


def _levels(results: Results) -> Table:
    paths = [name.split("/") for name in results.classes]
    rows: list[Row] = []
    for level in range(1, max(map(len, paths)) + 1):
        names, group_of = np.unique(["/".join(path[:level]) for path in paths], return_inverse=True)
        wrong = group_of[results.predicted] != group_of[results.labels]
        if len(names) > (rows[-1]["classes"] if rows else 1):  # As in T-shirt/top, it may add none.
            error = metrics.rate_interval(wrong, results.units).named("error")
            rows.append({"level": level, "classes": len(names)} | error)
    return Table("Test error (%) at each level of the labels", rows)


def _by_size(results: Results, taught: np.ndarray) -> Table:
    rows: list[Row] = []
    for low, above in itertools.pairwise([*BANDS, sys.maxsize]):
        members = (low <= taught) & (taught < above)
        tested = members[results.labels]
        right = (results.predicted == results.labels)[tested]
        if members.any():
            band = {0: "0", BANDS[-1]: f"over {low - 1}"}.get(low, f"{low} to {above - 1}")
            recall = (
                metrics.rate_interval(right, results.units[tested]) if tested.any() else [None] * 3
            )
            row = {"training_photos": band, "classes": int(members.sum()), "images": len(right)}
            rows.append(row | metrics.Interval(*recall).named("recall"))
    return Table("Recall (%) by a class's number of training photos", rows)
