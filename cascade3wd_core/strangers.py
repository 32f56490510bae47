"""Tells the photos that a model knows from those unlike any that it was taught."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

# At most these shares of known photos are taken for strangers: to pass on, and to refuse.
KNOWN_SHARES = (0.15, 0.05)
# And no more are than it takes to catch these shares of a class that was never taught.
CAUGHT_SHARES = (0.97, 0.9)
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
    def fit(cls, known: Any, untaught: Any = None) -> Self:
        """From the familiarity of held-out photos and, if at hand, of held-out classes."""
        if known is None or not len(known):
            return cls()
        levels = np.quantile(known, KNOWN_SHARES, method="lower")
        if untaught is not None:
            levels = np.minimum(levels, np.quantile(untaught, CAUGHT_SHARES))
        return cls(*map(float, levels))


def shift_warning(unusual: int, photos: int) -> str | None:
    """What to say of a batch with so many photos below the first stage's `wary` limit."""
    usual = KNOWN_SHARES[0]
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
