"""A trained bag of visual words, restored from a run folder or an export."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bovw.model import Model, Settings
from bovw.settings import schema
from cascade3wd_core import runtime
from cascade3wd_core.classifier import Answers, Classifier
from cascade3wd_core.review import Review
from cascade3wd_core.store import files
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
        self.model = read_model(run)
        self.review, self.limits = read_review(run)

    def classify(self, pixels: Sequence[np.ndarray]) -> Answers:
        scores, familiarity = self.model.judge(pixels[0])
        return Answers(
            self.model.machine.probabilities(scores),
            np.full(len(scores), "accept"),
            familiarity < self.limits.refused,
            familiarity < self.limits.wary,
        )


restore = BovwClassifier


def load(workdir: str | os.PathLike[str]) -> BovwClassifier:
    """Restores the model in a run folder or an export."""
    run = Run(Path(workdir).expanduser(), complete=schema.complete)
    run.require_method("bovw")
    runtime.configure(run.cache.folder, deterministic=run.config.deterministic)
    return BovwClassifier(run)
