"""The jobs behind `--mode`, written once for both methods."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
from ml_collections import ConfigDict

from cascade3wd_core import breakdowns, cleaning, growth, hosts, outputs, predictions, progress
from cascade3wd_core.classifier import Classifier, Prediction
from cascade3wd_core.cleaning import Doubts
from cascade3wd_core.data import record
from cascade3wd_core.data.dataset import Dataset, require_few_enough, with_validation
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.splits import TEST, UNUSED
from cascade3wd_core.errors import UserError
from cascade3wd_core.progress import log
from cascade3wd_core.results import Results
from cascade3wd_core.review import UNREACHABLE
from cascade3wd_core.settings import Schema
from cascade3wd_core.source import Source
from cascade3wd_core.store import files, folders
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import write_csv

_PROVISIONAL = (
    "The model is ready, and knows its classes mostly by their names. Nothing is vouched for: it "
    "has no labelled photos to be tested on. Label photos with --mode=predict, correct that file, "
    "and train again with it as --data."
)


class Method(Protocol):
    """What `cascade3wd.method` and `bovw.method` provide."""

    schema: Schema

    def adapted(self, config: ConfigDict, listing: Listing) -> ConfigDict:
        """The config to train with. It refuses listed classes that the method cannot learn."""

    def prepare(self, config: ConfigDict, listing: Listing, cache: Cache) -> Dataset:
        """Checks what can be checked early, then decodes and splits the images."""

    def train(self, run: Run, dataset: Dataset) -> None:
        """Runs the steps that are not yet done."""

    def refit(self, trained: Run, run: Run, dataset: Dataset) -> None:
        """Gives `run` the model of `trained`, with decisions from `dataset`'s validation split."""

    def restore(self, run: Run) -> Classifier:
        """The trained model of a run folder or an export."""

    def evaluate(self, run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
        """Scores the stored test probabilities, or else the restored model on `dataset`."""

    def answers(self, run: Run) -> np.ndarray:
        """The class that the run gives each of its own test images."""

    def doubts(self, run: Run, dataset: Dataset) -> Doubts:
        """Of each of the run's own photos, from answers that were made without its label."""

    def report(
        self, run: Run, dataset: Dataset, results: Results, doubts: Doubts, folder: Path
    ) -> None:
        """Writes report.html and its figures."""

    def export(self, run: Run, folder: Path) -> None:
        """Writes the method's own part of an export."""

    def export_onnx(self, run: Run, output: Path, listing: Listing | None, in_int8: bool) -> None:
        """Writes the whole model as one file, or says why it cannot."""


def train(
    method: Method, run: Run, config: ConfigDict, list_photos: Callable[[list[str]], Listing]
) -> None:
    """Trains, or goes on training, then evaluates and writes the report.

    `list_photos` gets the classes of a run that has begun, which settle an ambiguous layout.
    """
    if run.reuse:
        _require_same_method(run.reuse, config)  # A mistake should not cost a whole training.
    listing = list_photos(run.classes if run.exists else [])
    require_few_enough({*listing.labels, *listing.classes} - {""})
    config = method.adapted(config, listing)
    with run.claim(config):
        dataset = method.prepare(config, listing, run.cache)
        run.begin(config, dataset.classes)
        dataset = record.record_data(run, listing, growth.without_flattery(run, listing, dataset))
        method.train(run, dataset)
        if TEST not in dataset.splits:
            return _say(_PROVISIONAL)
        results = _scored(method, run, config, None)
        _publish(method, run, dataset, results, run.path, _doubts(method, run, dataset))
    if run.reuse:
        _compare(method, Run(run.reuse, complete=run.complete), run, dataset, results)
    _announce(run.path)


def _require_same_method(other: Path, config: ConfigDict) -> None:
    if (theirs := Run(other).read("config.json")["method"]) != config.method:
        raise UserError(
            f"--reuse={other} holds a {theirs} model, of which a {config.method} run can use "
            "nothing. Leave it out, or pick the same --config."
        )


def _doubts(method: Method, run: Run, dataset: Dataset) -> Doubts:
    def build(folder: Path) -> None:
        found = method.doubts(run, dataset)
        places = np.searchsorted(used, found.rows)
        files.write_arrays(folder / "doubts.npz", found._replace(rows=places)._asdict())

    used = np.flatnonzero(dataset.splits != UNUSED)  # Other rows may come and go between jobs.
    inputs = files.fingerprint(run.inputs_of("probabilities"), run.inputs_of("decisions"))
    folder = run.step("doubts", inputs, build, run.code_after("probabilities"))
    doubts = Doubts(**files.read_arrays(folder / "doubts.npz"))
    doubts = doubts._replace(rows=used[doubts.rows])
    write_csv(run.path / "tables/suspect_labels.csv", cleaning.COLUMNS, doubts.table(dataset))
    return doubts


def _compare(method: Method, old: Run, run: Run, dataset: Dataset, results: Results) -> None:
    tested = old.inputs_of("probabilities") and not old.is_export and record.paths(old, "test")
    if tested and old.inputs_of("data") != run.inputs_of("data"):
        with contextlib.suppress(UserError):  # Its policy may be one that is no longer at hand.
            _say(growth.comparison(old, method.answers(old), dataset, results))


def _scored(method: Method, run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
    if not dataset and not record.paths(run, "test"):
        raise UserError(f"{run.path} has no test photos. Give some labelled ones with --data.")
    results = method.evaluate(run, config, dataset)
    more = breakdowns.tables(results, record.taught(run))
    return dataclasses.replace(results, tables=results.tables | more)


def _say(text: str) -> None:
    if hosts.is_leader():
        print(f"\n{text}")


def evaluate(
    method: Method,
    run: Run,
    config: ConfigDict,
    source: Source,
    output: Path | None,
    overwrite: bool = False,
) -> None:
    if output:
        if Run(output).has("run.json"):
            raise UserError(f"--output={output} is a run folder, whose results stay. Pick another.")
        outputs.require_folder(output)
        outputs.require_free(outputs.evaluation_files(output), overwrite)
    dataset, data = None, run.inputs_of("data")
    if source.data:
        listing = source.for_scoring(run)
        if "test" in listing.splits:
            listing = listing.take([r for r, split in enumerate(listing.splits) if split == "test"])
        dataset = record.new_photos(run, listing, method.restore(run).sizes)
        data = files.fingerprint(data, dataset.fingerprint(TEST))
    results = _scored(method, run, config, dataset)
    if not output:
        return results.show()
    outputs.remove_evaluation(output)
    files.write_json(output / outputs.EVALUATION, {"config": config.to_dict(), "data": data})
    _publish(method, run, dataset, results, output)
    if dataset:
        record.write_problems(output, dataset)
        paths = [dataset.names[row] for row in dataset.rows(TEST)]
        scored = {"paths": paths, "classes": results.classes, "labels": results.labels}
        arrays = scored | {"probabilities": results.probabilities} | results.arrays
        files.write_arrays(output / "probabilities.npz", arrays)
        _announce(output)


def refit(method: Method, trained: Run, config: ConfigDict, source: Source, output: Path) -> None:
    """Makes a run folder with the same networks, and thresholds that hold for other photos."""
    outputs.require_folder(output)
    folders.remove_unfinished(output)
    if folders.entries(output):
        raise UserError(f"--output={output} is in use. Pick a new or empty folder.")
    listing = source.for_scoring(trained)
    dataset = record.new_photos(trained, listing, method.restore(trained).sizes)
    dataset = with_validation(dataset, listing, config.split_seed)
    with folders.atomic(output) as holder:
        run = dataclasses.replace(trained, path=holder)
        run.begin(config, dataset.classes)
        record.record_data(run, listing, dataset, trained.inputs_of("data"))
        record.inherit(trained, run)
        method.refit(trained, run, dataset)
    run = dataclasses.replace(trained, path=output)
    _publish(method, run, dataset, _scored(method, run, config, None), output)
    _announce(output)


def _publish(
    method: Method,
    run: Run,
    dataset: Dataset | None,
    results: Results,
    folder: Path,
    doubts: Doubts | None = None,
) -> None:
    """A report shows photos, so it needs the data set. By default it doubts the test labels."""
    results.write(folder)
    results.show()
    if dataset:
        doubts = doubts or Doubts.of(dataset, dataset.rows(TEST), results.probabilities)
        hosts.by_leader(method.report)(run, dataset, results, doubts, folder)


def _announce(folder: Path) -> None:
    _say(f"The report is {folder / 'report.html'}")


def predict(
    method: Method,
    run: Run,
    source: Source,
    output: Path,
    top_k: int,
    overwrite: bool = False,
) -> None:
    outputs.require_apart(output, source.paths)
    predictions.check_destination(output, overwrite)
    listing = source.listing(labelled=False)
    classifier = method.restore(run)
    tally: collections.Counter[str] = collections.Counter()

    def rows() -> Iterator[Prediction]:
        stream = classifier.stream(map(listing.photo, range(len(listing))), top_k)
        with progress.bar("Predicting", len(listing)) as bar:
            for name, prediction in zip(listing.names, stream, strict=True):
                bar.update()
                tally[prediction.decision or "unreadable"] += 1
                yield prediction._replace(path=name)
        if tally["unreadable"] == len(listing):
            raise UserError(
                f"No image of --data={source.data} can be read. For {name}: {prediction.error}."
            )

    photos = map(listing.photo, range(len(listing)))
    predictions.write(output, rows(), photos, min(top_k, len(classifier.classes)))
    counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(tally.items()))
    log.info("Wrote %s: %s.", output, counts)
    if classifier.review and classifier.review.threshold >= UNREACHABLE:
        log.warning("All go to review, since the run could certify no threshold on its photos.")
