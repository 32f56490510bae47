"""All that is fitted on held-out probabilities: each row's policy, and the rule for review."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cascade3wd import chain, gate, keys
from cascade3wd.chain import Depths, Route
from cascade3wd.planning import Planner
from cascade3wd.policies import Said, Verdict
from cascade3wd.pooling import Pooling
from cascade3wd.registry import POLICIES
from cascade3wd.repair import FOLDS
from cascade3wd.settings import networks
from cascade3wd.stages.evidence import Evidence, numbered
from cascade3wd.stages.observations import Observations
from cascade3wd.stages.stage import read_costs, read_groups, read_photos, stages_of
from cascade3wd_core import review
from cascade3wd_core.errors import UserError
from cascade3wd_core.review import Review, Sample
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run
from cascade3wd_core.strangers import Limits

AMPLE = 10  # Times the fewest answers that a certificate takes.


def _finite(values: Any) -> Any:
    """JSON has no infinity, so a huge number stands in for it."""
    return np.nan_to_num(np.asarray(values), posinf=1e38, neginf=-1e38)


def _link(name: str, fields: dict[str, Any]) -> Any:
    if set(fields) != set(POLICIES[name]._fields):
        raise UserError(f"The policy '{name}' has other fields than this run stored. Train again.")
    return POLICIES[name](**{field: _array(value) for field, value in fields.items()})


def _array(stored: Any) -> np.ndarray:
    """In JAX's own precision, which is what it was fitted in."""
    array = np.array(stored)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))


