"""Fits one network of a stage: by descent, by solving for a kernel head, or by both."""

import dataclasses
import functools
import math
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from cascade3wd import backbones, keys, naming
from cascade3wd.backbones import Spec, Variables
from cascade3wd.heads import Readout
from cascade3wd.settings import BASE, is_solved, network_of, networks
from cascade3wd.stages import regrowth, texts
from cascade3wd.stages.evidence import tuning_part
from cascade3wd.stages.model import Features, Model
from cascade3wd.stages.preparation import source_of
from cascade3wd.stages.stage import Member
from cascade3wd.training import loop, parts, sizing, solving
from cascade3wd.training.step import Recipe, Task
from cascade3wd_core import growth, metrics, ridge
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TRAIN, VALIDATION, stratified_sample
from cascade3wd_core.growth import Earlier
from cascade3wd_core.progress import log
from cascade3wd_core.store import code, files, folders
from cascade3wd_core.store.run import Run

# Less than all, so that --reuse still spares the networks' training after a gate is edited.
TRAINING_CODE = (
    *("cascade3wd/training", "cascade3wd_core/data"),
    *(f"cascade3wd/{name}.py" for name in ("devices", "heads", "keys", "naming")),
    *(f"cascade3wd/stages/{name}.py" for name in ("model", "fitting", "regrowth")),
    *(f"cascade3wd_core/{name}.py" for name in ("metrics", "ridge", "strangers")),
)
HELD_OUT = "held_out.npz"


