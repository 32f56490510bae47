"""The paper's classifier: one-against-rest SVMs over the histogram intersection kernel."""

from typing import NamedTuple

import numpy as np

PENALTIES = (100.0, 10.0, 1.0)  # C; the first wins a tie.
FOLDS = 3
SHARPNESS = np.array([3.0])  # About what margins need to act as logits.


class Fitted(NamedTuple):
    coefficients: np.ndarray  # [images, classes]
    bias: np.ndarray
    held_out_scores: np.ndarray  # Each training image's, from the folds that left it out.
    held_out_error: float


def intersection(histograms: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Σ min(a, b) for each pair. Histograms are mostly empty, so only a's full bins are visited."""
    by_bin = np.ascontiguousarray(others.T)
    kernel = np.zeros((len(histograms), len(others)))
    for row, histogram in zip(kernel, histograms, strict=True):
        full = np.flatnonzero(histogram > 0)
        row[:] = np.minimum(by_bin[full], histogram[full, None]).sum(axis=0)
    return kernel


def fit(kernel: np.ndarray, labels: np.ndarray, classes: int) -> Fitted:
    """Fits on all images, with the C that cross-validates best among them."""
    folds = np.argsort(np.argsort(labels, kind="stable")) % FOLDS  # Each class is dealt round.

    def held_out(penalty: float) -> np.ndarray:
        scores = np.zeros((len(labels), classes))
        for held in (folds == fold for fold in range(FOLDS)):
            coefficients, bias = _solve(
                kernel[np.ix_(~held, ~held)], labels[~held], classes, penalty
            )
            scores[held] = kernel[np.ix_(held, ~held)] @ coefficients + bias
        return scores

    scores = [held_out(penalty) for penalty in PENALTIES]
    errors = [np.mean(candidate.argmax(axis=1) != labels) for candidate in scores]
    best = int(np.argmin(errors))
    return Fitted(*_solve(kernel, labels, classes, PENALTIES[best]), scores[best], errors[best])


def _solve(
    kernel: np.ndarray, labels: np.ndarray, classes: int, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    import sklearn.svm  # Slow to import, and only fitting the paper's model needs it.

    coefficients, bias = np.zeros((len(labels), classes)), np.full(classes, -1.0)
    present = np.unique(labels)
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for label in present if len(present) > 1 else ():
            svm = sklearn.svm.SVC(C=penalty, kernel="precomputed").fit(kernel, labels == label)
            coefficients[svm.support_, label], bias[label] = svm.dual_coef_[0], svm.intercept_[0]
    return coefficients, bias
