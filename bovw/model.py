"""The stages of both presets on decoded images: encode, compare with landmarks, score."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bovw import ridge, svm
from bovw.encodings import channels
from bovw.encodings.fisher import Mixture
from bovw.encodings.histograms import Vocabulary
from bovw.features import regions
from bovw.features.structure import structure
from bovw.machine import Machine
from cascade3wd_core import batching, progress, strangers
from cascade3wd_core.batching import Rows
from cascade3wd_core.data.splits import stratified_sample
from cascade3wd_core.errors import UserError
from cascade3wd_core.ridge import anchor_count
from cascade3wd_core.search import Described
from cascade3wd_core.store import files

CHUNK = 512
VOCABULARY_IMAGES = 256
BLEND_IMAGES = 400
MAX_SVM_IMAGES = 10_000


class Settings(NamedTuple):
    encoding: str
    words: int
    mirror: bool
    landmarks: int
    detector: str
    wavelet: str
    pooling: str
    colour_weights: tuple[float, ...]

    @classmethod
    def of(cls, config: Any) -> Settings:
        return cls(*(config[name] for name in cls._fields))


class Judged(NamedTuple):
    scores: np.ndarray
    familiarity: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, kernel: np.ndarray, images: np.ndarray) -> Judged:
        return cls(scores, strangers.familiarity(scores, kernel) * structure(images))


@dataclasses.dataclass(frozen=True)
class Model:
    settings: Settings
    encoder: Mixture | Vocabulary
    machine: Machine

    def _encoded(
        self, images: Rows, rows: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, Judged]]:
        rows = np.arange(len(images)) if rows is None else rows
        landmarks = self.machine.landmarks.astype(np.float32)
        for start in range(0, len(rows), CHUNK):
            batch = images[rows[start : start + CHUNK]]
            if isinstance(self.encoder, Mixture):
                encoded = channels.encode(self.encoder, batch)
                kernels = channels.kernels(self.encoder, encoded, landmarks)
            else:
                encoded = self.encoder.encode(_regions(batch, self.settings), self.settings.pooling)
                kernels = svm.intersection(encoded, landmarks)[None]
            kernel = np.tensordot(self.machine.weights, kernels, 1)
            yield encoded, Judged.of(self.machine.scores(kernel), kernel, batch)

    def judge(self, images: Rows, rows: np.ndarray | None = None) -> Judged:
        return batching.concatenate([judged for _, judged in self._encoded(images, rows)])

    def describe(self, images: Rows, rows: np.ndarray | None = None) -> Described:
        """With embeddings whose products are roughly the model's own kernel."""
        encoded, judged = batching.concatenate([*self._encoded(images, rows)])
        if isinstance(self.encoder, Mixture):
            embeddings = channels.weighted(self.encoder, encoded, self.machine.weights)
        else:
            embeddings = np.sqrt(encoded)
        return Described(embeddings.astype(np.float32), self.machine.probabilities(judged.scores))

    def probabilities(self, images: Rows, rows: np.ndarray | None = None) -> np.ndarray:
        return self.machine.probabilities(self.judge(images, rows).scores)

    def calibrated(self, scores: np.ndarray, labels: np.ndarray) -> Model:
        """Recalibrated on other images, which bursts of similar training photos cannot flatter."""
        return dataclasses.replace(self, machine=self.machine.calibrated(scores, labels))

    def save(self, path: Path) -> None:
        files.write_arrays(path, self.encoder._asdict() | self.machine._asdict())

    @classmethod
    def load(cls, path: Path, settings: Settings) -> Model:
        arrays = files.read_arrays(path)
        machine = Machine(*(arrays.pop(name) for name in Machine._fields))
        encoder = Mixture(**arrays) if settings.encoding == "fisher" else Vocabulary(**arrays)
        return cls(settings, encoder, machine)


class HeldOut(NamedTuple):
    """The scores that some training photos would get, had each been left out of the fit."""

    places: np.ndarray  # Among the training rows.
    judged: Judged

    @classmethod
    def of(
        cls, places: np.ndarray, scores: np.ndarray, kernel: np.ndarray, images: np.ndarray
    ) -> HeldOut:
        """`kernel` is between the landmarks, which are these photos in each view in turn."""
        photos = np.arange(len(places))
        own = photos[:, None] == np.arange(len(kernel)) % len(places)
        return cls(places, Judged.of(scores, np.where(own, 0, kernel[photos]), images))


