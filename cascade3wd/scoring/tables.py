"""The paper's four tables, and the comparison with the controls."""

import numpy as np

from cascade3wd.policies import PapersGate, opinions_of
from cascade3wd.stages.observations import Observations
from cascade3wd.trials import Trials
from cascade3wd_core import metrics
from cascade3wd_core.tables import Row, Table


def groups(classes: list[str], groups: np.ndarray, test: Observations) -> Table:
    def row(group: int) -> Row:
        members = groups == group
        images = members[test.labels]

        def error(choices: np.ndarray) -> float | None:
            contested = images.any() and members.sum() > 1
            return metrics.percent(choices != test.labels[images]) if contested else None

        return {
            "group": group + 1,
            "classes": ", ".join(classes[member] for member in np.flatnonzero(members)),
            "images": int(images.sum()),
            "base_error": error(np.where(members, test.first[images], -1).argmax(axis=1)),
            "expert_error": error(test.within_group[images]),
        }

    title = "Table 1. Groups, and test error (%) among each group's own classes"
    return Table(title, [row(group) for group in range(groups.max() + 1)])


def flips(classes: list[str], policy: PapersGate, test: Observations) -> Table:
    title = "Table 2. Repairs and breaks of the 3WD gate on the test set"
    return _by_class(title, classes, policy, test)


def reliability(classes: list[str], policy: PapersGate, tuning: Observations) -> Table:
    levels = np.asarray(policy.reliability, float).round(4).tolist()
    return _by_class("Table 3. CRL, fitted on validation", classes, policy, tuning, crl=levels)


def _by_class(
    title: str, classes: list[str], policy: PapersGate, seen: Observations, **more: list[float]
) -> Table:
    opinions = opinions_of(seen.first, seen.verdicts, 0, policy.groups)
    repairs, breaks = policy.flips(opinions, seen.labels)
    return Table.of_columns(
        f"{title}, by the base's class, at Th-pos {policy.threshold:.3g}",
        {"class": classes, "repairs": repairs.tolist(), "breaks": breaks.tolist(), **more},
    )


def thresholds(scores: dict[float, Row], count: int) -> Table:
    title = f"Table 4. Test error (%) with CRL at each Th-pos: mean and spread of {count} trials"
    return Table(title, [{"threshold": threshold} | row for threshold, row in scores.items()])


def comparison(variants: dict[str, Row]) -> Table:
    title = "Comparison: test error (%), and gain over the base with a paired 95% interval"
    return Table(title, [{"variant": name} | row for name, row in variants.items()])


def each_trial(outcomes: dict[str, Trials]) -> list[Row]:
    rows = []
    for name, outcome in outcomes.items():
        errors = np.array([outcome.top1_error, outcome.top5_error], float).T.round(4).tolist()
        rows += [
            {"variant": name, "trial": trial, "top1_error": top1, "top5_error": top5}
            for trial, (top1, top5) in enumerate(errors)
        ]
    return rows
