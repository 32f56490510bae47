"""Scores over labels and probabilities, with their uncertainty. Rates are in percent."""

import functools
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl
from scipy import special

from cascade3wd_core.tables import Row

LEVEL = 0.95
ENOUGH_SCORES = 4_000_000  # Images times classes, for fitting a few weights.


class Interval(NamedTuple):
    mean: float
    low: float | None  # None where a single sample leaves the spread unknown.
    high: float | None

    def named(self, name: str) -> Row:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}


def percent(hits: Any) -> float:
    return round(100 * float(np.mean(np.asarray(hits), dtype=np.float64)), 4)


def spread(values: np.ndarray) -> float:
    """The sample standard deviation, or 0 for a single value."""
    return round(float(np.std(values, ddof=1, dtype=np.float64)), 4) if len(values) > 1 else 0.0


def mean_interval(samples: np.ndarray) -> Interval:
    """The mean with Student's 95% interval. On differences, this is a paired interval."""
    mean, count = float(np.mean(samples, dtype=np.float64)), len(samples)
    if count < 2:
        return Interval(round(mean, 4), None, None)
    half = float(special.stdtrit(count - 1, (1 + LEVEL) / 2) * spread(samples) / np.sqrt(count))
    return Interval(round(mean, 4), round(mean - half, 4), round(mean + half, 4))


def paired_gain(reference_wrong: Any, wrong: Any, units: np.ndarray | None = None) -> Interval:
    """Points of error removed from the reference, with its interval over units or else images."""
    gains = 100 * (np.asarray(reference_wrong, float) - np.asarray(wrong, float))
    if units is None:
        return mean_interval(gains)
    unit_of = np.unique(units, return_inverse=True)[1]
    # One sample a unit, with the same mean as the images and the units' own spread about it.
    deviations = np.bincount(unit_of, gains - gains.mean()) / np.bincount(unit_of).mean()
    return mean_interval(gains.mean() + deviations)


def rate_interval(hits: np.ndarray, units: np.ndarray | None = None) -> Interval:
    """A rate with its exact (Clopper-Pearson) 95% interval.

    The photos of one unit may all hit together, so the counts shrink to Kish's effective size.
    """
    sizes = np.ones(len(hits)) if units is None else np.unique(units, return_counts=True)[1]
    scale, tail = len(hits) / np.square(sizes).sum(), (1 - LEVEL) / 2
    count, misses = scale * hits.sum(), scale * (~hits).sum()
    low = special.betaincinv(count, misses + 1, tail) if count else 0
    high = special.betaincinv(count + 1, misses, 1 - tail) if misses else 1
    return Interval(percent(hits), percent(low), percent(high))


def label_rank(probabilities: Any, labels: Any) -> Any:
    """How many classes come before the true one. Ties break by index, as in `argmax`.

    Takes NumPy or JAX arrays, traced ones included.
    """
    true = probabilities[np.arange(len(labels)), labels][:, None]
    earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    return ((probabilities > true) | ((probabilities == true) & earlier)).sum(axis=1)


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Entry (i, j) counts the images of class i that were called class j."""
    pairs = np.asarray(labels, np.int64) * classes + np.asarray(predicted)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def per_class(labels: np.ndarray, predicted: np.ndarray, classes: list[str]) -> list[Row]:
    """Precision, recall and F1 of each class; None where there is nothing to divide by."""
    columns = labels[labels == predicted], labels, predicted
    counts = (np.bincount(column, minlength=len(classes)) for column in columns)

    def ratio(part: int, whole: int) -> float | None:
        return percent(part / whole) if whole else None

    return [
        {
            "class": name,
            "images": int(true),
            "precision": ratio(right, called),
            "recall": ratio(right, true),
            "f1": ratio(2 * right, true + called),
        }
        for name, right, true, called in zip(classes, *counts, strict=True)
    ]


def calibration(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> np.ndarray:
    """Rows of (mean confidence, accuracy, share of images), over bins of equal size."""
    groups = np.array_split(np.argsort(confidence, kind="stable"), min(bins, len(right)))
    return np.array([(confidence[g].mean(), right[g].mean(), len(g) / len(right)) for g in groups])


def summarise(
    probabilities: np.ndarray, labels: np.ndarray, units: np.ndarray | None = None
) -> Row:
    """The figures that every method reports under `test`."""
    rank, sizes = label_rank(probabilities, labels), np.bincount(labels)
    confidence, accuracy, share = calibration(probabilities.max(axis=1), rank == 0).T
    return {
        "images": len(labels),
        "units": len(labels if units is None else np.unique(units)),
        "classes": int(np.count_nonzero(sizes)),
        **rate_interval(rank >= 1, units).named("top1_error"),
        "top5_error": percent(rank >= 5),
        "mean_recall": percent(np.bincount(labels, rank == 0)[sizes > 0] / sizes[sizes > 0]),
        "calibration_error": percent(np.abs(confidence - accuracy) @ share),
    }


def enough(images: int, classes: int) -> slice:
    """Evenly spaced images to fit a few weights on. Only many classes make them fewer than all."""
    return slice(None, None, 1 + images * classes // ENOUGH_SCORES)


def fit_softmax_weights(scores: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Non-negative weights w that make softmax(scores @ w) most likely to give the labels.

    `scores` is [images, classes, sources]; with one source, w is an inverse temperature. A pull
    towards `prior`, worth a few images, keeps w finite when the images are few or all right.
    """
    from scipy import optimize  # Slow to import, and predicting has no need of it.

    some = enough(*scores.shape[:2])
    scores, labels = scores[some], labels[some]
    true = scores[np.arange(len(labels)), labels].sum(axis=0)
    stiffness = 4 / np.sum(prior**2)

    by_source = np.ascontiguousarray(np.moveaxis(scores, -1, 0))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("s,sic->ic", weights, by_source)
        peaks = logits.max(axis=1, keepdims=True)
        odds = np.exp(logits - peaks)
        totals = odds.sum(axis=1, keepdims=True)
        expected = np.einsum("ic,sic->s", odds / totals, by_source)
        pull = stiffness * (weights - prior)
        loss = np.sum(peaks + np.log(totals)) - true @ weights + pull @ (weights - prior) / 2
        return loss, expected - true + pull

    bounds = [(1e-3, None)] * len(prior)
    # SciPy's solver would wake BLAS threads for three numbers, and they spin when cores are busy.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return optimize.minimize(loss_and_gradient, prior, jac=True, bounds=bounds).x


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    """Finding the loaded libraries takes longer than a fit."""
    return threadpoolctl.ThreadpoolController()
