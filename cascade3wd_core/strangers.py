"""Tells the photos that a model knows from those unlike any that it was taught."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

WARY_SHARE, REFUSED_SHARE = 0.15, 0.05  # At most these shares of known photos are below the limits.
REFUSED_LEVEL = (
    0.65  # Of the median. Another camera's photos mostly lie above, and strangers below.
)
SHIFTED_SHARE = 0.35  # Of a batch below the first limit. Twice what is usual, and more.
SIGNIFICANCE = 0.001


def familiarity(scores: Any, similarities: Any) -> Any:
    """High for a photo that fits one class well, and that resembles some training photo.

    The first suffers less from another camera, and the second tells a stranger from a photo that
    lies between two classes. The arrays are a ridge regression's, in NumPy or in JAX.
    """
    return scores.max(axis=-1) + similarities.max(axis=-1) / 2


class Limits(NamedTuple):
    """Levels of familiarity. The defaults take every photo for known."""

    wary: float = -1e38  # A photo below this goes on to a stronger stage.
    refused: float = -1e38  # One below this, with nowhere to go, is for a person.

    @classmethod
    def fit(cls, known: Any, level: float = REFUSED_LEVEL) -> Self:
        """From the familiarity of held-out photos, if the model measures any."""
        if known is None or not len(known):
            return cls()
        refused, wary, median = np.quantile(known, [REFUSED_SHARE, WARY_SHARE, 0.5], method="lower")
        return cls(float(wary), float(min(refused, level * median)))


def shift_warning(unusual: int, photos: int) -> str | None:
    """What to say of a batch with so many photos below the first stage's `wary` limit."""
    usual = WARY_SHARE
    if (
        unusual <= SHIFTED_SHARE * photos
        or special.bdtrc(unusual - 1, photos, usual) > SIGNIFICANCE
    ):
        return None
    return (
        f"These photos are unlike the validation set: {unusual / photos:.0%} look unusual, against "
        f"at most {usual:.0%} there. The review target may not hold for them. Label some, and "
        "check with --mode=evaluate or train with them."
    )