@dataclasses.dataclass(frozen=True)
class Fitter:
    """Fits the networks of one run, and keeps them and their trunks' outputs at hand."""

    run: Run
    dataset: Dataset
    models: dict[str, Model] = dataclasses.field(default_factory=dict)  # By folder.
    trunk_outputs: dict[tuple[str, bytes], Features] = dataclasses.field(default_factory=dict)

    @property
    def config(self) -> ConfigDict:
        return self.run.config

    @functools.cached_property
    def tuning_rows(self) -> np.ndarray:
        is_tuning = tuning_part(self.config, self.dataset.units(VALIDATION))
        return self.dataset.rows(VALIDATION)[is_tuning]

    @functools.cached_property
    def earlier(self) -> Earlier | None:
        return growth.earlier(self.run, self.dataset)

    def start(self, stage: str, scopes: np.ndarray, solved: bool) -> Model:
        """A network before its training."""
        places = networks(self.config)
        if stage not in places:
            return dataclasses.replace(self.models[BASE], scopes=scopes)
        index, source = [*places].index(stage), source_of(self.config, places[stage])
        size, (heads, classes) = self.dataset.pixels.sizes[index], scopes.shape
        trained_blocks = 0 if solved else self.config[places[stage]].trained_blocks
        spec = Spec(source.backbone, size, classes, heads, trained_blocks)
        key = keys.stream(self.config.seed, f"weights {index}")
        weights = backbones.starting_weights(key, spec, source)
        return Model(spec, weights, scopes, self.config.precision, source.origin)

    def features(self, stage: str, model: Model, rows: np.ndarray) -> Features:
        pixels, owner = self.dataset.pixels, stage if stage in networks(self.config) else BASE
        if (entry := (owner, rows.tobytes())) not in self.trunk_outputs:
            self.trunk_outputs[entry] = model.cached_features(pixels, rows, self.run.cache, owner)
        return self.trunk_outputs[entry]

    def read(self, stage: str, model: Model, rows: np.ndarray) -> Readout:
        """For some rows of one split, whose trunk outputs are cached together."""
        features = self.features(stage, model, self.dataset.rows(self.dataset.splits[rows[0]]))
        return model.from_features(features.values, features.places(rows))

    def fit(self, stage: str, member: Member, pool: np.ndarray) -> None:
        """Fits one network on the rows of `pool` whose class it judges."""
        config, settings = self.config, self.config[stage].train
        rows = pool[member.classes[self.dataset.labels[pool]]]
        solved, anchors = is_solved(config, stage, len(rows)), network_of(config, stage).anchors
        start = self.start(stage, member.scopes, solved)

        def build(folder: Path) -> None:
            model, features = start, self.features(stage, start, pool)
            if not solved:
                model = self.descend(stage, member, start, features, rows, folder)
            if anchors:
                names = self.names(stage, model) if solved else None
                model = self.solve(
                    model, features, rows, anchors, names, folder if solved else None
                )
            model.save(folder)

        inputs = files.fingerprint(
            self.dataset.fingerprint(TRAIN, VALIDATION),
            [config.seed, config.precision, config.deterministic, settings.to_dict()],
            [anchors, network_of(config, stage).names],
            start.spec.to_json(),
            np.searchsorted(self.dataset.rows(TRAIN), rows),
            self.dataset.units(TRAIN) if anchors else None,
            start.scopes,
            *jax.tree.leaves(start.weights),
        )
        made_by = files.fingerprint(code.of(*TRAINING_CODE), start.code, parts.digests(settings))
        folder = self.run.step(member.folder, inputs, build, made_by)
        folders.remove(folder / "progress")
        self.models[member.folder] = Model.load(folder, config.precision)

    def descend(
        self,
        stage: str,
        member: Member,
        start: Model,
        features: Features,
        rows: np.ndarray,
        folder: Path,
    ) -> Model:
        labels, settings = self.dataset.labels, self.config[stage].train
        checked = self.tuning_rows[member.classes[labels[self.tuning_rows]]]
        # Computed now, since signals wait while a loop runs.
        self.features(stage, start, self.dataset.rows(VALIDATION))

        def validate(variables: Variables) -> float:
            if not len(checked):
                return np.nan
            probabilities = self.read(stage, start.with_top(variables), checked).probabilities[:, 0]
            chosen = np.where(member.classes, probabilities, -1).argmax(axis=1)
            return metrics.percent(chosen != labels[checked])

        key = np.asarray(jax.random.key_data(keys.stream(self.config.seed, member.folder)))
        steps, batch = (size(settings, len(rows)) for size in (sizing.steps, sizing.batch_size))
        if self.earlier and (
            warm := regrowth.resumed(self.earlier, self.config, stage, member.folder, start)
        ):
            log.info("The stage '%s' goes on from that of %s.", stage, self.earlier.run.path)
            start, steps = warm, math.ceil(steps * regrowth.effort(self.earlier))
        variables, curves = loop.fine_tune(
            start.top,
            start.weights.top,
            Recipe.of(settings),
            Task(key, start.scopes, steps, settings.warmup, settings.learning_rate),
            loop.Examples(features.values, labels[features.rows], features.places(rows), batch),
            validate,
            folder,
            self.run.checkpoint_seconds,
        )
        files.write_arrays(folder / "curves.npz", curves._asdict())
        return start.with_top(variables)

    def names(self, stage: str, model: Model) -> np.ndarray | None:
        """The classes' names as a stage reads them, if it can and some class has few photos."""
        network, classes = network_of(self.config, stage), self.dataset.classes
        photos = np.bincount(self.dataset.labels[self.dataset.rows(TRAIN)], minlength=len(classes))
        wanted = (
            network.names and photos.min() < naming.FEW_PHOTOS and any(map(naming.words, classes))
        )
        checkpoint = texts.checkpoint_of(network, model.origin) if wanted else None
        return (
            naming.embed(classes, texts.tower(checkpoint, self.run.cache)) if checkpoint else None
        )

    def solve(
        self,
        model: Model,
        features: Features,
        rows: np.ndarray,
        anchors: int,
        names: np.ndarray | None,
        folder: Path | None,
    ) -> Model:
        """With a kernel head. One that is to answer has a `folder`, for its held-out answers."""
        if names is not None and not len(rows):
            return dataclasses.replace(model, kernel_head=solving.from_names(names), solved=True)
        labels, units = self.dataset.labels, self.dataset.kinship.units
        count = ridge.anchor_count(anchors, classes := len(self.dataset.classes))
        chosen = stratified_sample(labels[rows], count, self.config.seed)
        if not folder:  # It only judges familiarity, for which some photos of each class will do.
            some = stratified_sample(labels[rows], max(count, classes), self.config.seed)
            rows, chosen = rows[some], np.searchsorted(some, chosen)
        embeddings = model.embeddings(features, rows)
        head, held_out = solving.solve(
            embeddings, labels[rows], units[rows], chosen, model.scopes, names
        )
        if not folder:
            return dataclasses.replace(model, kernel_head=head)
        if len(chosen) == len(self.dataset.rows(TRAIN)):
            files.write_arrays(
                folder / HELD_OUT, dict(zip(Readout._fields[:3], held_out, strict=False))
            )
        return dataclasses.replace(model, kernel_head=head, solved=True)
