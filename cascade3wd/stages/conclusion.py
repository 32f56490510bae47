"""The steps after the networks: every stage's probabilities, and the decisions fitted on them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cascade3wd.heads import Readout
from cascade3wd.policies import FirstAlone, Verdict
from cascade3wd.registry import POLICIES
from cascade3wd.stages.cascade import load_models
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.evidence import Evidence
from cascade3wd.stages.model import Model
from cascade3wd.stages.observations import Observations, observe
from cascade3wd.stages.stage import Runner, Stage, read_groups, stages_of
from cascade3wd_core import review
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.listing import SPLITS
from cascade3wd_core.data.splits import TEST, TRAIN, VALIDATION
from cascade3wd_core.review import Sample
from cascade3wd_core.store import files, folders
from cascade3wd_core.store.run import Run
from cascade3wd_core.strangers import Limits


def from_pixels(models: dict[str, Model], dataset: Dataset) -> Runner:
    def runner(folder: str, rows: np.ndarray) -> Readout:
        return models[folder].from_pixels(dataset.pixels.at(models[folder].spec.size), rows)

    return runner


def observe_split(
    run: Run, stages: list[Stage], runner: Runner, dataset: Dataset, split: int
) -> Observations:
    rows, pixels = dataset.rows(split), dataset.pixels.arrays[0]
    return observe(stages, read_groups(run), runner, rows, dataset.labels, pixels)


def conclude(
    run: Run, dataset: Dataset, stages: list[Stage], runner: Runner, held_out: Runner | None = None
) -> None:
    """`held_out` gives training photos the answers that they would get if they were new."""
    config = run.config

    def write_probabilities(folder: Path) -> None:
        for split in (VALIDATION, TEST):
            seen = observe_split(run, stages, runner, dataset, split)
            files.write_arrays(folder / f"{SPLITS[split]}.npz", seen.arrays(config.stages))
        if held_out:
            arrays = observe_split(run, stages, held_out, dataset, TRAIN).arrays(config.stages)
            files.write_arrays(folder / "train.npz", arrays | {"own_split": dataset.own_split})

    def write_decisions(folder: Path) -> None:
        Decisions.unfitted(run, config).fit(Evidence.stored(run)).save(folder)

    steps = ["data", "groups", *(member.folder for stage in stages for member in stage.members)]
    inputs = [config.stages, dataset.own_split, *map(run.inputs_of, steps)]
    made_by = run.code_after(*steps[1:])
    run.step("probabilities", files.fingerprint(inputs), write_probabilities, made_by)
    inputs += [config.seed, config.split_seed, config.gate.to_dict(), config.review.to_dict()]
    made_by = made_by and files.fingerprint(made_by, POLICIES.digests)
    run.step("decisions", files.fingerprint(inputs), write_decisions, made_by)


def conclude_without_evidence(run: Run) -> None:
    """For a lone stage with no photos to test it on: its answers stand, and none is vouched for."""
    config, classes = run.config, len(run.classes)
    nobody = np.zeros(0, np.int32)
    verdict = Verdict(np.zeros((0, classes), np.float32), None, np.zeros(0, np.float32))
    arrays = Observations((verdict,), nobody, nobody, nobody).arrays(config.stages)

    def write_decisions(folder: Path) -> None:
        untested = None
        if config.review.max_error < 1:
            untested = review.fit_without_tuning(Sample(nobody, nobody), **config.review)
        policies = {"base": [FirstAlone(np.float32(0), np.float32(1))]}
        decisions = Decisions.unfitted(run, config)
        dataclasses.replace(decisions, policies=policies, limits=[Limits()], review=untested).save(
            folder
        )

    steps: dict[str, Callable[[Path], None]] = {
        "groups": lambda folder: files.write_json(folder / "groups.json", np.arange(classes)),
        "probabilities": lambda folder: files.write_arrays(folder / "validation.npz", arrays),
        "decisions": write_decisions,
    }
    for name, build in steps.items():
        run.step(name, files.fingerprint(run.inputs_of("base"), config.review.to_dict()), build)


def answers(run: Run) -> np.ndarray:
    return Decisions.load(run).answer(Observations.stored(run, "test")).argmax(axis=1)


def refit(trained: Run, run: Run, dataset: Dataset) -> None:
    stages = stages_of(trained.config, read_groups(trained))
    models = load_models(trained, stages)
    for step in ("groups", *models):
        folders.copy(trained.finished(step), run.path / step)
    conclude(run, dataset, stages, from_pixels(models, dataset))
