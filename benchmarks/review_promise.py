"""How often the review threshold keeps its target, by resampling a cascade's real probabilities.

python -m benchmarks.review_promise RUN_FOLDER [--draws 200]

The run's validation and test photos are the population. Each draw from it is a validation set,
on which the gate, the pool and the threshold are fitted anew and then scored on the population.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from benchmarks.common import open_run
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.evidence import Evidence
from cascade3wd.stages.observations import Observations
from cascade3wd_core import metrics
from cascade3wd_core.tables import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args()
    run = open_run(args.run)
    config, unfitted = run.config, Decisions.unfitted(run, run.config)
    parts = [Observations.stored(run, split) for split in ("validation", "test")]
    population = jax.tree.map(lambda *columns: np.concatenate(columns), *parts)
    everyone = np.arange(len(population.labels))

    def draw(seed: int, photos: int, repeats: int) -> tuple[float, bool]:
        rows = np.random.default_rng([seed, photos]).choice(everyone, photos).repeat(repeats)
        units = np.arange(photos).repeat(repeats)
        evidence = Evidence.of_validation(config, population.take(rows), units)
        decisions = unfitted.with_policies([config.gate.policy], evidence.tuning)
        decisions = decisions.with_review(evidence)
        answered, errors = decisions.sample(population, everyone).tally(decisions.review.threshold)
        return answered / len(everyone), errors <= config.review.max_error * answered

    rows = []
    for photos in (60, 300, 3000):
        for repeats in (1, 5):
            shares, kept = map(
                np.array, zip(*(draw(s, photos, repeats) for s in range(args.draws)), strict=True)
            )
            rows.append(
                {"photos": photos, "repeats": repeats}
                | metrics.rate_interval(kept).named("within_target")
                | {"certified": metrics.percent(shares > 0), "answered": metrics.percent(shares)}
            )
    Table(f"Of {args.draws} draws (%), with the mean share answered", rows).show()


if __name__ == "__main__":
    main()
