"""The fitted classifier that both presets end in: scores that are linear in a kernel."""

from typing import NamedTuple

import numpy as np
from scipy import special

from cascade3wd_core.metrics import fit_softmax_weights


class Machine(NamedTuple):
    landmarks: np.ndarray  # The encoded training images that the kernel compares with.
    weights: np.ndarray  # Of the channels, in the kernel.
    coefficients: np.ndarray  # [landmarks, classes]
    bias: np.ndarray
    sharpness: np.ndarray  # The inverse temperature that turns scores into probabilities.

    def scores(self, kernel: np.ndarray) -> np.ndarray:
        return kernel @ self.coefficients + self.bias

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return special.softmax(self.sharpness * scores, axis=1)

    def calibrated(self, scores: np.ndarray, labels: np.ndarray) -> Machine:
        """With the sharpness that suits scores of images that it was not fitted on."""
        return self._replace(
            sharpness=fit_softmax_weights(scores[..., None], labels, self.sharpness)
        )