@dataclasses.dataclass(frozen=True)
class Decisions:
    config: ConfigDict
    groups: np.ndarray
    costs: np.ndarray  # [stages, classes]; see `read_costs`.
    photos: np.ndarray | None = None  # See `read_photos`.
    policies: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # One a junction.
    limits: list[Limits] = dataclasses.field(default_factory=list)  # One a stage, or none at all.
    review: Review | None = None

    @classmethod
    def unfitted(cls, run: Run, config: ConfigDict) -> Decisions:
        stages = stages_of(config, groups := read_groups(run))
        costs = np.array([read_costs(run, stage) for stage in stages])
        return cls(config, groups, costs, read_photos(run, stages[-1]))

    def route(self, verdicts: Said, policy: str | None = None) -> Route:
        """Under the policy that `predict` follows, or another."""
        return chain.route(self.policies[policy or self.config.gate.policy], verdicts, self.groups)

    def depths(self, route: Route, checksums: np.ndarray) -> Depths:
        return route.depths(keys.stream(self.config.seed, "predict"), checksums)

    def answer(self, seen: Observations, policy: str | None = None) -> np.ndarray:
        """What `predict` would give for these images."""
        route = self.route(seen.verdicts, policy)
        return route.answers(self.depths(route, seen.checksums))

    def strange(self, verdicts: Said, depths: Depths) -> np.ndarray:
        """The images that the last stage to see them finds unfamiliar."""
        xp = chain.library(depths)
        strange = xp.zeros(depths.shape, bool)
        for depth, (verdict, limits) in enumerate(zip(verdicts, self.limits, strict=False)):
            if verdict.familiarity is not None:
                strange |= (depths == depth) & (xp.asarray(verdict.familiarity) < limits.refused)
        return strange

    def unusual(self, first: Verdict) -> np.ndarray:
        xp = chain.library(first.probabilities)
        if first.familiarity is None:
            return xp.zeros(first.probabilities.shape[:1], bool)
        return xp.asarray(first.familiarity) < self.limits[0].wary

    def sample(self, seen: Observations, units: np.ndarray) -> Sample:
        route = self.route(seen.verdicts)
        depths = self.depths(route, seen.checksums)
        return Sample.of(
            route.answers(depths), seen.labels, units, self.strange(seen.verdicts, depths)
        )

    def is_planned(self, name: str) -> bool:
        """Whether a row's gates are set together, by `planning`, rather than one by one."""
        planning = self.config.gate.tolerance and len(self.costs) > 1
        return bool(planning and issubclass(POLICIES.find(name), Pooling))

    def fitter(self, name: str, tuning: Observations) -> Callable[[Any, float], list[Any]]:
        """A function from a budget and a Th-pos to a row's policies."""
        problem = POLICIES.find(name), tuning.verdicts, tuning.labels, self.groups
        if not self.is_planned(name):
            lowest = gate.lowest_threshold(len(self.groups))
            return lambda budget, threshold: chain.fit(*problem, budget, max(threshold, lowest))
        costs = self.costs.mean(axis=1).tolist()
        planner = Planner(*problem, costs, [limits.wary for limits in self.limits], self.photos)
        return lambda budget, _: planner.links(budget, self.config.gate.tolerance)

    def with_policies(self, names: list[str], tuning: Observations) -> Decisions:
        """With these rows in this order. Those that it lacks are fitted."""
        limits = [Limits.fit(verdict.familiarity) for verdict in tuning.verdicts]
        result = dataclasses.replace(self, policies=dict(self.policies), limits=limits)
        settings = self.config.gate

        def budget(name: str) -> Any:
            """A control that has no way to choose its rates gets those of `cascade`."""
            planned = result.is_planned("cascade")
            follows = not result.is_planned(name) if planned else name == "confidence"
            if not follows or len(self.costs) == 1:
                return settings.budget
            chances = chain.route(links("cascade"), tuning.verdicts, self.groups).chances
            rates = np.cumprod(chances, axis=0).mean(axis=1).tolist()
            return rates if planned else rates[0]

        def links(name: str) -> list[Any]:
            if name not in result.policies:
                result.policies[name] = result.fitter(name, tuning)(
                    budget(name), settings.threshold
                )
            return result.policies[name]

        return dataclasses.replace(result, policies={name: links(name) for name in names})

    def with_every_policy(self, tuning: Observations) -> Decisions:
        """With a row for each registered policy that has something to decide."""
        chosen, names = self.config.gate.policy, [*POLICIES]
        POLICIES.find(chosen)
        if tuning.verdicts[0].dissent is None:
            names.remove("agreement")
            if chosen == "agreement":
                raise UserError("This run is older than the policy 'agreement'. Train it again.")
        alone = [name for name in names if name in ("base", chosen)]
        return self.with_policies(names if len(tuning.verdicts) > 1 else alone, tuning)

    def with_review(self, evidence: Evidence) -> Decisions:
        """With a threshold, for policies that were fitted on the evidence's tuning part."""
        target, (seen, units, is_tuning, _) = self.config.review, evidence
        if target.max_error >= 1:
            return dataclasses.replace(self, review=None)
        sample, ample = self.sample(seen, units), AMPLE * review.fewest_answers(**target)
        held, tuned = (len(set(units[part])) for part in (~is_tuning, is_tuning))
        # Separate experts exist for the very confusions of the tuning images. No fold undoes that,
        # which matters if those are few.
        separate = len(networks(self.config)) < len(self.config.stages)
        if held >= ample or (separate and tuned < ample):
            fitted = review.fit(sample.take(is_tuning), sample.take(~is_tuning), **target)
        else:
            answers = review.join(
                sample.take(~is_tuning), *self._out_of_fold(evidence.take(is_tuning))
            )
            fitted = review.fit_without_tuning(answers, **target)
        return dataclasses.replace(self, review=fitted)

    def _out_of_fold(self, tuning: Evidence) -> Iterator[Sample]:
        """Each typical image's answer from a policy that was fitted without its unit."""
        seen, units, _, is_typical = tuning
        folds, unfitted = (
            numbered(units) % FOLDS,
            Decisions(self.config, self.groups, self.costs, self.photos),
        )
        for held in (folds == fold for fold in np.unique(folds) if folds.any()):
            others = unfitted.with_policies([self.config.gate.policy], seen.take(~held))
            yield others.sample(seen, units).take(held & is_typical)

    def fit(self, evidence: Evidence) -> Decisions:
        return self.with_every_policy(evidence.tuning).with_review(evidence)

    def save(self, folder: Path) -> None:
        content = {
            "policies": {
                name: [jax.tree.map(_finite, link)._asdict() for link in links]
                for name, links in self.policies.items()
            },
            "origins": POLICIES.origins,
            "digests": POLICIES.digests,
            "limits": [limits._asdict() for limits in self.limits],
            "review": self.review and self.review._asdict(),
        }
        files.write_json(folder / "decisions.json", content)

    @classmethod
    def load(cls, run: Run, *, unedited: bool = False) -> Decisions:
        """Of the rows from outside code, only the one that `predict` follows must be registered.

        Those whose code was edited since are left out. That one stays, unless `unedited`.
        """
        run.finished("decisions")
        stored, chosen = run.read("decisions/decisions.json"), run.config.gate.policy
        POLICIES.find(chosen, stored["origins"].get(chosen))
        names = [
            name
            for name in stored["policies"]
            if name in POLICIES and not POLICIES.edited(name, stored["digests"].get(name))
        ]
        if chosen not in names and not unedited:
            POLICIES.warn_if_edited(chosen, stored["digests"].get(chosen))
            names.append(chosen)
        policies = {
            name: [_link(name, link) for link in stored["policies"][name]] for name in names
        }
        return dataclasses.replace(
            cls.unfitted(run, run.config),
            policies=policies,
            limits=[Limits(**limits) for limits in stored["limits"]],
            review=stored["review"] and Review(**stored["review"]),
        )
