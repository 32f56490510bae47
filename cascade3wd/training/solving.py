"""Fits a kernel head to embeddings, in closed form."""

from collections.abc import Iterator

import numpy as np

from cascade3wd import heads, naming
from cascade3wd.heads import KernelHead, Readout
from cascade3wd_core import batching, ridge
from cascade3wd_core.batching import Rows
from cascade3wd_core.data import prefetch
from cascade3wd_core.metrics import enough, fit_softmax_weights

PENALTY = 0.05
SHARPNESS = np.array([4.0])  # About what `heads.evidence` needs to act as logits.
CHUNK = 2048


def solve(
    embeddings: Rows,
    labels: np.ndarray,
    units: np.ndarray,
    chosen: np.ndarray,
    scopes: np.ndarray,
    names: np.ndarray | None = None,
) -> tuple[KernelHead, Readout]:
    """The head, and what it would say of each anchor had that one's unit been left out.

    It is fitted on every row of `embeddings`, of which the `chosen` ones become the anchors.
    """
    classes, own = np.arange(scopes.shape[1]), labels[chosen]
    stored = embeddings[chosen].astype(np.float32)
    names = None if names is None else naming.borne_out(names, heads.directions(stored, 0), own)
    centre = stored.mean(axis=0)
    anchors = heads.directions(stored, centre)
    cosines = anchors @ anchors.T

    def one_hot(labels: np.ndarray) -> np.ndarray:
        return (labels[:, None] == classes).astype(np.float32)

    def others() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rest = np.setdiff1d(np.arange(len(labels)), chosen)
        for some in map(np.array, prefetch.chunks(rest, CHUNK)):
            theirs = embeddings[some].astype(np.float32)
            kernel = np.exp(heads.directions(theirs, centre) @ anchors.T - 1)
            yield kernel, one_hot(labels[some]) - heads.guess(theirs, names)

    guessed = heads.guess(stored, names)
    solution = ridge.solve(np.exp(cosines - 1), one_hot(own) - guessed, PENALTY, others())
    unit_of = np.unique(units[chosen], return_inverse=True)[1]
    scores = (guessed + solution.held_out(unit_of)).astype(np.float32)
    # Left out, a class's only photo is always missed, so many such would flatten every answer.
    photos = np.bincount(labels, minlength=len(classes))
    fair = enough(len(own), len(classes)) if np.median(photos[own]) > 1 else slice(0)
    evidence = np.asarray(heads.evidence(scores))[fair, :, None].astype(float)
    sharpness = np.float32(fit_softmax_weights(evidence, own[fair], SHARPNESS)[0])
    reach = np.linalg.norm(stored - centre, axis=1).max() + np.float32(1e-6)
    head = KernelHead(
        centre, reach, anchors, own, solution.coefficients.astype(np.float32), sharpness, names
    )
    head = head if names is None else head._replace(photos=photos.astype(np.int32))
    cosines[unit_of[:, None] == unit_of] = -1
    held_out = batching.map_rows(lambda some: head.read(*some, scopes), (scores, cosines), 512)
    return head, held_out._replace(logits=None)


def from_names(names: np.ndarray) -> KernelHead:
    """A head without a single photo."""
    (classes, width), one = names.shape, np.float32(1)
    anchors, coefficients = (np.zeros((0, size), np.float32) for size in (width, classes))
    centre, labels = np.zeros(width, np.float32), np.zeros(0, np.int32)
    return KernelHead(
        centre, one, anchors, labels, coefficients, one, names, np.zeros(classes, "i4")
    )
