"""What a restored model of either method offers: labels for paths and arrays."""

import abc
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cascade3wd_core import strangers
from cascade3wd_core.data import decode, prefetch
from cascade3wd_core.data.decode import Photo, Size
from cascade3wd_core.data.pixels import Pixels
from cascade3wd_core.errors import UserError
from cascade3wd_core.progress import log
from cascade3wd_core.review import Review
from cascade3wd_core.search import Described, Index
from cascade3wd_core.store.cache import Cache

CHUNK = 512  # Images in flight. Enough that the deferred ones fill the experts' batches.


class Answers(NamedTuple):
    probabilities: np.ndarray  # [images, classes]; each row sums to 1.
    consulted: np.ndarray  # Seen by a later stage.
    strange: np.ndarray  # Unfamiliar to the last stage that saw it.
    unusual: np.ndarray  # Below the first stage's `wary` limit.


class Prediction(NamedTuple):
    path: str | None  # None for an array.
    label: str | None = None
    confidence: float | None = None
    decision: str | None = None
    error: str | None = None  # Why the image could not be read; it then has no label.
    top: tuple[tuple[str, float], ...] = ()  # The likeliest labels and their probabilities.
    reason: str | None = None  # For review: "doubtful", "unfamiliar" or "uncertified".


def batches(photos: Any, size: Size) -> Iterator[np.ndarray]:
    """One or many photos, decoded ahead of their use. There must be some, and all readable."""
    chunks = prefetch.chunks(each_photo(photos), CHUNK)
    empty = True
    for batch in prefetch.ahead(decode.batch(some, size) for some in chunks):
        empty = False
        yield batch
    if empty:
        raise UserError("There are no photos to read.")


def each_photo(photos: Any) -> Iterable[Photo]:
    """Tells one photo from several."""
    single = isinstance(photos, str | os.PathLike | bytes | Image.Image) or (
        isinstance(photos, np.ndarray) and decode.is_one_image(photos)
    )
    return [photos] if single else photos


class Classifier(abc.ABC):
    classes: list[str]
    sizes: Sequence[Size]
    review: Review | None  # None if every photo is answered.
    cache: Cache

    @abc.abstractmethod
    def classify(self, pixels: Sequence[np.ndarray]) -> Answers:
        """Answers for decoded images, given as one uint8 batch for each of `sizes`."""

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that `describe` depends on."""

    @property
    @abc.abstractmethod
    def embedding_width(self) -> int: ...

    @abc.abstractmethod
    def describe(self, photos: Photo | Iterable[Photo]) -> Described:
        """What search goes by. A photo that cannot be read is an error."""

    @abc.abstractmethod
    def describe_rows(self, pixels: Pixels, rows: np.ndarray, cache: Cache) -> Described:
        """The same for some rows of a source."""

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        raise UserError(
            "This model has no text tower. Search by photo, or train the preset cascade."
        )

    def index(self, catalogue: str | os.PathLike[str] | Iterable[Photo]) -> Index:
        """Makes a catalogue searchable. The cache keeps each photo's embedding for the next time.

        Args:
            catalogue: Anything that `--data` takes, or a list of photos.
        """
        from cascade3wd_core.data import sources  # Predicting needs none of its readers.

        if isinstance(catalogue, str | os.PathLike):
            listing = sources.list_source(os.fspath(catalogue), labelled=False)
        elif photos := [*catalogue]:
            listing = sources.list_in_memory(photos, [""] * len(photos))
        else:
            raise UserError("The catalogue has no photos.")
        return Index.of(self, listing, self.cache)

    def predict(self, photos: Photo | Iterable[Photo], top_k: int = 5) -> list[Prediction]:
        """One prediction for each photo: a path, a file's bytes, a PIL image or a uint8 array."""
        return list(self.stream(each_photo(photos), top_k))

    def stream(self, photos: Iterable[Photo], top_k: int = 5) -> Iterator[Prediction]:
        """Like `predict`, for any number of photos in flat memory."""

        def read(photo: Photo) -> tuple[str | None, list[np.ndarray] | str]:
            path = os.fspath(photo) if isinstance(photo, str | os.PathLike) else None
            return path, decode.attempt(photo, self.sizes)

        unusual = seen = 0
        for chunk in prefetch.over_hosts(read, photos, CHUNK):
            answers: Iterator[Prediction] = iter(())
            if readable := [image for _, image in chunk if not isinstance(image, str)]:
                found = self.classify([np.stack(batch) for batch in zip(*readable, strict=True)])
                answers = self._predictions(found, top_k)
                unusual, seen = unusual + int(found.unusual.sum()), seen + len(readable)
            for path, image in chunk:
                one = Prediction(None, error=image) if isinstance(image, str) else next(answers)
                yield one._replace(path=path)
        if warning := strangers.shift_warning(unusual, seen):
            log.warning(warning)

    def _predictions(self, answers: Answers, top_k: int) -> Iterator[Prediction]:
        for probabilities, consulted, strange, _ in zip(*answers, strict=True):
            likeliest = np.argsort(-probabilities, kind="stable")[: max(top_k, 1)]
            top = tuple((self.classes[c], float(probabilities[c])) for c in likeliest)
            reason = self.review.objection(top[0][1], strange) if self.review else None
            decision = "review" if reason else "expert" if consulted else "accept"
            yield Prediction(None, *top[0], decision, None, top, reason)