def fit(
    key: jax.Array, settings: Settings, images: Rows, rows: np.ndarray, labels: np.ndarray
) -> tuple[Model, HeldOut]:
    """Fits on `images[rows]`, whose labels count from 0 without a gap."""
    fit_stages = _fit_fisher if settings.encoding == "fisher" else _fit_histograms
    encoder, machine, held_out = fit_stages(key, settings, images, rows, labels)
    machine = machine.calibrated(held_out.judged.scores, labels[held_out.places])
    return Model(settings, encoder, machine), held_out


def _regions(images: np.ndarray, settings: Settings) -> regions.Regions:
    return regions.extract(images, settings.detector, settings.wavelet)


def _fit_histograms(
    key: jax.Array, settings: Settings, images: Rows, rows: np.ndarray, labels: np.ndarray
) -> tuple[Vocabulary, Machine, HeldOut]:
    if len(rows) > MAX_SVM_IMAGES:
        raise UserError(
            f"The paper's SVM takes at most {MAX_SVM_IMAGES:,} training images, not {len(rows):,}. "
            "Use the preset bovw, which has no such limit."
        )
    extracted = _regions(images[rows], settings)
    vocabulary = Vocabulary.fit(key, extracted, labels, settings.words, settings.colour_weights)
    encoded = vocabulary.encode(extracted, settings.pooling)
    kernel = svm.intersection(encoded, encoded)
    fitted = svm.fit(kernel, labels, labels.max() + 1)
    machine = Machine(encoded, np.ones(1), fitted.coefficients, fitted.bias, svm.SHARPNESS)
    return (
        vocabulary,
        machine,
        HeldOut.of(np.arange(len(rows)), fitted.held_out_scores, kernel, images[rows]),
    )


def _fit_fisher(
    key: jax.Array, settings: Settings, images: Rows, rows: np.ndarray, labels: np.ndarray
) -> tuple[Mixture, Machine, HeldOut]:
    seed, views = int(jax.random.key_data(key)[-1]), 1 + settings.mirror
    priors = np.bincount(labels) / len(labels)

    def in_every_view(some: np.ndarray) -> np.ndarray:
        batch = images[rows[some]]
        return np.concatenate([batch, batch[:, :, ::-1]][:views])

    def targets(some: np.ndarray) -> np.ndarray:
        return np.tile((labels[some, None] == np.arange(len(priors))) - priors, (views, 1))

    vocabulary_sample = stratified_sample(labels, VOCABULARY_IMAGES // views, seed)
    mixture = channels.fit(key, in_every_view(vocabulary_sample), settings.words)

    chosen = stratified_sample(labels, anchor_count(settings.landmarks, len(priors)), seed)
    stored = channels.encode(mixture, in_every_view(chosen)).astype(np.float16)
    landmarks = stored.astype(np.float32)
    kernels = channels.kernels(mixture, landmarks, landmarks)
    few = stratified_sample(labels[chosen], BLEND_IMAGES, seed)
    few_views = np.concatenate([few + view * len(chosen) for view in range(views)])
    blend = ridge.choose_blend(kernels[:, few_views][..., few_views], targets(chosen[few]), views)

    def others() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rest = np.setdiff1d(np.arange(len(rows)), chosen)
        with progress.bar("Encoding", len(rest)) as bar:
            for start in range(0, len(rest), CHUNK):
                some = rest[start : start + CHUNK]
                encoded = channels.encode(mixture, in_every_view(some))
                yield (
                    np.tensordot(blend, channels.kernels(mixture, encoded, landmarks), 1),
                    targets(some),
                )
                bar.update(len(some))

    kernel = np.tensordot(blend, kernels, 1)
    coefficients, held_out = ridge.solve(kernel, targets(chosen), views, others())
    machine = Machine(stored, blend, coefficients, priors, ridge.SHARPNESS)
    return mixture, machine, HeldOut.of(chosen, held_out + priors, kernel, images[rows[chosen]])
