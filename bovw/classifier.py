"""A trained bag of visual words, restored from a run folder or an export."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from bovw.model import Model, Settings
from bovw.settings import schema
from cascade3wd_core import batching, runtime
from cascade3wd_core.classifier import Answers, Classifier, batches
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.pixels import Pixels
from cascade3wd_core.review import Review
from cascade3wd_core.search import Described
from cascade3wd_core.store import buckets, files
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.store.run import Run
from cascade3wd_core.strangers import Limits


def read_model(run: Run) -> Model:
    return Model.load(run.finished("model") / "model.npz", Settings.of(run.config))


def read_review(run: Run) -> tuple[Review | None, Limits]:
    if run.config.review.max_error >= 1:
        return None, Limits()
    stored = files.read_json(run.finished("decisions") / "decisions.json")
    return Review(**stored["review"]), Limits(**stored["limits"])


class BovwClassifier(Classifier):
    def __init__(self, run: Run) -> None:
        run.require_method("bovw")
        self.classes, self.sizes = run.classes, [run.config.size]
        self.model, self.cache = read_model(run), run.cache
        self.review, self.limits = read_review(run)

    def classify(self, pixels: Sequence[np.ndarray]) -> Answers:
        scores, familiarity = self.model.judge(pixels[0])
        return Answers(
            self.model.machine.probabilities(scores),
            np.zeros(len(scores), bool),
            familiarity < self.limits.refused,
            familiarity < self.limits.wary,
        )

    @property
    def fingerprint(self) -> str:
        arrays = map(np.asarray, (*self.model.encoder, *self.model.machine))
        return files.fingerprint(self.model.settings, self.sizes, *arrays)

    @property
    def embedding_width(self) -> int:
        return self.model.machine.landmarks.shape[1]

    def describe(self, photos: Photo | Iterable[Photo]) -> Described:
        return batching.concatenate([*map(self.model.describe, batches(photos, self.sizes[0]))])

    def describe_rows(self, pixels: Pixels, rows: np.ndarray, cache: Cache) -> Described:
        return self.model.describe(pixels.arrays[0], rows)


restore = BovwClassifier


def load(workdir: str | os.PathLike[str]) -> BovwClassifier:
    """Restores the model in a run folder or an export."""
    run = Run(buckets.path(workdir), complete=schema.complete)
    run.require_method("bovw")
    runtime.configure(run.cache.folder, deterministic=run.config.deterministic)
    return BovwClassifier(run)
