"""Which training photos a later stage learns from.

Its trunk is the dearest part of training, and a photo that the base finds easy teaches
little to a model that will be asked only about doubtful ones.
"""

import numpy as np
from jaxtyping import Float, Int

from cascade3wd_core.data.splits import stratified_sample

FEWEST = 5000
FEWEST_PER_CLASS = 100
RARE = 20  # A class with fewer photos can spare none.


def size(share: float, images: int, classes: int) -> int:
    """A share of the photos, but no fewer than a small data set has."""
    return min(max(round(share * images), FEWEST, FEWEST_PER_CLASS * classes), images)


def choose(
    confidence: Float[np.ndarray, " images"],
    labels: Int[np.ndarray, " images"],
    count: int,
    seed: int,
) -> Int[np.ndarray, " count"]:
    """A fifth is a stratified sample, which keeps every class in view. The rest are drawn.

    Doubtful photos are the likeliest, but the most doubtful alone would be full of wrong labels.
    """
    doubt_rank = 1 - np.argsort(np.argsort(confidence, kind="stable")) / len(labels)
    arrivals = np.random.default_rng(seed).exponential(size=len(labels)) / (doubt_rank**3 + 0.03)
    arrivals[stratified_sample(labels, max(count // 5, len(set(labels))), seed)] = -1
    arrivals[np.bincount(labels)[labels] < RARE] = -2
    return np.sort(np.argsort(arrivals, kind="stable")[:count])
