"""A labelled data set, decoded and split, with a record of what was left out and why."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench import files
from workbench.cache import Cache
from workbench.data import splits
from workbench.data.decode import Size
from workbench.data.listing import SPLITS, Listing
from workbench.data.pixels import Pixels, load_pixels
from workbench.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from workbench.errors import UserError, some
from workbench.progress import log

MAX_UNREADABLE = 0.05


class Problem(NamedTuple):
    path: str
    kind: str
    detail: str


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One row for each listed image. Those that cannot be used have the split UNUSED."""

    names: list[str]
    classes: list[str]
    labels: np.ndarray
    splits: np.ndarray
    pixels: Pixels
    problems: list[Problem]

    def rows(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def fingerprint(self, *parts: int) -> str:
        """A digest of the photos and labels of some splits."""
        rows = np.isin(self.splits, parts)
        columns = (self.pixels.digests, self.labels, self.splits)
        return files.fingerprint(self.classes, *(column[rows] for column in columns))


def load_for_training(
    listing: Listing, sizes: Sequence[Size], cache: Cache, seed: int, per_class: int = 0
) -> Dataset:
    """Keeps the source's splits and makes the missing ones.

    With `per_class`, it trains on that many photos of each class instead and tests on the rest.
    """
    _require_two_classes(set(listing.labels) - {""})
    pixels, usable, problems = _read(listing, sizes, cache)
    given = np.array([SPLITS.index(name) if name else TRAIN for name in listing.splits])
    if per_class:
        given[:] = TRAIN
    trainable = np.flatnonzero(usable & (given == TRAIN))
    classes = sorted({listing.labels[row] for row in trainable}, key=_natural_order)
    _require_two_classes(classes)
    labels = _number(listing, classes, usable, problems)

    rows = np.flatnonzero(labels >= 0)
    digests = pixels.digests[rows]
    assigned = np.full(len(listing), UNUSED)
    if per_class:
        assigned[rows] = splits.few_shot(labels[rows], digests, per_class, seed)
    else:
        made = splits.complete(given[rows], labels[rows], digests, seed)
        assigned[rows] = np.where(splits.leaked(made, digests), UNUSED, made)
    problems += _duplicates(listing, rows, digests, assigned)

    for split in (TEST,) if per_class else (TEST, VALIDATION):
        if split not in assigned:
            raise UserError(
                f"No image is left for the {SPLITS[split]} split, once copies of training photos "
                f"are set aside. Give some class at least {max(per_class + 1, 3)} distinct photos."
            )
    return Dataset(listing.names, classes, labels, assigned, pixels, problems)


def load_for_scoring(
    listing: Listing, sizes: Sequence[Size], cache: Cache, classes: list[str], seen: np.ndarray
) -> Dataset:
    """The source's test split, or else all of it, without the photos whose digests were `seen`."""
    if "test" in listing.splits:
        listing = listing.take([r for r, split in enumerate(listing.splits) if split == "test"])
    pixels, usable, problems = _read(listing, sizes, cache)
    labels = _number(listing, classes, usable, problems)
    repeated = np.isin(pixels.digests, seen) & (labels >= 0)
    if repeated.any():
        log.warning("Not scoring %d images that the model was fitted on.", repeated.sum())
    assigned = np.where((labels >= 0) & ~repeated, TEST, UNUSED)
    if TEST not in assigned:
        raise UserError(f"--data has no new image of the model's classes: {some(classes, 10)}.")
    return Dataset(listing.names, classes, labels, assigned, pixels, problems)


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


def _read(
    listing: Listing, sizes: Sequence[Size], cache: Cache
) -> tuple[Pixels, np.ndarray, list[Problem]]:
    pixels = load_pixels(listing, sizes, cache)
    problems = [Problem(listing.names[r], "unreadable", why) for r, why in pixels.errors.items()]
    listed = some((f"{path}: {why}" for path, _, why in problems), 10, "\n  ")
    if len(problems) > MAX_UNREADABLE * len(listing):
        raise UserError(
            f"{len(problems):,} of {len(listing):,} images cannot be read, which is above "
            f"{MAX_UNREADABLE:.0%}:\n  {listed}\nMend or remove them. A manifest's paths are "
            "relative to its folder."
        )
    if problems:
        log.warning("Skipping %d unreadable files:\n  %s", len(problems), listed)
    usable = np.ones(len(listing), bool)
    usable[list(pixels.errors)] = False
    return pixels, usable, problems


def _number(
    listing: Listing, classes: list[str], usable: np.ndarray, problems: list[Problem]
) -> np.ndarray:
    """Each image's class number, or -1. Images of no known class are added to `problems`."""
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(name, -1) for name in listing.labels], np.int32)
    strangers = {
        row: listing.labels[row] or "(no class)" for row in np.flatnonzero(usable & (labels < 0))
    }
    problems += [Problem(listing.names[r], "unknown class", name) for r, name in strangers.items()]
    if strangers:
        names = some(sorted(set(strangers.values())), 20)
        log.warning("Leaving out %d images of classes not trained on: %s.", len(strangers), names)
    return np.where(usable, labels, -1).astype(np.int32)


def _duplicates(
    listing: Listing, rows: np.ndarray, digests: np.ndarray, assigned: np.ndarray
) -> list[Problem]:
    # Copies that are left out come last, so that each is reported against one that is kept.
    order = np.argsort(assigned[rows] == UNUSED, kind="stable")
    rows, originals = rows[order], rows[order][splits.first_copies(digests[order])]
    problems = [
        Problem(
            listing.names[row],
            "duplicate, not scored" if assigned[row] == UNUSED else "duplicate",
            f"same pixels as {listing.names[original]}",
        )
        for row, original in zip(rows[rows != originals], originals[rows != originals], strict=True)
    ]
    if left_out := [problem.path for problem in problems if problem.kind != "duplicate"]:
        log.warning(
            "Not scoring %d copies of photos from another split: %s.", len(left_out), some(left_out)
        )
    return problems
