"""The third way: a threshold below which a person sees the photo."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

STEPS = 100  # Candidate thresholds, at evenly spaced quantiles.
UNREACHABLE = 2.0


class Review(NamedTuple):
    threshold: float  # Images whose score is below it go to review.
    certified: bool  # False if the target is only estimated to hold.
    images: int  # How many images it was certified or estimated on.

    def answers(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores) >= self.threshold


class Sample(NamedTuple):
    scores: np.ndarray  # From 0 to 1; higher is surer.
    wrong: np.ndarray

    def tally(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many images each threshold answers, and how many of those wrongly."""
        everyone, mistaken = np.sort(self.scores), np.sort(self.scores[self.wrong])
        answered, errors = (len(s) - np.searchsorted(s, thresholds) for s in (everyone, mistaken))
        return answered, errors

    def p_values(self, thresholds: np.ndarray, max_error: float) -> np.ndarray:
        """The chance of so few errors among the answers, were their true rate `max_error`."""
        answered, errors = self.tally(thresholds)
        return special.bdtr(errors, answered, max_error)


def fewest_answers(max_error: float, confidence: float) -> int:
    """How many answers without an error it takes to certify a target.

    >>> fewest_answers(0.05, 0.9)
    45
    """
    return math.ceil(math.log(1 - confidence) / math.log(1 - max_error))


def fit(tuning: Sample, certifying: Sample, max_error: float, confidence: float) -> Review:
    """The loosest threshold that provably keeps the error among answers within `max_error`.

    The candidates and their order come from `tuning` alone. Testing them on `certifying`, strict
    to loose, and stopping at the first failure keeps the chance of a false certificate at
    1 - `confidence` however many are tested. If the first fails, the result is an estimate.
    """
    candidates = np.append(np.quantile(tuning.scores, np.linspace(1, 0, STEPS + 1)[1:-1]), 0)
    # The strictest answer too few images to pass, so the tests start where passing is likeliest.
    candidates = candidates[tuning.p_values(candidates, max_error).argmin() :]
    passes = certifying.p_values(candidates, max_error) <= 1 - confidence
    if passed := int(np.cumprod(passes).sum()):
        return Review(float(candidates[passed - 1]), True, len(certifying.scores))
    return estimate(Sample(*map(np.concatenate, zip(tuning, certifying, strict=True))), max_error)


def estimate(sample: Sample, max_error: float) -> Review:
    """The loosest threshold that meets the target on these images, with no guarantee."""
    candidates = np.append(np.unique(sample.scores), UNREACHABLE)
    answered, errors = sample.tally(candidates)
    loosest = np.argmax(errors <= max_error * answered)
    return Review(float(candidates[loosest]), False, len(sample.scores))
