"""A run whose data grew out of that of the run that it reuses."""

import dataclasses
from typing import NamedTuple

import numpy as np

from cascade3wd_core import metrics
from cascade3wd_core.data import record
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from cascade3wd_core.progress import log
from cascade3wd_core.results import Results
from cascade3wd_core.store import folders
from cascade3wd_core.store.run import Run

KEPT_SHARE = 0.9  # With fewer of the old training photos, the data is another set, not a grown one.


class Earlier(NamedTuple):
    run: Run
    places: np.ndarray  # Of each training photo among that run's, or -1 for a new one.
    classes: np.ndarray  # Of each class likewise.


def _trained(run: Run) -> tuple[Run, dict[str, list[str]]] | None:
    """The reused run and its training photos, if it fine-tuned on a split that is drawn alike."""
    if not run.reuse:
        return None
    old = Run(run.reuse, complete=run.complete)
    alike = all(old.config[name] == run.config[name] for name in ("split_seed", "near_copies"))
    fine_tuned = any(name.endswith("/curves.npz") for name in folders.names(old.path))
    if not (alike and old.record["format"] > 1 and fine_tuned):
        return None
    return (old, record.columns(old, "train")) if old.inputs_of("data") else None


def _places(values: list[str], among: list[str]) -> np.ndarray:
    place_of = {value: place for place, value in enumerate(among)}
    return np.array([place_of.get(value, -1) for value in values], int)


def _digests(dataset: Dataset, rows: np.ndarray) -> list[str]:
    return dataset.photos.digests[rows].astype(str).tolist()


def without_flattery(run: Run, listing: Listing, dataset: Dataset) -> Dataset:
    """Moves to the training split what would flatter a score, where the split was made here.

    That is any photo that a reused network has learnt, and any that only a model has labelled.
    """
    made = (dataset.splits > TRAIN) & np.isin(listing.splits, ["", "train"])
    learnt = np.zeros(len(listing), bool)
    if trained := _trained(run):
        learnt = _places(_digests(dataset, np.arange(len(listing))), trained[1]["pixels"]) >= 0
        if np.sum(learnt & (dataset.splits != UNUSED)) < KEPT_SHARE * len(trained[1]["pixels"]):
            learnt[:] = False
    unchecked = np.array(listing.origins or [""] * len(listing), str) == "predicted"
    for moved in (learnt | unchecked, learnt):
        units = dataset.kinship.units
        splits = np.where(made & np.isin(units, units[moved]), TRAIN, dataset.splits)
        if not moved.any() or {VALIDATION, TEST} <= set(splits):
            dataset = dataclasses.replace(dataset, splits=splits)
            break
    if (unchecked & (dataset.splits > TRAIN)).any():
        log.warning(
            "Some held-out photos have their labels from a file of predictions. The scores and the "
            "certificate hold only if a person has checked every row of it."
        )
    return dataset


def earlier(run: Run, dataset: Dataset) -> Earlier | None:
    """The reused run, if the data has grown from its own and holds out nothing that it learnt."""
    if not (trained := _trained(run)):
        return None
    (old, then), rows, units = trained, dataset.rows(TRAIN), dataset.kinship.units
    everywhere = _places(_digests(dataset, np.arange(len(units))), then["pixels"])
    places, leaks = everywhere[rows], np.isin(units[dataset.splits > TRAIN], units[everywhere >= 0])
    labels = [dataset.classes[label] for label in dataset.labels[rows]]
    same = sorted(zip(_digests(dataset, rows), labels, strict=True)) == sorted(
        zip(then["pixels"], then["label"], strict=True)
    )
    if same or leaks.any() or np.sum(places >= 0) < KEPT_SHARE * len(then["pixels"]):
        return None
    return Earlier(old, places, _places(dataset.classes, old.classes))


def comparison(old: Run, its_answers: np.ndarray, dataset: Dataset, results: Results) -> str:
    """Both runs on the test photos that they share, by today's labels."""
    places = _places(_digests(dataset, dataset.rows(TEST)), record.columns(old, "test")["pixels"])
    if not (shared := places >= 0).any():
        return f"It shares no test photo with {old.path}."
    truth = np.take(results.classes, results.labels[shared])
    before = np.take(old.classes, its_answers[places[shared]]) != truth
    after = (results.predicted != results.labels)[shared]
    gain, low, high = metrics.paired_gain(before, after, results.units[shared])
    interval = "" if low is None else f" (95% interval {low:.2f} to {high:.2f})"
    return (
        f"On the {shared.sum():,} test photos that it shares with {old.path}, the error went from "
        f"{metrics.percent(before):.2f}% to {metrics.percent(after):.2f}%: a gain of {gain:.2f} "
        f"points{interval}."
    )
