"""Which labels to doubt, by answers that were made without them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, special

from cascade3wd_core import batching
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TRAIN
from cascade3wd_core.metrics import fit_softmax_weights
from cascade3wd_core.store.cache import Arrays, Cache
from cascade3wd_core.tables import Row

COLUMNS = ["path", "label", "suggestion", "score"]
FOLDS = 5
MAX_WIDTH = 1536  # Wider embeddings are projected at random.
CHUNK = 2048
PENALTY = 0.1


class Doubts(NamedTuple):
    """A column for some photos of a data set."""

    rows: np.ndarray
    suggestions: np.ndarray  # The likeliest class, which may be the label.
    scores: np.ndarray  # The natural log of how much likelier that is than the label.
    familiarity: np.ndarray  # NaN where the model does not measure it.

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        rows: np.ndarray,
        probabilities: np.ndarray,
        familiarity: Any = None,
    ) -> Self:
        logs = np.log(probabilities + 1e-30)
        scores = logs.max(axis=1) - logs[np.arange(len(rows)), dataset.labels[rows]]
        known = np.full(len(rows), np.nan) if familiarity is None else np.asarray(familiarity)
        return cls(rows, logs.argmax(axis=1), scores, known)

    def worst_first(self, dataset: Dataset) -> np.ndarray:
        """Places in the columns. A class's only photo cannot be recognised without itself."""
        labels = dataset.labels[self.rows]
        taught = np.bincount(dataset.labels[dataset.rows(TRAIN)], minlength=len(dataset.classes))
        others = taught[labels] - (dataset.splits[self.rows] == TRAIN)
        order = np.argsort(-self.scores, kind="stable")
        return order[((self.suggestions != labels) & ((others > 0) | ~taught.any()))[order]]

    def table(self, dataset: Dataset) -> Iterator[Row]:
        for place in self.worst_first(dataset):
            row, suggestion = self.rows[place], dataset.classes[self.suggestions[place]]
            values = dataset.names[row], dataset.classes[dataset.labels[row]], suggestion
            yield dict(zip(COLUMNS, [*values, round(float(self.scores[place]), 3)], strict=True))


def cross_fitted(
    dataset: Dataset, embed: Callable[[np.ndarray], np.ndarray], cache: Cache, key: str
) -> Doubts:
    """For the training photos of a model that cannot leave them out: a linear head, out of fold.

    `embed` takes rows of the data set. Its results wait on disk, under `key`, for the second pass.
    """
    rows, classes = dataset.rows(TRAIN), len(dataset.classes)
    parts, labels = batching.places(len(rows), CHUNK), dataset.labels[rows]
    fold_of = np.unique(dataset.units(TRAIN), return_inverse=True)[1] % FOLDS
    first = embed(rows[parts[0]])
    width, projection = min(first.shape[1], MAX_WIDTH), None
    if width < first.shape[1]:
        projection = np.random.default_rng(0).standard_normal((first.shape[1], width), np.float32)

    def fill(arrays: Arrays) -> None:
        for part in parts:
            offsets = (embed(rows[part]) if part.start else first) - first.mean(axis=0)
            offsets = offsets if projection is None else offsets @ projection
            lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
            arrays["features"][part] = np.hstack([offsets / (lengths + 1e-12), lengths * 0 + 1])

    layout = {"features": ((len(rows), width + 1), "float32")}
    features = cache.fetch(key, layout, fill).arrays["features"]
    cache.forget(key)
    grams, moments = np.zeros((FOLDS, width + 1, width + 1)), np.zeros((FOLDS, width + 1, classes))
    for part in parts:
        for fold in np.unique(fold_of[part]):
            own = features[part][fold_of[part] == fold]
            grams[fold] += own.T @ own
            moments[fold] += own.T @ (labels[part][fold_of[part] == fold, None] == range(classes))
    grams, moments = (
        grams.sum(axis=0) - grams + PENALTY * np.eye(width + 1),
        moments.sum(0) - moments,
    )
    heads = linalg.solve(grams, moments, assume_a="pos")

    def scores(places: np.ndarray) -> np.ndarray:
        result = np.empty((len(places), classes))
        for fold, head in enumerate(heads):
            result[fold_of[places] == fold] = features[places[fold_of[places] == fold]] @ head
        return result

    everyone = np.arange(len(rows))
    sample = everyone[:: len(parts)]
    sharpness = fit_softmax_weights(scores(sample)[..., None], labels[sample], np.array([10.0]))
    return batching.concatenate(
        [
            Doubts.of(dataset, rows[part], special.softmax(sharpness * scores(everyone[part]), 1))
            for part in parts
        ]
    )
