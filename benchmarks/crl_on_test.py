"""A diagnostic: how much gain appears when CRL is fitted on the test set that it is scored on.

python -m benchmarks.crl_on_test RUN_FOLDER
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from cascade3wd import trials
from cascade3wd.policies import Opinions, ThreeWay
from workbench import metrics
from workbench.tables import Table


def main(run: Path) -> None:
    def load(split: str) -> tuple[Opinions, np.ndarray]:
        arrays = np.load(run / f"probabilities/{split}.npz")
        return Opinions(arrays["base"], arrays["group"], arrays["overall"]), arrays["labels"]

    groups = np.array(json.loads((run / "groups/groups.json").read_text()))
    opinions, labels = load("test")
    base_wrong, rows = opinions.base.argmax(axis=1) != labels, []
    for split in ("validation", "test"):
        policy = ThreeWay.fit(*load(split), groups, threshold=0.1)
        outcome = trials.run(jax.random.key(0), policy, opinions, labels, count=30)
        gain = metrics.paired_gain(base_wrong, outcome.wrong).named("gain")
        rows.append({"fitted_on": split, "top1_error": float(outcome.top1_error.mean())} | gain)
    Table(f"CRL on the test set; the base has {100 * base_wrong.mean():.2f}% error", rows).show()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
