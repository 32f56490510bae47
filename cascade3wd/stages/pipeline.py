"""Trains a cascade's networks in order: the base, the groups of classes, then each later stage."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from cascade3wd import grouping, selection
from cascade3wd.heads import Readout
from cascade3wd.settings import BASE, EXPERTS
from cascade3wd.stages import regrowth
from cascade3wd.stages.conclusion import conclude, conclude_without_evidence
from cascade3wd.stages.fitting import HELD_OUT, Fitter
from cascade3wd.stages.stage import Single, read_groups, stages_of
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TRAIN, VALIDATION
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run


def train(run: Run, dataset: Dataset) -> None:
    _Training(run, run.config, dataset, Fitter(run, dataset)).run_steps()


@dataclasses.dataclass(frozen=True)
class _Training:
    run: Run
    config: ConfigDict
    dataset: Dataset
    fitter: Fitter

    def run_steps(self) -> None:
        self.fitter.fit(
            BASE, Single.of(BASE, len(self.dataset.classes)).member, self.dataset.rows(TRAIN)
        )
        if VALIDATION not in self.dataset.splits:
            return conclude_without_evidence(self.run)
        stages, stage_of = stages_of(self.config, self.group()), {BASE: BASE}
        for stage in stages[1:]:
            pool = self.select(stage.name)
            for member in stage.members:
                self.fitter.fit(stage.name, member, pool)
                stage_of[member.folder] = stage.name

        def runner(folder: str, rows: np.ndarray) -> Readout:
            return self.fitter.read(stage_of[folder], self.fitter.models[folder], rows)

        def held_out(folder: str, _: np.ndarray) -> Readout:
            return Readout(**files.read_arrays(self.run.path / folder / HELD_OUT))

        everywhere = all(self.run.has(f"{folder}/{HELD_OUT}") for folder in stage_of)
        conclude(self.run, self.dataset, stages, runner, held_out if everywhere else None)

    def base_probabilities(self, rows: np.ndarray) -> np.ndarray:
        return self.fitter.read(BASE, self.fitter.models[BASE], rows).probabilities[:, 0]

    def confidence(self, rows: np.ndarray) -> np.ndarray:
        chunks = np.array_split(rows, 1 + len(rows) // 4096)  # Classes may be many, too.
        return np.concatenate([self.base_probabilities(chunk).max(axis=1) for chunk in chunks])

    @functools.cached_property
    def training_confidence(self) -> np.ndarray:
        return self.confidence(self.dataset.rows(TRAIN))

    def group(self) -> np.ndarray:
        settings, rows = self.config.groups, self.fitter.tuning_rows

        def build(folder: Path) -> None:
            labels = self.dataset.labels[rows]
            confusion = grouping.confusion(
                self.base_probabilities(rows), labels, soft=settings.soft
            )
            groups = grouping.group_classes(grouping.similarity(confusion), settings.count or None)
            files.write_json(folder / "groups.json", groups)

        inputs = files.fingerprint(self.run.inputs_of(BASE), settings.to_dict(), rows)
        self.run.step("groups", inputs, build, self.run.code_after(BASE))
        return read_groups(self.run)

    def select(self, stage: str) -> np.ndarray:
        """The training rows that a later stage learns from."""
        rows, seed = self.dataset.rows(TRAIN), self.config.seed
        count = selection.size(self.config[stage].share, len(rows), len(self.dataset.classes))
        if count == len(rows):
            return rows

        def build(folder: Path) -> None:
            labels = self.dataset.labels[rows]
            if (
                self.fitter.earlier
                and (kept := regrowth.selected(self.fitter.earlier, name)) is not None
            ):
                # Choosing afresh would send thousands of old photos through the trunk.
                new = np.flatnonzero(self.fitter.earlier.places < 0)
                more = round(len(new) * count / len(rows)) + np.sum(
                    self.fitter.earlier.classes[labels[new]] < 0
                )
                if len(new):
                    kept[
                        new[selection.choose(self.confidence(rows[new]), labels[new], more, seed)]
                    ] = True
                kept |= ~np.isin(labels, labels[kept])
                chosen = np.flatnonzero(kept)
            else:
                chosen = selection.choose(self.training_confidence, labels, count, seed)
            files.write_arrays(folder / "selection.npz", {"places": chosen})

        name = "selection" if stage == EXPERTS else f"selection_{stage}"
        inputs = files.fingerprint(self.run.inputs_of(BASE), count)
        folder = self.run.step(name, inputs, build, self.run.code_after(BASE))
        return rows[files.read_arrays(folder / "selection.npz")["places"]]
