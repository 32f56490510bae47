"""Scores every row of the comparison on the test split."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cascade3wd import chain, gate
from cascade3wd.policies import PapersGate
from cascade3wd.registry import POLICIES
from cascade3wd.scoring import tables
from cascade3wd.scoring.frontier import frontier
from cascade3wd.scoring.scorer import Scorer
from cascade3wd.stages.cascade import load_models
from cascade3wd.stages.conclusion import from_pixels, observe_split
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.evidence import Evidence
from cascade3wd.stages.observations import Observations
from cascade3wd.stages.stage import stages_of
from cascade3wd_core import promise
from cascade3wd_core.data import record
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TEST
from cascade3wd_core.errors import UserError
from cascade3wd_core.results import Results
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Row, Table


def evaluate(run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
    units = record.units(run)
    decisions, tuning = _decisions(run, config)
    scorer = _scorer(run, decisions, dataset, units[TEST])
    test = scorer.test

    def route(name: str) -> chain.Route:
        """Made when it is needed, since each has several arrays of photos by classes."""
        if name == "oracle":
            return chain.oracle(route("cascade"), test.labels, config.gate.budget)
        return decisions.route(test.verdicts, name)

    names = [*decisions.policies, *["oracle"] * (len(test.verdicts) > 1)]
    outcomes = {name: scorer.trials(route(name)) for name in names}
    variants = {name: scorer.errors(o) | scorer.cost(name, o) for name, o in outcomes.items()}
    papers, by_threshold = _papers_tables(run.classes, decisions, tuning, scorer)

    probabilities = decisions.answer(test)
    answers = decisions.sample(test, scorer.units)
    photos = sum(map(len, units.values()))
    review, remarks = promise.assess(decisions.review, config.review, answers, photos)
    skipped = [
        f"The stage '{config.stages[stage]}' does not earn its cost, so predicting leaves it out."
        for stage in chain.skipped(decisions.policies[config.gate.policy])
    ]
    return Results(
        config,
        run.classes,
        test.labels,
        scorer.units,
        probabilities,
        figures={"policy": config.gate.policy, "variants": variants, "review": review},
        tables=papers
        | {
            "variants": tables.comparison(variants),
            "frontier": frontier(decisions, tuning, scorer),
        },
        trials=tables.each_trial(outcomes | {f"crl at {t:g}": o for t, o in by_threshold.items()}),
        remarks=[*remarks, *_departures(config, decisions.groups, variants), *skipped],
        arrays=test.arrays(config.stages),
    )


def _scorer(run: Run, decisions: Decisions, dataset: Dataset | None, units: np.ndarray) -> Scorer:
    stages = stages_of(decisions.config, decisions.groups)
    if dataset is None:
        seen = Observations.stored(run, "test")
    else:
        runner, units = from_pixels(load_models(run, stages), dataset), dataset.units(TEST)
        seen = observe_split(run, stages, runner, dataset, TEST)
    return Scorer(decisions.config, stages, decisions.costs, seen, units)


def _decisions(run: Run, config: ConfigDict) -> tuple[Decisions, Observations]:
    """The run's own, or new ones for other settings or edited code; and the tuning images."""
    # The cut stays the run's, since its groups have seen that part.
    evidence = Evidence.stored(run)
    same = (config.gate, config.review) == (run.config.gate, run.config.review)
    if not (same or len(evidence.units)):
        raise UserError(
            f"{run.path} has no photos to fit other settings on. Add --data and --refit."
        )
    if same:
        stored = dataclasses.replace(Decisions.load(run, unedited=True), config=config)
        if config.gate.policy in stored.policies:
            return stored.with_every_policy(evidence.tuning), evidence.tuning
    return Decisions.unfitted(run, config).fit(evidence), evidence.tuning


def _papers_tables(
    classes: list[str], decisions: Decisions, tuning: Observations, scorer: Scorer
) -> tuple[dict[str, Table], dict[float, Any]]:
    """Tables 1 to 3, on the first junction; and Table 4, with its trials at each Th-pos."""
    test, groups, settings = scorer.test, decisions.groups, scorer.config.trials
    if len(test.verdicts) == 1:
        return {}, {}
    crl, lowest = decisions.policies["crl"], gate.lowest_threshold(len(groups))

    def trials_at(threshold: float) -> Any:
        links = [link._replace(threshold=np.float32(threshold)) for link in crl]
        return scorer.trials(chain.route(links, test.verdicts, groups))

    outcomes = {t: trials_at(t) for t in sorted({max(t, lowest) for t in settings.thresholds})}
    errors = {threshold: scorer.errors(outcome) for threshold, outcome in outcomes.items()}
    found = {
        "groups": tables.groups(classes, groups, test),
        "flips": tables.flips(classes, crl[0], test),
        "crl": tables.reliability(classes, crl[0], tuning),
        "thresholds": tables.thresholds(errors, settings.count),
    }
    follows_paper = issubclass(POLICIES[scorer.config.gate.policy], PapersGate)
    return {n: dataclasses.replace(t, shown=follows_paper) for n, t in found.items()}, outcomes


def _departures(config: ConfigDict, groups: np.ndarray, variants: dict[str, Row]) -> Iterator[str]:
    """Where the run did something other than its settings suggest."""
    if len(config.stages) == 1:
        return
    lowest = gate.lowest_threshold(len(groups))
    if min(*config.trials.thresholds, config.gate.threshold) < lowest:
        yield f"Th-pos values below 1/C were raised to {lowest:.3g}, as the paper requires."
    if 0 < config.groups.count <= groups.max():
        yield f"Grouping ran out of similarity at {groups.max() + 1} groups, more than K."
    unplanned = config.gate.policy == "cascade" and not config.gate.tolerance
    if unplanned and config.gate.budget and not variants["cascade"]["deferred"]:
        yield "The cascade deferred nothing; it defers only if validation shows a gain."
