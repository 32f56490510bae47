"""k-means on the paper's descriptors, against scikit-learn and FAISS."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.common import SOURCES
from benchmarks.speed.timing import Setup, by_time
from bovw.encodings import histograms, kmeans
from bovw.features import regions
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Row

POINTS, WORDS = 200_000, 1000


def descriptors(setup: Setup) -> np.ndarray:
    """SURF with CVAH, of amazon10 and its mirror images."""
    listing = list_source(setup.data / SOURCES["amazon10"])
    images = load_pixels(listing, [(100, 100)], Cache(setup.scratch)).arrays[0][:]
    both_ways = np.concatenate([images, images[:, :, ::-1]])
    return histograms.join(regions.extract(both_ways), "cvah", 0.5)[:POINTS]


def thousand_words(setup: Setup) -> Iterator[Row]:
    """Ours stops by itself. A peer is stopped as soon as it is within 1% of the lowest inertia."""
    points, start = descriptors(setup), time.perf_counter()
    centres = kmeans.fit(jax.random.key(0), points, WORDS)
    ours = time.perf_counter() - start
    inertia = np.sum((points - centres[kmeans.assign(points, centres)]) ** 2, dtype=float)

    np.save(setup.scratch / "points.npy", points)
    _, courses = setup.peer("clustering.py", setup.scratch / "points.npy", WORDS)
    lowest = min(inertia, *(course[-1][1] for course in courses.values()))
    for name, course in courses.items():
        peer, theirs = next((step for step in course if step[1] <= 1.01 * lowest), course[-1])
        note = (
            f"inertia {inertia / lowest - 1:.2%} over the lowest, against {theirs / lowest - 1:.2%}"
        )
        yield by_time(f"k-means, against {name}", ours, peer, note)
