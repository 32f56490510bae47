"""A trained cascade, restored from a run folder or an export."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from cascade3wd import chain
from cascade3wd.backbones import Outputs
from cascade3wd.backbones.siglip import SigLIP
from cascade3wd.chain import Depths, Route
from cascade3wd.heads import Readout
from cascade3wd.policies import Said
from cascade3wd.settings import BASE, network_of, schema
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.model import Model
from cascade3wd.stages.observations import checksums
from cascade3wd.stages.stage import Single, Stage, judged_classes, read_groups, stages_of
from cascade3wd.stages.texts import checkpoint_of, tower
from cascade3wd_core import batching, runtime
from cascade3wd_core.classifier import CHUNK, Answers, Classifier, batches, each_photo
from cascade3wd_core.data import decode
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.pixels import Pixels
from cascade3wd_core.errors import UserError
from cascade3wd_core.search import Described
from cascade3wd_core.store import buckets
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.store.run import Run


def load_models(run: Run, stages: list[Stage]) -> dict[str, Model]:
    """Every network of these stages, by its folder."""
    folders = [member.folder for stage in stages for member in stage.members]
    return {folder: Model.load(run.finished(folder), run.config.precision) for folder in folders}


class Cascade(Classifier):
    """Labels photos, and opens up each of its stages. `stages` has their names, in order."""

    def __init__(self, run: Run) -> None:
        run.require_method("cascade3wd")
        self.classes, self.decisions = run.classes, Decisions.load(run)
        self.cache, self.config = run.cache, run.config
        self.review = self.decisions.review
        self.stages = {stage.name: stage for stage in stages_of(run.config, read_groups(run))}
        self.models = load_models(run, [*self.stages.values()])
        self.sizes = list(dict.fromkeys(model.spec.size for model in self.models.values()))

    def classify(self, pixels: Sequence[np.ndarray]) -> Answers:
        def runner(folder: str, rows: np.ndarray) -> Readout:
            model = self.models[folder]
            return model.from_pixels(pixels[self.sizes.index(model.spec.size)], rows)

        # Padding to a fixed length means that a last, short chunk compiles nothing new.
        count, (base, *later) = len(pixels[0]), self.stages.values()
        sums = batching.pad(checksums(pixels[0], np.arange(count)), max(count, CHUNK))
        real = np.arange(len(sums)) < count
        verdicts = [base.judge(np.empty(0), real, runner)]
        first = np.asarray(verdicts[0].probabilities)
        verdicts += [stage.judge(first, real & False, runner) for stage in later]

        route = self.decisions.route(tuple(verdicts))
        depths = self.decisions.depths(route, sums)
        for depth, stage in enumerate(later, start=1):
            if depth not in route.skipped and (asked := real & (depths >= depth)).any():
                verdicts[depth] = stage.judge(first, asked, runner)
                route = self.decisions.route(tuple(verdicts))
                depths = self.decisions.depths(route, sums)
        return Answers(*(column[real] for column in self.answers(tuple(verdicts), route, depths)))

    def answers(self, verdicts: Said, route: Route, depths: Depths) -> Answers:
        xp = chain.library(depths)
        top, consulted = xp.asarray(verdicts[0].probabilities).argmax(axis=1), depths < 0
        for depth, stage in enumerate(self.stages.values()):
            if depth and depth not in route.skipped:
                judged = xp.asarray(judged_classes(stage, len(self.classes)))[top]
                consulted |= (depths >= depth) & judged
        strange = self.decisions.strange(verdicts, depths)
        return Answers(
            route.answers(depths), consulted, strange, self.decisions.unusual(verdicts[0])
        )

    @property
    def running(self) -> list[Stage]:
        """The stages that predicting may run."""
        skipped = chain.skipped(self.decisions.policies[self.config.gate.policy])
        return [s for at, s in enumerate(self.stages.values()) if at not in skipped and s.members]

    def embed(self, photos: Photo | Iterable[Photo], stage: str | None = None) -> np.ndarray:
        """The input of a stage's head, as float32 [photos, width].

        Args:
            photos: As for `predict`. One that cannot be read raises an error.
            stage: Its name. The default is the last stage that is one network.
        """
        return self._read(photos, stage or self._strongest).embeddings

    @property
    def _strongest(self) -> str:
        return [name for name, stage in self.stages.items() if isinstance(stage, Single)][-1]

    @property
    def fingerprint(self) -> str:
        return self._model(self._strongest).fingerprint

    @property
    def embedding_width(self) -> int:
        return len(self._model(self._strongest).weights.top["params"]["head"]["kernel"])

    def describe(self, photos: Photo | Iterable[Photo]) -> Described:
        readout = self._read(photos, self._strongest)
        return Described(readout.embeddings, readout.probabilities[:, 0])

    def describe_rows(self, pixels: Pixels, rows: np.ndarray, cache: Cache) -> Described:
        model = self._model(self._strongest)
        features = model.cached_features(pixels, rows, cache, self._strongest)
        readout = model.from_features(features.values, features.places(rows), whole=True)
        return Described(readout.embeddings, readout.probabilities[:, 0])

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """In the space of `embed`, if that stage is a frozen SigLIP."""
        return self._text_tower(texts)

    @functools.cached_property
    def _text_tower(self) -> Callable[[Sequence[str]], np.ndarray]:
        model, network = self._model(self._strongest), network_of(self.config, self._strongest)
        frozen = isinstance(model.spec.backbone, SigLIP) and not model.spec.trained_blocks
        checkpoint = checkpoint_of(network, model.origin) if frozen else None
        return tower(checkpoint, self.cache) if checkpoint else super().embed_text

    def logits(self, photos: Photo | Iterable[Photo], stage: str = BASE) -> np.ndarray:
        """A stage's logits [photos, classes], before any calibration. Arguments are `embed`'s."""
        return self._read(photos, stage).logits[:, 0]

    def pixels(self, photos: Photo | Iterable[Photo], stage: str = BASE) -> np.ndarray:
        """A stage's input, as uint8 [photos, height, width, 3]. Arguments are `embed`'s."""
        return decode.batch(each_photo(photos), self._model(stage).spec.size)

    def function(self, stage: str = BASE) -> tuple[Callable[[Any, jax.Array], Outputs], Any]:
        """A stage as `apply, params`, for `jax.grad`, `jax.jit` and `jax.vmap`.

        `apply(params, pixels)` takes values from 0 to 255 of any dtype, and returns `logits`
        [images, classes] and `embeddings`. Every block is in `params`, frozen ones too.
        """
        return self._model(stage).differentiable()

    def _model(self, name: str) -> Model:
        """Each of the separate experts goes by its folder, such as experts/group_1."""
        stages = self.stages.items()
        named = {n: self.models[s.member.folder] for n, s in stages if isinstance(s, Single)}
        named |= {folder: model for folder, model in self.models.items() if "/group_" in folder}
        if name not in named:
            raise UserError(f"There is no network '{name}'. Pick one of {', '.join(named)}.")
        return named[name]

    def _read(self, photos: Photo | Iterable[Photo], stage: str) -> Readout:
        model = self._model(stage)
        pixels = batches(photos, model.spec.size)
        return batching.concatenate(
            [model.from_pixels(batch, np.arange(len(batch)), whole=True) for batch in pixels]
        )


restore = Cascade


def load(workdir: str | os.PathLike[str]) -> Cascade:
    """Restores the cascade in a run folder or an export. It runs no code from there."""
    run = Run(buckets.path(workdir), complete=schema.complete)
    run.require_method("cascade3wd")
    runtime.configure(run.cache.folder, deterministic=run.config.deterministic)
    return Cascade(run)
