"""Kernel ridge regression, with the scores that photos would get had they been left out.

Those have a closed form, so choosing weights and calibrating need no refits. Beyond the anchors,
more photos only add to two sums, so time is linear and memory flat.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

JITTER = 1e-4  # Keeps the kernel of repeated or symmetric photos positive definite.

Kernel = Float[np.ndarray, "images anchors"]
Targets = Float[np.ndarray, "images classes"]


def anchor_count(wanted: int, classes: int) -> int:
    """One for each class, up to a point: solving is cubic in anchors, and a class needs none."""
    return max(wanted, min(classes, 2000))


class Solution(NamedTuple):
    coefficients: Float[np.ndarray, "anchors classes"]
    targets: Targets  # The anchors'.
    residuals: Targets
    remainder: Kernel  # How each anchor's residual moves with each anchor's target.

    def held_out(self, groups: np.ndarray) -> Targets:
        """Each anchor's scores, had all the anchors of its group been left out of the fit."""
        _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        order, scores = np.argsort(group_of, kind="stable"), self.targets.astype(float)
        for size in np.unique(sizes):
            members = order[sizes[group_of[order]] == size].reshape(-1, size)
            blocks = self.remainder[members[:, :, None], members[:, None, :]]
            scores[members] -= np.linalg.solve(blocks, self.residuals[members])
        return scores


def solve(
    kernel: Kernel, targets: Targets, penalty: float, more: Iterable[tuple[Kernel, Targets]] = ()
) -> Solution:
    """`kernel` is between the anchors. `more` gives the kernel and the targets of other photos."""
    count, more = len(kernel), iter(more)
    if (first := next(more, None)) is None:
        inverse = linalg.inv(kernel + penalty * np.eye(count), overwrite_a=True, assume_a="pos")
        coefficients = inverse @ targets
        inverse *= penalty
        return Solution(coefficients, targets, penalty * coefficients, inverse)

    features = linalg.cholesky(kernel + JITTER * np.eye(count), lower=True)
    gram, moments = features.T @ features + penalty * np.eye(count), features.T @ targets
    whitening = linalg.lapack.dtrtri(features, lower=True)[0].T
    for rows, their_targets in itertools.chain([first], more):
        whitened = rows @ whitening
        gram += whitened.T @ whitened
        moments += whitened.T @ their_targets
    factor = linalg.cholesky(gram, lower=True, overwrite_a=True)
    weights = linalg.cho_solve((factor, True), moments)
    del gram, moments, whitened, their_targets, first  # With many classes, gigabytes.
    reach = linalg.solve_triangular(factor, features.T, lower=True)
    residuals = targets - features @ weights
    return Solution(whitening @ weights, targets, residuals, np.eye(count) - reach.T @ reach)
