"""Groups of classes that a model confuses (Section 2.2)."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int


def confusion(
    probabilities: Float[np.ndarray, "images classes"],
    labels: Int[np.ndarray, " images"],
    *,
    soft: bool = False,
) -> Float[np.ndarray, "classes classes"]:
    """Entry (i, j) counts the images of class i that were called j.

    With `soft` it sums their probabilities of j instead, which a few images are enough to fill.
    """
    sums = np.zeros((probabilities.shape[1],) * 2)
    if soft:
        np.add.at(sums, labels, probabilities)
    else:
        np.add.at(sums, (labels, probabilities.argmax(axis=1)), 1)
    return sums


def similarity(
    confusion: Float[np.ndarray, "classes classes"],
) -> Float[np.ndarray, "classes classes"]:
    """The product of the two rates at which a pair of classes is confused (Eq. 1)."""
    totals = confusion.sum(axis=1, keepdims=True)
    rates = confusion / np.where(totals > 0, totals, 1)
    return rates * rates.T


def group_classes(
    similarity: Float[np.ndarray, "classes classes"], count: int | None = None
) -> Int[np.ndarray, " classes"]:
    """Each class's group, numbered by first member (Algorithm 1).

    The two most similar groups merge until `count` remain or no similarity is left. Without a
    count, the merging is cut where modularity is highest, which is never at one big group.

    >>> group_classes(np.array([[1, 0, 0.2], [0, 1, 0], [0.2, 0, 1]]), count=2)
    array([0, 1, 0], dtype=int32)
    """
    classes = len(similarity)
    merges = [*itertools.islice(_merges(similarity), max(classes - (count or 1), 0))]
    if count is None:
        merges = merges[: np.argmax(np.cumsum([0, *_modularity_gains(similarity, merges)]))]
    groups = np.arange(classes)
    for kept, merged in merges:
        groups[groups == merged] = kept
    return np.unique(groups, return_inverse=True)[1].astype(np.int32)


def has_expert(groups: Int[np.ndarray, " classes"]) -> np.ndarray:
    """Whether each class shares its group. A class on its own needs no expert."""
    return np.bincount(groups)[groups] > 1


def _merges(similarity: np.ndarray) -> Iterator[tuple[int, int]]:
    """The pairs of groups that merge, by average linkage. Ties break by index.

    An average never exceeds its parts, so a row's old maximum bounds its new one, and only the row
    with the highest bound need be read again (Müllner 2011).
    """
    linkage, sizes = similarity.astype(float), np.ones(len(similarity))
    np.fill_diagonal(linkage, -np.inf)
    bounds = linkage.max(axis=1)
    while bounds[kept := int(bounds.argmax())] > 0:
        merged = int(linkage[kept].argmax())
        if linkage[kept, merged] < bounds[kept]:
            bounds[kept] = linkage[kept, merged]
            continue
        kept, merged = pair = sorted([kept, merged])
        linkage[kept] = linkage[:, kept] = np.average(linkage[pair], 0, sizes[pair])
        linkage[merged] = linkage[:, merged] = bounds[merged] = -np.inf
        sizes[kept] += sizes[merged]
        yield kept, merged


def _modularity_gains(similarity: np.ndarray, merges: list[tuple[int, int]]) -> Iterator[float]:
    """Modularity is the share of links inside groups, less what chance would put there."""
    # The square root undoes Eq. 1's product, which would let one pair outweigh all others.
    links = np.sqrt(similarity)
    np.fill_diagonal(links, 0)
    links /= links.sum() or 1
    degrees, members = links.sum(axis=1), [[each] for each in range(len(links))]
    for kept, merged in merges:
        between = links[np.ix_(members[kept], members[merged])].sum()
        yield 2 * (between - degrees[kept] * degrees[merged])
        degrees[kept] += degrees[merged]
        members[kept] += members[merged]
