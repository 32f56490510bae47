"""The paper's encoding: a vocabulary by k-means, hard assignment, and pooling."""

from typing import NamedTuple

import jax
import numpy as np

from bovw import svm
from bovw.encodings import kmeans, pooling
from bovw.features.keypoints import Keypoints
from bovw.features.regions import Regions
from cascade3wd_core import batching

TRIAL_WORDS = 200  # The vocabulary that weights are compared with.


def join(regions: Regions, extra: str | None = None, weight: float = 0) -> np.ndarray:
    """The main descriptor, followed by the weighted square root of an extra histogram.

    The root gives the histogram unit length, like SURF, so that a weight of 1 is an even split.
    """
    main = regions.descriptors["sift" if "sift" in regions.descriptors else "surf"]
    if extra is None:
        return main
    return np.concatenate([main, np.float32(weight) * np.sqrt(regions.descriptors[extra])], axis=1)


def histograms(regions: Regions, words: np.ndarray, vocabulary: int, pattern: str) -> np.ndarray:
    """Pools each keypoint's word. The list is padded to a power of two, to compile few shapes."""
    count, size = len(words), max(1 << len(words).bit_length(), 1024)
    (words, keypoints), _ = next(batching.padded_chunks((words, regions.keypoints), size))
    keypoints = keypoints._replace(
        image=np.where(np.arange(size) < count, keypoints.image, regions.shape[0])
    )
    return np.asarray(pooling.pool(words, keypoints, regions.shape, vocabulary, pattern))


def subset(regions: Regions, rows: np.ndarray) -> Regions:
    """The regions of some images, given as ascending indices."""
    kept = np.isin(regions.keypoints.image, rows)
    keypoints = Keypoints(*(column[kept] for column in regions.keypoints))
    return Regions(
        keypoints._replace(image=np.searchsorted(rows, keypoints.image).astype(np.int32)),
        {name: values[kept] for name, values in regions.descriptors.items()},
        (len(rows), *regions.shape[1:]),
    )


def choose_weight(
    key: jax.Array,
    regions: Regions,
    extra: str,
    weights: tuple[float, ...],
    labels: np.ndarray,
    words: int,
) -> float:
    """The extra descriptor's weight that cross-validates best on these training images."""

    def held_out_error(weight: float) -> float:
        points, size = join(regions, extra, weight), min(words, TRIAL_WORDS)
        pooled = histograms(
            regions, kmeans.assign(points, kmeans.fit(key, points, size)), size, "dcrp"
        )
        return svm.fit(svm.intersection(pooled, pooled), labels, labels.max() + 1).held_out_error

    return min(weights, key=held_out_error) if len(weights) > 1 else weights[0]


class Vocabulary(NamedTuple):
    centres: np.ndarray
    colour_weight: np.ndarray

    @classmethod
    def fit(
        cls,
        key: jax.Array,
        regions: Regions,
        labels: np.ndarray,
        words: int,
        colour_weights: tuple[float, ...],
    ) -> Vocabulary:
        weight = choose_weight(key, regions, "cvah", colour_weights, labels, words)
        return cls(kmeans.fit(key, join(regions, "cvah", weight), words), np.array(weight))

    def encode(self, regions: Regions, pattern: str) -> np.ndarray:
        words = kmeans.assign(join(regions, "cvah", float(self.colour_weight)), self.centres)
        return histograms(regions, words, len(self.centres), pattern)
