"""The stages in order: the model, its test probabilities, and each run of the study."""

import functools
import shutil
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from bovw import claims, model
from bovw.classifier import BovwClassifier
from workbench import files, metrics
from workbench.cache import Cache
from workbench.data import splits
from workbench.data.dataset import Dataset, load_for_training
from workbench.data.listing import Listing
from workbench.data.splits import TEST, TRAIN, VALIDATION
from workbench.progress import log
from workbench.results import Results
from workbench.run import Run


def prepare(config: ConfigDict, listing: Listing, cache: Cache) -> Dataset:
    return load_for_training(
        listing, [config.size], cache, config.split_seed, config.train_per_class
    )


def train(run: Run, dataset: Dataset) -> None:
    config, images, labels = run.config, dataset.pixels.arrays[0], dataset.labels
    settings = model.Settings.of(config)

    def write_model(folder: Path) -> None:
        rows, validation = dataset.rows(TRAIN), dataset.rows(VALIDATION)
        fitted = model.fit(jax.random.key(config.seed), settings, images, rows, labels[rows])
        if len(validation):
            fitted = fitted.calibrated(images, validation, labels[validation])
        fitted.save(folder / "model.npz")

    def write_probabilities(folder: Path) -> None:
        files.write_arrays(folder / "test.npz", _observe(run, dataset))

    inputs = [config.seed, config.size, settings]
    run.stage(
        "model", files.fingerprint(dataset.fingerprint(TRAIN, VALIDATION), inputs), write_model
    )
    run.stage(
        "probabilities", files.fingerprint(run.inputs_of("data"), inputs), write_probabilities
    )
    if config.study.runs:
        _run_study(run, dataset)


def _run_study(run: Run, dataset: Dataset) -> None:
    from bovw.study import Study  # Only the study needs OpenCV and scikit-image.

    config, rows = run.config, np.flatnonzero(dataset.labels >= 0)
    labels, digests = dataset.labels[rows], dataset.pixels.digests[rows]
    settings = _study_words(config), config.colour_weights, config.wavelet
    study = Study(dataset.pixels.arrays[0][rows], labels, *settings)

    def write_errors(number: int, folder: Path) -> None:
        log.info("Study: run %d of %d.", number + 1, config.study.runs)
        key = jax.random.fold_in(jax.random.key(config.seed), number)
        split = splits.few_shot(labels, digests, config.train_per_class, config.split_seed + number)
        files.write_json(folder / "errors.json", study.run(key, split))

    seeds = [config.seed, config.split_seed, config.train_per_class]
    inputs = files.fingerprint(run.inputs_of("data"), config.size, seeds, settings)
    for number in range(config.study.runs):
        run.stage(f"study/run_{number}", inputs, functools.partial(write_errors, number))


def _study_words(config: ConfigDict) -> tuple[int, ...]:
    return tuple(sorted(set(config.study.words)))


def _observe(run: Run, dataset: Dataset) -> dict[str, np.ndarray]:
    rows, restored = dataset.rows(TEST), BovwClassifier(run).model
    probabilities = restored.probabilities(dataset.pixels.arrays[0], rows)
    return {"labels": dataset.labels[rows], "probabilities": probabilities.astype(np.float32)}


def evaluate(run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
    """The study belongs to the training data, so a new data set scores the model alone."""
    seen = (
        _observe(run, dataset)
        if dataset
        else files.read_arrays(run.finished("probabilities") / "test.npz")
    )
    labels, probabilities = seen["labels"], seen["probabilities"]
    if dataset or not config.study.runs:
        variants = {"bovw": {"top1_error": metrics.percent(probabilities.argmax(axis=1) != labels)}}
        return Results(run.classes, labels, probabilities, {"variants": variants}, {}, [], [])

    runs = [
        files.read_json(run.finished(f"study/run_{n}") / "errors.json")
        for n in range(config.study.runs)
    ]
    errors, words = (
        {name: np.array([r[name] for r in runs]) for name in runs[0]},
        [*_study_words(config)],
    )
    remark = f"That is the stored model, on the first split. The tables average {len(runs)} splits."
    figures, tables = {"variants": claims.variants(errors)}, claims.tables(errors, words)
    return Results(
        run.classes,
        labels,
        probabilities,
        figures,
        tables,
        claims.each_run(errors, words),
        [remark],
    )


def export(run: Run, folder: Path) -> None:
    shutil.copytree(run.finished("model"), folder / "model")
