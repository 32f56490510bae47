"""A labelled data set, decoded and split, with a record of what was left out and why."""

import dataclasses
import re
from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from cascade3wd_core.data import problems, splits
from cascade3wd_core.data.decode import Size
from cascade3wd_core.data.kinship import Kinship, Photos, firsts
from cascade3wd_core.data.listing import SPLITS, Listing
from cascade3wd_core.data.pixels import Pixels, load_pixels
from cascade3wd_core.data.problems import Problem
from cascade3wd_core.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log
from cascade3wd_core.store import files
from cascade3wd_core.store.cache import Cache

MAX_CLASSES = 10_000  # Matrices of classes by classes then fit in 8 GB.


class Splitting(NamedTuple):
    seed: int = 0
    near_copies: bool = True  # If not, only equal pixels make a copy.
    per_class: int = 0  # If not 0, train on this many photos a class and test on the rest.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One row for each listed image. Those that are not used have the split UNUSED."""

    names: list[str]
    classes: list[str]
    labels: np.ndarray  # -1 where the image is unreadable or of no known class.
    splits: np.ndarray
    pixels: Pixels
    photos: Photos
    kinship: Kinship
    problems: list[Problem]
    own_split: bool = False  # Whether the source set some photos apart itself.

    def rows(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def units(self, split: int) -> np.ndarray:
        """A name for each of a split's rows, equal for those that are not independent."""
        return self.kinship.units[self.rows(split)]

    def fingerprint(self, *parts: int) -> str:
        """A digest of the photos and labels of some splits."""
        rows = np.isin(self.splits, parts)
        columns = (self.photos.digests, self.labels, self.splits)
        return files.fingerprint(self.classes, *(column[rows] for column in columns))

    def originals(self, among: np.ndarray) -> np.ndarray:
        """Of the rows `among`, one for each photo and label: the sharpest of its copies."""
        sharpness = self.pixels.sketches[among, -1].astype(int)
        order = np.lexsort([np.array(self.names)[among], self.photos.digests[among], -sharpness])
        alike = self.kinship.copies[among] * len(self.classes) + self.labels[among]
        return among[np.unique(firsts(alike, order))]


def load_for_training(
    listing: Listing,
    sizes: Sequence[Size],
    cache: Cache,
    splitting: Splitting,
    rare: Sequence[Size] = (),
) -> Dataset:
    """Keeps the source's splits and makes the missing ones. Each photo is scored at most once."""
    seed, near_copies, per_class = splitting
    _require_two_classes({*listing.labels, *listing.classes} - {""})
    pixels = load_pixels(listing, sizes, cache, rare)
    given = np.array([SPLITS.index(s) if s and not per_class else TRAIN for s in listing.splits])
    trainable = {
        listing.labels[r] for r in np.flatnonzero(given == TRAIN) if r not in pixels.errors
    }
    classes = sorted({*trainable, *listing.classes} - {""}, key=_natural_order)
    dataset = _read(listing, pixels, classes, near_copies)
    _require_two_classes(dataset.classes)
    if listing.is_too_small_to_split:
        return dataclasses.replace(dataset, splits=np.where(dataset.labels >= 0, TRAIN, UNUSED))

    rows, assigned = np.flatnonzero(dataset.labels >= 0), dataset.splits.copy()
    labels, units = np.array(dataset.classes)[dataset.labels], dataset.kinship.units
    problems.warn_of_two_labels(dataset.kinship.copies[rows], dataset.labels[rows], dataset.classes)
    if per_class:
        rows = dataset.originals(rows)
        digests = pixels.digests[rows]
        assigned[rows] = splits.few_shot(labels[rows], units[rows], digests, per_class, seed)
    else:
        made = splits.complete(given[rows], labels[rows], units[rows], seed)
        leaked = splits.leaked(made, units[rows])
        assigned[rows] = np.where(leaked, UNUSED, made)
        if leaked.any():
            log.warning(
                "Not scoring %d images that repeat a photo or a product of an earlier split: %s.",
                leaked.sum(),
                some(listing.names[row] for row in rows[leaked]),
            )
    own_split = bool((given != TRAIN).any())
    dataset = _counted_once(dataclasses.replace(dataset, splits=assigned, own_split=own_split))

    for split in (TEST,) if per_class else (TEST, VALIDATION):
        if split not in dataset.splits:
            raise UserError(
                f"No image is left for the {SPLITS[split]} split, once the copies and products of "
                f"training photos are set aside. Give some class at least {max(per_class + 1, 3)} "
                "distinct products. If distinct photos look almost alike, pass "
                "--config.near_copies=false."
            )
    return dataset


def load_for_scoring(
    listing: Listing, pixels: Pixels, classes: list[str], fitted: Photos, near_copies: bool
) -> Dataset:
    """All of a listing as a test split, without the copies and products of `fitted` photos."""
    dataset = _read(listing, pixels, classes, near_copies)
    units = Kinship.of(dataset.photos.beside(fitted)).units
    known = dataset.labels >= 0
    repeated = known & np.isin(units[: len(listing)], units[len(listing) :])
    if repeated.any():
        log.warning(
            "Not scoring %d images of photos or products that the model was fitted on.",
            repeated.sum(),
        )
    if not (known & ~repeated).any():
        raise UserError(f"--data has no new image of the model's classes: {some(classes, 10)}.")
    assigned = np.where(known & ~repeated, TEST, UNUSED)
    return _counted_once(dataclasses.replace(dataset, splits=assigned))


def with_validation(dataset: Dataset, listing: Listing, seed: int) -> Dataset:
    """A set that was loaded for scoring, with all but its test split, or else half, set apart."""
    rows, assigned = dataset.rows(TEST), dataset.splits.copy()
    made = np.where(np.array(listing.splits)[rows] == "test", TEST, VALIDATION)
    if len(set(made)) == 1:
        made = splits.halves(dataset.units(TEST), seed)
    assigned[rows] = np.where(splits.leaked(made, dataset.units(TEST)), UNUSED, made)
    if not {VALIDATION, TEST} <= set(assigned):
        raise UserError("--data has too few new products to fit thresholds on and to test them.")
    return dataclasses.replace(dataset, splits=assigned)


def require_few_enough(classes: Sized) -> None:
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check that the "
            "labels are not products' own ids, or train a model for each part of the catalogue."
        )


