"""The steps in order: the model, its probabilities, its review threshold, and the study."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from bovw import model
from bovw.classifier import read_model, read_review
from bovw.encodings import channels
from bovw.study import claims
from cascade3wd_core import batching, cleaning, metrics, promise, review
from cascade3wd_core.cleaning import Doubts
from cascade3wd_core.data import record, splits
from cascade3wd_core.data.dataset import Dataset, Splitting, load_for_training
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.splits import TEST, TRAIN, VALIDATION
from cascade3wd_core.errors import UserError
from cascade3wd_core.progress import log
from cascade3wd_core.results import Results
from cascade3wd_core.review import Review, Sample
from cascade3wd_core.store import code, files, folders
from cascade3wd_core.store.cache import Arrays, Cache
from cascade3wd_core.store.run import Run
from cascade3wd_core.strangers import Limits

CODE = ("bovw", "cascade3wd_core")
HELD_OUT = "held_out.npz"
EVIDENCE = "probabilities/evidence.npz"


def adapted(config: ConfigDict, listing: Listing) -> ConfigDict:
    if listing.classes:
        raise UserError("bovw cannot read names. Leave out --classes, or use --config=cascade.")
    return config


def prepare(config: ConfigDict, listing: Listing, cache: Cache) -> Dataset:
    splitting = Splitting(config.split_seed, config.near_copies, config.train_per_class)
    with ThreadPoolExecutor(1) as meanwhile:
        if config.encoding == "fisher":
            meanwhile.submit(channels.compile_for, config.size, config.words)
        return load_for_training(listing, [config.size], cache, splitting)


def train(run: Run, dataset: Dataset) -> None:
    config, images, labels = run.config, dataset.pixels.arrays[0], dataset.labels
    settings = model.Settings.of(config)
    rows, validation = dataset.rows(TRAIN), dataset.rows(VALIDATION)

    def write_model(folder: Path) -> None:
        key = jax.random.key(config.seed)
        fitted, held_out = model.fit(key, settings, images, rows, labels[rows])
        judged = held_out.judged
        if len(validation):
            new = fitted.judge(images, validation)
            fitted = fitted.calibrated(new.scores, labels[validation])
            judged = batching.concatenate([new, judged])
        fitted.save(folder / "model.npz")
        arrays = {"places": held_out.places, "familiarity": judged.familiarity}
        probabilities = fitted.machine.probabilities(judged.scores)
        files.write_arrays(folder / HELD_OUT, arrays | {"probabilities": probabilities})

    def evidence() -> Arrays:
        held_out = files.read_arrays(run.finished("model") / HELD_OUT)
        judged = np.concatenate([validation, rows[held_out.pop("places")]])
        columns = held_out | {"labels": labels[judged], "units": dataset.kinship.units[judged]}
        fair = _fair_trials(dataset, settings)[judged]
        return {name: column[fair] for name, column in columns.items()}

    fitted_on = dataset.fingerprint(TRAIN, VALIDATION)
    inputs = files.fingerprint(fitted_on, config.seed, config.size, settings)
    folder = run.step("model", inputs, write_model, code.of(*CODE))
    _conclude(run, dataset, evidence if files.exists(folder / HELD_OUT) else None)
    if config.study.runs:
        _run_study(run, dataset)


def refit(trained: Run, run: Run, dataset: Dataset) -> None:
    def evidence() -> Arrays:
        return _observe(run, dataset, VALIDATION) | {"units": dataset.units(VALIDATION)}

    _copy(trained, "model", run.path)
    _conclude(run, dataset, evidence)


def _conclude(run: Run, dataset: Dataset, evidence: Callable[[], Arrays] | None) -> None:
    """Stores the test probabilities, the answers that may certify a threshold, and that threshold.

    A model of format 1 has no such answers.
    """

    def write_probabilities(folder: Path) -> None:
        files.write_arrays(folder / "test.npz", _observe(run, dataset, TEST))
        if evidence:
            files.write_arrays(run.path / EVIDENCE, evidence())

    def write_decisions(folder: Path) -> None:
        fitted, limits = _fit_review(run, run.config.review)
        content = {"review": fitted and fitted._asdict(), "limits": limits._asdict()}
        files.write_json(folder / "decisions.json", content)

    inputs = files.fingerprint(run.inputs_of("data"), run.inputs_of("model"), dataset.own_split)
    run.step("probabilities", inputs, write_probabilities, run.code_after("model"))
    if run.config.review.max_error < 1:
        run.step(
            "decisions", files.fingerprint(inputs, run.config.review.to_dict()), write_decisions
        )


def _fit_review(run: Run, target: ConfigDict) -> tuple[Review | None, Limits]:
    if target.max_error >= 1:
        return None, Limits()
    if not run.has(EVIDENCE):
        raise UserError(f"{run.path} is older than review. Train it again, or use --refit.")
    seen = files.read_arrays(run.path / EVIDENCE)
    # Features this weak leave no gap between known photos and strangers to lower the limit into.
    limits = Limits.fit(seen["familiarity"], level=1)
    return review.fit_without_tuning(_sample(seen, seen["units"], limits), **target), limits


def _sample(seen: Arrays, units: np.ndarray, limits: Limits) -> Sample:
    strange = seen.get("familiarity", 0) < limits.refused  # Format 1 has no such array.
    return Sample.of(seen["probabilities"], seen["labels"], units, strange)


def _fair_trials(dataset: Dataset, settings: model.Settings) -> np.ndarray:
    """The rows whose held-out answers stand for those on new photos.

    Leaving one photo out is no fair trial if another of its unit stays in, or if the user's own
    split hints that new photos are unlike the training ones. The SVM's folds are of other models.
    """
    fair, rows = dataset.splits == VALIDATION, dataset.rows(TRAIN)
    if settings.encoding == "fisher" and not dataset.own_split:
        _, unit_of, sizes = np.unique(dataset.units(TRAIN), return_inverse=True, return_counts=True)
        fair[rows] = sizes[unit_of] == 1
    return fair


def _run_study(run: Run, dataset: Dataset) -> None:
    from bovw.study.comparison import Study  # Only the study needs OpenCV and scikit-image.

    config, rows = run.config, dataset.originals(np.flatnonzero(dataset.labels >= 0))
    labels, photos = (
        dataset.labels[rows],
        (dataset.kinship.units[rows], dataset.photos.digests[rows]),
    )
    settings = _study_words(config), config.colour_weights, config.wavelet
    study = Study(dataset.pixels.arrays[0][rows], labels, *settings)

    def write_errors(number: int, folder: Path) -> None:
        log.info("Study: run %d of %d.", number + 1, config.study.runs)
        key = jax.random.fold_in(jax.random.key(config.seed), number)
        split = splits.few_shot(labels, *photos, config.train_per_class, config.split_seed + number)
        files.write_json(folder / "errors.json", study.run(key, split))

    seeds = [config.seed, config.split_seed, config.train_per_class]
    inputs = files.fingerprint(run.inputs_of("data"), config.size, seeds, settings)
    for number in range(config.study.runs):
        build = functools.partial(write_errors, number)
        run.step(f"study/run_{number}", inputs, build, code.of(*CODE))


def _study_words(config: ConfigDict) -> tuple[int, ...]:
    return tuple(sorted(set(config.study.words)))


def _observe(run: Run, dataset: Dataset, split: int) -> dict[str, np.ndarray]:
    rows = dataset.rows(split)
    fitted = read_model(run)
    scores, familiarity = fitted.judge(dataset.pixels.arrays[0], rows)
    return {
        "probabilities": fitted.machine.probabilities(scores).astype(np.float32),
        "familiarity": familiarity,
        "labels": dataset.labels[rows],
    }


def evaluate(run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
    """The study belongs to the training data, so a new data set scores the model alone."""
    seen = (
        _observe(run, dataset, TEST)
        if dataset
        else files.read_arrays(run.finished("probabilities") / "test.npz")
    )
    labels, probabilities = seen["labels"], seen["probabilities"]
    own = record.units(run)
    units = dataset.units(TEST) if dataset else own[TEST]
    fitted, limits = (
        read_review(run) if config.review == run.config.review else _fit_review(run, config.review)
    )
    test, photos = _sample(seen, units, limits), sum(map(len, own.values()))
    reviewed, remarks = promise.assess(fitted, config.review, test, photos)
    figures = {
        "variants": {"bovw": {"top1_error": metrics.percent(test.wrong)}},
        "review": reviewed,
    }
    results = Results(config, run.classes, labels, units, probabilities, figures, {}, [], remarks)
    if dataset or not config.study.runs or record.is_refitted(run):
        return results

    runs = [
        files.read_json(run.finished(f"study/run_{n}") / "errors.json")
        for n in range(config.study.runs)
    ]
    errors, words = (
        {name: np.array([r[name] for r in runs]) for name in runs[0]},
        [*_study_words(config)],
    )
    remark = f"That is the stored model, on the first split. The tables average {len(runs)} splits."
    return dataclasses.replace(
        results,
        figures=figures | {"variants": claims.variants(errors)},
        tables=claims.tables(errors, words),
        trials=claims.each_run(errors, words),
        remarks=[remark, *remarks],
    )


def answers(run: Run) -> np.ndarray:
    stored = files.read_arrays(run.finished("probabilities") / "test.npz")
    return stored["probabilities"].argmax(axis=1)


def doubts(run: Run, dataset: Dataset) -> Doubts:
    """Training photos are left out one by one if all are landmarks, and else in folds."""
    rows, folder, found = dataset.rows(TRAIN), run.finished("model"), []
    held_out = files.read_arrays(folder / HELD_OUT) if files.exists(folder / HELD_OUT) else {}
    if len(held_out.get("places", ())) == len(rows):
        judged = np.concatenate([dataset.rows(VALIDATION), rows[held_out["places"]]])
        found.append(Doubts.of(dataset, judged, held_out["probabilities"], held_out["familiarity"]))
    else:
        fitted, images = read_model(run), dataset.pixels.arrays[0]
        key = files.fingerprint("doubts", run.inputs_of("model"), code.of(*CODE))
        found.append(
            cleaning.cross_fitted(
                dataset, lambda some: fitted.describe(images, some)[0], run.cache, key
            )
        )
        if len(judged := dataset.rows(VALIDATION)):
            found.append(Doubts.of(dataset, judged, fitted.probabilities(images, judged)))
    test = files.read_arrays(run.finished("probabilities") / "test.npz")
    found.append(
        Doubts.of(dataset, dataset.rows(TEST), test["probabilities"], test.get("familiarity"))
    )
    return batching.concatenate(found)


def export(run: Run, folder: Path) -> None:
    for step in ("model", "decisions") if run.config.review.max_error < 1 else ("model",):
        _copy(run, step, folder)


def export_onnx(*_: object) -> None:
    raise UserError("Only a cascade becomes an ONNX file. Export bovw to a folder.")


def _copy(run: Run, step: str, folder: Path) -> None:
    folders.copy(run.finished(step), folder / step, leave_out=[HELD_OUT])
