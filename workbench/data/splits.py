"""Seeded, stratified splits that never put one photo on both sides."""

import numpy as np

TRAIN, VALIDATION, TEST = range(3)
UNUSED = -1


def first_copies(digests: np.ndarray) -> np.ndarray:
    """For each image, the index of the first image with the same pixels."""
    _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
    return first[inverse]


def _shuffled_classes(labels: np.ndarray, digests: np.ndarray, seed: int) -> list[np.ndarray]:
    """Each class's distinct photos, in an order that depends on pixels and not on file names."""
    distinct = np.unique(digests, return_index=True)[1]
    shuffled = np.random.default_rng(seed).permutation(distinct)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)


def complete(given: np.ndarray, labels: np.ndarray, digests: np.ndarray, seed: int) -> np.ndarray:
    """Takes the missing splits out of train, towards 8:1:1 in each class.

    A class keeps at least one training photo, so a tiny one may be absent from the other splits.
    """
    missing = [split for split in (TEST, VALIDATION) if split not in given]
    pool = np.flatnonzero(given == TRAIN)
    carved = np.full(len(pool), TRAIN)
    for rows in _shuffled_classes(labels[pool], digests[pool], seed):
        count = max(round(len(rows) / (8 + len(missing))), 1)
        for index, split in enumerate(missing):
            carved[rows[1:][index * count : (index + 1) * count]] = split
    splits = given.copy()
    splits[pool] = carved[first_copies(digests[pool])]
    return splits


def few_shot(labels: np.ndarray, digests: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Trains on `per_class` distinct photos of each class, and tests on the other photos."""
    splits = np.full(len(labels), TEST)
    for rows in _shuffled_classes(labels, digests, seed):
        splits[rows[:per_class]] = TRAIN
    trained = np.isin(digests, digests[splits == TRAIN])
    return np.where(trained & (splits == TEST), UNUSED, splits)


def leaked(splits: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Which images repeat a photo of an earlier split, and so would flatter the score."""
    first = first_copies(digests)
    earliest = np.full(len(splits), TEST)
    np.minimum.at(earliest, first, splits)
    return splits > earliest[first]


def stratified_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """At most `count` indices, in proportion to the classes but with every class first in line."""
    priority = np.empty(len(labels))
    for rows in _shuffled_classes(labels, np.arange(len(labels)), seed):
        priority[rows] = np.arange(len(rows)) / len(rows)
    return np.sort(np.argsort(priority, kind="stable")[:count])