def _require_two_classes(classes: Sequence[str] | set[str]) -> None:
    if len(classes) < 2:
        raise UserError(
            f"Training needs at least two classes, and found {some(classes) or 'none'} to train "
            "on. Point --data at the folder above the class folders, or add a class."
        )


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _read(listing: Listing, pixels: Pixels, classes: list[str], near_copies: bool) -> Dataset:
    """The data set before any row has a split."""
    found = problems.unreadable(listing.names, pixels.errors)
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(name, -1) for name in listing.labels], np.int32)
    strangers = [row for row in np.flatnonzero(labels < 0) if row not in pixels.errors]
    found += problems.of_no_known_class([(listing.names[r], listing.labels[r]) for r in strangers])
    labels[list(pixels.errors)] = -1

    # Rows that are left out must not join two products, as unreadable files would by being alike.
    products = np.where(labels >= 0, listing.products or "", "")
    photos = Photos(pixels.digests, pixels.sketches if near_copies else None, products)
    unused = np.full(len(listing), UNUSED)
    return Dataset(
        listing.names, classes, labels, unused, pixels, photos, Kinship.of(photos), found
    )


def _counted_once(dataset: Dataset) -> Dataset:
    """Drops the copies that would be scored twice. Training loses only exact repeats."""
    digests, (copies, units), names = dataset.photos.digests, dataset.kinship, dataset.names
    rows = np.flatnonzero(dataset.splits != UNUSED)
    kept = np.zeros(len(names), bool)
    kept[dataset.originals(rows)] = True
    scored_twice = np.sum(~kept & (dataset.splits > TRAIN))
    train = dataset.rows(TRAIN)
    repeats = firsts(digests[train]) * len(dataset.classes) + dataset.labels[train]
    kept[train] = firsts(repeats) == np.arange(len(train))
    if scored_twice:
        log.warning("Scoring each photo once, which leaves out %d copies.", scored_twice)

    # Each copy is reported against a photo that is kept, where there is one.
    order = np.lexsort([dataset.labels < 0, ~kept])
    relations = {
        "same pixels as": firsts(digests, order),
        "near copy of": firsts(copies, order),
        "same product as": np.where(kept, np.arange(len(names)), firsts(units, order)),
    }
    found: dict[int, Problem] = {}
    for relation, others in relations.items():
        for row in np.flatnonzero(
            (others != np.arange(len(names))) & (dataset.labels >= 0)
        ).tolist():
            if row not in found and kept[others[row]]:
                kind = "duplicate" if kept[row] else "duplicate, not scored"
                found[row] = Problem(names[row], kind, f"{relation} {names[others[row]]}")
    return dataclasses.replace(
        dataset,
        splits=np.where(kept, dataset.splits, UNUSED),
        problems=dataset.problems + [found[row] for row in sorted(found)],
    )
