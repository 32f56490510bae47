"""Exact search of a catalogue, by photo or by words."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from cascade3wd_core import batching
from cascade3wd_core.batching import Rows
from cascade3wd_core.data import problems
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import code, files, rows
from cascade3wd_core.store.cache import Arrays, Cache

if TYPE_CHECKING:
    from cascade3wd_core.classifier import Classifier

CLASS_WEIGHT = 0.2  # Of the classes' probabilities in a score. The rest is the embedding's.
CENTRE_PRIOR = 10  # The mean of a few photos is no centre, so it shrinks as if by this many zeros.
SCORES_AT_ONCE = 1 << 25


class Described(NamedTuple):
    embeddings: Any  # [photos, width]
    probabilities: Any  # [photos, classes]


class Hit(NamedTuple):
    path: str
    score: float  # A cosine: 1 for the photo itself.


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def nearest(keys: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the places of the keys with the highest products, best first, and those."""
    count, found = min(count, len(keys)), []
    for part in batching.places(len(queries), max(SCORES_AT_ONCE // len(keys), 1)):
        scores = queries[part] @ keys.T
        best = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
        scores = np.take_along_axis(scores, best, axis=1)
        order = np.argsort(-scores, axis=1, kind="stable")
        found.append([np.take_along_axis(array, order, axis=1) for array in (best, scores)])
    places, scores = batching.concatenate(found)
    return places, scores


@dataclasses.dataclass(frozen=True)
class Index:
    """A catalogue as a model sees it."""

    model: "Classifier"
    paths: list[str]
    embeddings: Rows
    probabilities: Rows

    @classmethod
    def of(cls, model: "Classifier", listing: Listing, cache: Cache) -> Self:
        """Only photos that the cache has not met pass through the model."""
        pixels = load_pixels(listing, model.sizes, cache, rare=model.sizes)
        problems.unreadable(listing.names, pixels.errors)
        readable = np.setdiff1d(np.arange(len(listing)), [*pixels.errors])

        def fill(places: np.ndarray, arrays: Arrays, bar: Any) -> None:
            described = model.describe_rows(pixels, readable[places], cache)
            arrays["embeddings"][:], arrays["probabilities"][:] = _unit(described[0]), described[1]
            bar.update(len(places))

        widths = {"embeddings": model.embedding_width, "probabilities": len(model.classes)}
        layout = {name: ((width,), "float16") for name, width in widths.items()}
        table = files.fingerprint(pixels.key, model.fingerprint, code.of_all())
        columns = rows.fetch(cache, table, pixels.ids[readable], layout, fill, "Embedding")
        return cls(model, [listing.names[row] for row in readable], **columns)

    def search(self, photos: Photo | Iterable[Photo], top_k: int = 5) -> list[list[Hit]]:
        """For each photo, the catalogue's nearest ones."""
        return self.search_described(self.model.describe(photos), top_k)

    def search_described(self, queries: Described, top_k: int = 5) -> list[list[Hit]]:
        keys = self._keys(_unit(queries.embeddings), queries.probabilities)
        return self._hits(self._photo_keys, keys, top_k)

    def search_text(self, texts: str | Sequence[str], top_k: int = 5) -> list[list[Hit]]:
        """For each text, the catalogue's photos that fit it best."""
        texts = [texts] if isinstance(texts, str) else texts
        if not (len(texts) and all(text.strip() for text in texts)):
            raise UserError("A search needs some words.")
        queries = _unit(self.model.embed_text(texts))
        return self._hits(self._plain_keys, queries, top_k)

    def _hits(self, keys: np.ndarray, queries: np.ndarray, top_k: int) -> list[list[Hit]]:
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        places, scores = nearest(keys, queries.astype(np.float32), top_k)
        return [
            [Hit(self.paths[place], score) for place, score in zip(*row, strict=True)]
            for row in zip(places.tolist(), scores.tolist(), strict=True)
        ]

    def _keys(self, embeddings: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        looks = _unit(embeddings.astype(np.float32) - self._centre) * (1 - CLASS_WEIGHT) ** 0.5
        return np.hstack([looks, np.sqrt(CLASS_WEIGHT * probabilities.astype(np.float32))])

    @property
    def _parts(self) -> list[slice]:
        return batching.places(len(self.paths), 8192)

    @functools.cached_property
    def _centre(self) -> np.ndarray:
        total = sum(self.embeddings[part].sum(axis=0, dtype=np.float32) for part in self._parts)
        return np.asarray(total / (len(self.paths) + CENTRE_PRIOR))

    @functools.cached_property
    def _photo_keys(self) -> np.ndarray:
        width = len(self._centre) + len(self.probabilities[0])
        keys = np.empty((len(self.paths), width), np.float32)
        for part in self._parts:
            keys[part] = self._keys(self.embeddings[part], self.probabilities[part])
        return keys

    @functools.cached_property
    def _plain_keys(self) -> np.ndarray:
        return self.embeddings[:].astype(np.float32)
