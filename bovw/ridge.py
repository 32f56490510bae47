"""The default classifier: kernel ridge regression on a blend of the channels' kernels."""

import itertools
from collections.abc import Iterable

import numpy as np
import threadpoolctl
from jaxtyping import Float
from scipy import special

from cascade3wd_core import ridge
from cascade3wd_core.metrics import fit_softmax_weights
from cascade3wd_core.ridge import Kernel, Targets

SHARPNESS = np.array([10.0])  # About what scores between 0 and 1 need to act as logits.
PENALTY = 0.07
# The weights tried for gradients, colour and shape.
BLENDS = [
    np.array(blend) / sum(blend) for blend in itertools.product([1], [0, 0.03, 0.3], [0.2, 0.7])
]


def solve(
    kernel: Kernel, targets: Targets, views: int, more: Iterable[tuple[Kernel, Targets]] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks' coefficients, and each landmark photo's scores had it been left out.

    `kernel` is between the landmarks: all photos in their first view, then all in the next. A
    photo's views are left out together.
    """
    solution, photos = ridge.solve(kernel, targets, PENALTY, more), len(kernel) // views
    return solution.coefficients, solution.held_out(np.arange(len(kernel)) % photos)[:photos]


def choose_blend(
    kernels: Float[np.ndarray, "3 images images"], targets: np.ndarray, views: int
) -> np.ndarray:
    """The channels' weights under which left-out photos get the lowest log loss."""
    labels = targets[: len(targets) // views].argmax(axis=1)

    def loss(blend: np.ndarray) -> float:
        _, scores = solve(np.tensordot(blend, kernels, 1), targets, views)
        sharpness = fit_softmax_weights(scores[..., None], labels, SHARPNESS)
        log_probabilities = special.log_softmax(sharpness * scores, axis=1)
        return -log_probabilities[np.arange(len(labels)), labels].mean()

    # NumPy and SciPy each bring a pool of threads, which hinder each other on matrices this small.
    with threadpoolctl.threadpool_limits(1, "blas"):
        return min(BLENDS, key=loss)
