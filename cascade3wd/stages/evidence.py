"""The labelled photos that no stage has learnt from: which may be tuned on, and which certify."""

from typing import NamedTuple, Self

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy import special

from cascade3wd.stages.observations import Observations
from cascade3wd_core import review
from cascade3wd_core.data import record
from cascade3wd_core.data.kinship import firsts
from cascade3wd_core.data.splits import TRAIN, VALIDATION
from cascade3wd_core.store.run import Run

FLATTERY = 0.01  # The significance at which left-out training photos count as too easy.


def tuning_part(config: ConfigDict, units: np.ndarray) -> np.ndarray:
    """Which validation images may be tuned on. The others only certify the review threshold.

    The cut is blind to labels, as the certificate's binomial test assumes, and keeps units whole.
    Where half of them could not certify anything, all are used for tuning.
    """
    target, unit_of = config.review, numbered(units)
    count = unit_of.max(initial=-1) + 1
    if target.max_error >= 1 or count // 2 < review.fewest_answers(**target):
        return np.ones(len(units), bool)
    return (np.random.default_rng(config.split_seed).permutation(count) >= count // 2)[unit_of]


def numbered(units: np.ndarray) -> np.ndarray:
    """Numbers the units in the order in which they first appear."""
    return np.unique(firsts(units), return_inverse=True)[1]


def flatters(training: Observations, validation: Observations) -> bool:
    """Whether left-out training photos look more familiar than new ones, as bursts of shots do.

    It is a one-sided rank-sum test, on the first stage.
    """
    own, new = (np.asarray(seen.verdicts[0].familiarity) for seen in (training, validation))
    above = np.searchsorted(np.sort(new), own).mean() / len(new)
    spread = np.sqrt((len(own) + len(new) + 1) / (12 * len(own) * len(new)))
    return bool(special.ndtr((0.5 - above) / spread) < FLATTERY)


class Evidence(NamedTuple):
    seen: Observations
    units: np.ndarray
    is_tuning: np.ndarray
    is_typical: np.ndarray  # Drawn as new photos are, so that it may count towards a certificate.

    @classmethod
    def of_validation(cls, config: ConfigDict, seen: Observations, units: np.ndarray) -> Self:
        return cls(seen, units, tuning_part(config, units), np.ones(len(units), bool))

    @classmethod
    def stored(cls, run: Run) -> Self:
        """Validation photos, and training photos where every stage can leave each one out."""
        units, validation = record.units(run), Observations.stored(run, "validation")
        evidence = cls.of_validation(run.config, validation, units[VALIDATION])
        if not run.has("probabilities/train.npz"):
            return evidence
        training, everyone = Observations.stored(run, "train"), np.ones(len(units[TRAIN]), bool)
        # Left out, a class's only photo is always missed, which says nothing of new photos.
        mostly_alone = np.median(np.bincount(training.labels)[training.labels]) == 1
        if mostly_alone or flatters(training, validation):
            return evidence
        # A split of the user's own hints that new photos are unlike the training ones.
        typical = everyone & ~run.read("probabilities/train.npz")["own_split"]
        more = cls(training, units[TRAIN], everyone, typical)
        return jax.tree.map(lambda *columns: np.concatenate(columns), evidence, more)

    def take(self, rows: np.ndarray) -> Self:
        return jax.tree.map(lambda column: column[rows], self)

    @property
    def tuning(self) -> Observations:
        return self.seen.take(self.is_tuning)
