"""The bag of visual words as a scikit-learn classifier."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from bovw import model
from bovw.settings import schema
from cascade3wd_core import runtime
from cascade3wd_core.data import decode, prefetch
from cascade3wd_core.data.dataset import require_few_enough
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.errors import UserError
from cascade3wd_core.store.cache import DEFAULT_FOLDER

_PRESET = schema.defaults()


class BagOfWords(ClassifierMixin, BaseEstimator):
    """Classifies photos, given as paths, PIL images or uint8 arrays of any size.

    The parameters are the settings of the preset `bovw`, which docs/bovw.md describes. For the
    paper's model, pass `encoding="histogram", words=1000`. As in scikit-learn, `random_state` is a
    seed, a `RandomState` to draw one from, or None for NumPy's global one.
    """

    def __init__(
        self,
        *,
        size: tuple[int, int] = _PRESET.size,
        encoding: str = _PRESET.encoding,
        words: int = _PRESET.words,
        mirror: bool = _PRESET.mirror,
        landmarks: int = _PRESET.landmarks,
        detector: str = _PRESET.detector,
        wavelet: str = _PRESET.wavelet,
        pooling: str = _PRESET.pooling,
        colour_weights: tuple[float, ...] = _PRESET.colour_weights,
        random_state: int | np.random.RandomState | None = _PRESET.seed,
    ) -> None:
        self.size = size
        self.encoding = encoding
        self.words = words
        self.mirror = mirror
        self.landmarks = landmarks
        self.detector = detector
        self.wavelet = wavelet
        self.pooling = pooling
        self.colour_weights = colour_weights
        self.random_state = random_state

    def fit(self, X: Iterable[Photo], y: Any) -> Self:
        parameters = {name: _plain(value) for name, value in self.get_params().items()}
        seed = _seed(parameters.pop("random_state"))
        config = schema.override(_PRESET, parameters)
        runtime.configure(DEFAULT_FOLDER, deterministic=config.deterministic)
        images, y = self._decode(X), column_or_1d(y)
        check_consistent_length(images, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise UserError(f"Training needs at least two classes, and y has {len(classes)}.")
        require_few_enough(classes)
        key, settings = jax.random.key(seed), model.Settings.of(config)
        self.model_, _ = model.fit(key, settings, images, np.arange(len(images)), labels)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Iterable[Photo]) -> np.ndarray:
        check_is_fitted(self)
        parts = [
            self.model_.probabilities(self._decode(some))
            for some in prefetch.chunks(X, model.CHUNK)
        ]
        return np.concatenate([np.empty((0, len(self.classes_))), *parts])

    def predict(self, X: Iterable[Photo]) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _decode(self, photos: Iterable[Photo]) -> np.ndarray:
        return decode.batch(photos, _plain(self.size))


def _plain(value: Any) -> Any:
    """A parameter in the config's own types. Searches hand over NumPy's, and lists for tuples."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _seed(random_state: int | np.random.RandomState | None) -> int:
    generator = check_random_state(random_state)  # Refuses what scikit-learn would.
    return random_state if isinstance(random_state, int) else int(generator.randint(2**31 - 1))
