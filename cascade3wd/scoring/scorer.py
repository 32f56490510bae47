"""The error and the cost of any route through a cascade, on one test set."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cascade3wd import keys, trials
from cascade3wd.chain import Route
from cascade3wd.stages.observations import Observations
from cascade3wd.stages.stage import Single, Stage
from cascade3wd_core import metrics
from cascade3wd_core.tables import Row


@dataclasses.dataclass(frozen=True)
class Scorer:
    config: ConfigDict
    stages: list[Stage]
    costs: np.ndarray  # [stages, classes]; see `read_costs`.
    test: Observations
    units: np.ndarray

    @functools.cached_property
    def _costs(self) -> np.ndarray:
        """[stages, images]: what each stage would spend on each image."""
        return self.costs[:, self.test.first.argmax(axis=1)]

    @functools.cached_property
    def _base_wrong(self) -> np.ndarray:
        return self.test.first.argmax(axis=1) != self.test.labels

    def trials(self, route: Route) -> Any:
        settings = self.config.trials
        key = jax.random.fold_in(keys.stream(self.config.seed, "trials"), settings.seed)
        return jax.device_get(trials.score(key, route, self.test.labels, settings.count))

    def errors(self, outcome: Any) -> Row:
        return {
            "top1_error": metrics.percent(outcome.top1_error / 100),
            "top1_spread": metrics.spread(outcome.top1_error),
            "top5_error": metrics.percent(outcome.top5_error / 100),
            "top5_spread": metrics.spread(outcome.top5_error),
            **metrics.paired_gain(self._base_wrong, outcome.wrong, self.units).named("gain"),
        }

    def cost(self, policy: str, outcome: Any) -> Row:
        """The share of images that each later stage runs on, and the mean cost of an image."""
        runs = outcome.reached * (self._costs > 0)
        spent = (runs * self._costs).mean(axis=1)
        # A last network can work alone. Separate experts need the base to pick among them.
        alone = policy == "expert_alone" and isinstance(self.stages[-1], Single)
        further = zip(self.stages[1:], runs[1:], strict=True) if len(runs) > 2 else ()
        return {
            "deferred": metrics.percent(runs[1:].max(axis=0, initial=0)),
            **{f"to_{stage.name}": metrics.percent(share) for stage, share in further},
            "multiply_adds": round(spent[-1] if alone else spent.sum()),
        }
