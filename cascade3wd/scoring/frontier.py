"""Error against cost, for every policy over all budgets."""

import inspect
from collections.abc import Iterator

from cascade3wd import chain, gate
from cascade3wd.chain import Route
from cascade3wd.registry import POLICIES
from cascade3wd.scoring.scorer import Scorer
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.observations import Observations
from cascade3wd_core.tables import Row, Table

BUDGETS = (0.0, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
THRESHOLDS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.0)  # The paper's gate has Th-pos instead.


def frontier(decisions: Decisions, tuning: Observations, scorer: Scorer) -> Table:
    """Each point is fitted on validation, as `gate.budget` or `gate.threshold` would have it."""
    test, settings, groups = scorer.test, decisions.config.gate, decisions.groups
    lowest = gate.lowest_threshold(len(groups))

    def points(name: str) -> Iterator[tuple[float | None, float | None, Route]]:
        if name == "oracle":
            ways = decisions.route(test.verdicts, "cascade")
            yield from ((b, None, chain.oracle(ways, test.labels, b)) for b in BUDGETS)
            return
        fit = decisions.fitter(name, tuning)

        def refitted(budget: float, threshold: float) -> Route:
            return chain.route(fit(budget, threshold), test.verdicts, groups)

        reads = inspect.signature(POLICIES[name].fit).parameters if len(test.verdicts) > 1 else ()
        if "budget" in reads:
            yield from ((b, None, refitted(b, settings.threshold)) for b in BUDGETS)
        elif "threshold" in reads:
            for threshold in dict.fromkeys(max(t, lowest) for t in THRESHOLDS):
                yield None, round(threshold, 4), refitted(settings.budget, threshold)
        else:
            yield None, None, decisions.route(test.verdicts, name)

    rows: list[Row] = []
    for name in [*decisions.policies, *["oracle"] * (len(test.verdicts) > 1)]:
        for budget, threshold, route in points(name):
            outcome = scorer.trials(route)
            errors = {
                k: v for k, v in scorer.errors(outcome).items() if "top1_e" in k or "gain" in k
            }
            setting = {"policy": name, "budget": budget, "threshold": threshold}
            rows.append(setting | scorer.cost(name, outcome) | errors)
    return Table("Test error (%) against cost, for each policy and budget", rows, shown=False)
