"""The jobs behind `--mode`, written once for both methods."""

import collections
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from ml_collections import ConfigDict

from workbench import files, hosts, predictions, progress
from workbench.cache import Cache
from workbench.classifier import Classifier, Prediction
from workbench.data import record, sources
from workbench.data.dataset import Dataset, load_for_scoring
from workbench.data.listing import Listing
from workbench.errors import UserError
from workbench.progress import log
from workbench.results import Results
from workbench.run import Run


class Method(Protocol):
    """What `cascade3wd.method` and `bovw.method` provide."""

    def prepare(self, config: ConfigDict, listing: Listing, cache: Cache) -> Dataset:
        """Checks what can be checked early, then decodes and splits the images."""

    def train(self, run: Run, dataset: Dataset) -> None:
        """Runs the stages that are not yet done."""

    def restore(self, run: Run) -> Classifier:
        """The trained model of a run folder or an export."""

    def evaluate(self, run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
        """Scores the stored test probabilities, or else the restored model on `dataset`."""

    def report(self, run: Run, dataset: Dataset, results: Results) -> None:
        """Writes report.html and its figures."""

    def export(self, run: Run, folder: Path) -> None:
        """Writes the method's own part of an export."""


def train(method: Method, run: Run, config: ConfigDict, source: str | Path | None) -> Results:
    """Trains, or goes on training, then evaluates and writes the report."""
    if run.reuse:
        _ = Run(run.reuse).record  # A mistyped folder should not cost a whole training.
    listing = sources.list_source(source)
    with run.claim(config):
        dataset = method.prepare(config, listing, run.cache)
        run.begin(config, dataset.classes)
        record.record_data(run, dataset)
        method.train(run, dataset)
        results = method.evaluate(run, config, None)
        results.write(run.path)
        results.show()
        if hosts.is_leader():
            method.report(run, dataset, results)
            print(f"\nThe report is {run.path / 'report.html'}")
        hosts.wait_for_all()
    return results


def evaluate(
    method: Method, run: Run, config: ConfigDict, source: str | Path | None, output: Path | None
) -> Results:
    if output and (output / "run.json").exists():
        raise UserError(f"--output={output} is a run folder, whose results stay. Pick another.")
    dataset = None
    if source:
        listing, sizes = sources.list_source(source), method.restore(run).sizes
        dataset = load_for_scoring(
            listing, sizes, run.cache, run.classes, record.fitted_digests(run)
        )
    results = method.evaluate(run, config, dataset)
    results.show()
    if output:
        results.write(output)
        if dataset:
            record.write_problems(output, dataset)
    return results


def predict(
    restore: Callable[[Run], Classifier], run: Run, source: str | Path, output: Path, top_k: int
) -> None:
    predictions.check_destination(output)
    listing = sources.list_source(source, labelled=False)
    classifier = restore(run)
    tally: collections.Counter[str] = collections.Counter()

    def rows() -> Iterator[Prediction]:
        stream = classifier.stream(map(listing.photo, range(len(listing))), top_k)
        with progress.bar("Predicting", len(listing)) as bar:
            for name, prediction in zip(listing.names, stream, strict=True):
                bar.update()
                tally[prediction.decision or "unreadable"] += 1
                yield prediction._replace(path=name)

    predictions.write(output, rows(), min(top_k, len(classifier.classes)))
    counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(tally.items()))
    log.info("Wrote %s: %s.", output, counts)


def export(method: Method, run: Run, output: Path) -> None:
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise UserError(f"--output={output} is in use. Pick a new or empty folder.")
    with files.atomic_folder(output.resolve()) as draft:
        method.export(run, draft)
        for name in ("run.json", "config.json"):
            shutil.copy(run.path / name, draft)
    log.info("Exported to %s.", output)
