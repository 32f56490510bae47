"""The third way: a threshold below which a person sees the photo."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

STEPS = 100  # Candidate thresholds, at evenly spaced quantiles.
UNREACHABLE = 2.0
STRANGE = -1.0  # The score of an unfamiliar photo, which no threshold answers.
POWER = 0.8  # The chance of a certificate that `Review.missing` aims for.
OPTIMISM = 0.2  # Of the target: about how much the best of many thresholds is flattered by chance.


class Review(NamedTuple):
    threshold: float  # Images whose score is below it go to review.
    certified: bool
    images: int  # How many it was tested on.
    missing: int | None = None  # Without a certificate: about how many more would bring one.

    def answers(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores) >= self.threshold

    def objects(self, confidence: Any, strange: Any) -> Any:
        """Whether photos go to review, in NumPy or in JAX."""
        return strange | (confidence < self.threshold)

    def objection(self, confidence: float, strange: bool) -> str | None:
        """Why a photo goes to review, if it does."""
        if not self.objects(confidence, strange):
            return None
        if strange:
            return "unfamiliar"
        return "uncertified" if self.threshold >= UNREACHABLE else "doubtful"


class Sample(NamedTuple):
    scores: np.ndarray  # From 0 to 1; higher is surer.
    wrong: np.ndarray
    units: np.ndarray | None = None  # Equal for photos that are not independent, as of one product.

    @classmethod
    def of(
        cls, probabilities: np.ndarray, labels: np.ndarray, units: np.ndarray, strange: Any = False
    ) -> Sample:
        scores = np.where(strange, STRANGE, probabilities.max(axis=1))
        return cls(scores, probabilities.argmax(axis=1) != labels, units)

    def take(self, rows: np.ndarray) -> Sample:
        units = None if self.units is None else self.units[rows]
        return Sample(self.scores[rows], self.wrong[rows], units)

    def expected(self) -> Sample:
        """With the errors that calibrated scores foretell, and so no trace of the labels."""
        return self._replace(wrong=1 - self.scores.astype(float))

    def tally(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many independent answers each threshold gives, and how many of those are wrong.

        A unit's photos may all err together, so both are scaled to Kish's effective size.
        """
        order = np.argsort(-self.scores, kind="stable")
        units = order if self.units is None else self.units[order]
        by_unit = np.argsort(units, kind="stable")
        earlier = np.empty(len(order), int)  # Photos of the same unit that score higher.
        earlier[by_unit] = np.arange(len(order)) - np.searchsorted(units[by_unit], units[by_unit])

        answered = len(order) - np.searchsorted(np.sort(self.scores), thresholds)
        errors, squared_sizes = (
            np.append(0, np.cumsum(values))[answered]
            for values in (self.wrong[order], 2 * earlier + 1)
        )
        scale = answered / np.maximum(squared_sizes, 1)
        return answered * scale, errors * scale

    def p_values(self, thresholds: np.ndarray, max_error: float) -> np.ndarray:
        """The chance of so few errors among the answers, were their true rate `max_error`."""
        answered, errors = self.tally(thresholds)
        return special.betainc(np.maximum(answered - errors, 1e-9), errors + 1, 1 - max_error)


def join(*samples: Sample) -> Sample:
    return Sample(*map(np.concatenate, zip(*samples, strict=True)))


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
    1 - `confidence` however many are tested. If the first fails, nothing is answered.
    """
    quantiles = np.quantile(tuning.scores, np.linspace(1, 0, STEPS + 1)[1:-1])
    candidates = np.append(np.maximum(quantiles, 0), 0)
    # The strictest answer too few images to pass, so the tests start where passing is likeliest.
    tested = candidates[tuning.p_values(candidates, max_error).argmin() :]
    passes = certifying.p_values(tested, max_error) <= 1 - confidence
    images = len(certifying.scores)
    if passed := int(np.cumprod(passes).sum()):
        return Review(float(tested[passed - 1]), True, images)
    known = certifying if images else tuning
    needed = _images_needed(known, candidates, max_error, confidence)
    return Review(UNREACHABLE, False, images, needed and max(needed - images, images // 4, 1))


def fit_without_tuning(sample: Sample, max_error: float, confidence: float) -> Review:
    """Spends every image on the certificate: their scores alone set the order of the tests."""
    if not len(sample.scores):
        return Review(UNREACHABLE, False, 0, fewest_answers(max_error, confidence))
    return fit(sample.expected(), sample, max_error, confidence)


def _images_needed(
    sample: Sample, candidates: np.ndarray, max_error: float, confidence: float
) -> int | None:
    """About how many such images a certificate takes, or None if no threshold looks good enough."""
    answered, errors = sample.tally(candidates)
    # A few answers say little of their error, which the scores' own forecast steadies.
    rates = (errors + sample.expected().tally(candidates)[1]) / (2 * np.maximum(answered, 1e-9))
    rates += OPTIMISM * max_error
    hopeful = (answered > 0) & (rates < 0.9 * max_error)
    if not hopeful.any():
        return None
    rates, shares = rates[hopeful], answered[hopeful] / len(sample.scores)
    spread = special.ndtri(confidence) * np.sqrt(max_error * (1 - max_error))
    spread += special.ndtri(POWER) * np.sqrt(rates * (1 - rates))
    answers = np.maximum((spread / (max_error - rates)) ** 2, fewest_answers(max_error, confidence))
    return math.ceil((answers / shares).min())
