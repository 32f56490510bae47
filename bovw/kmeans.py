"""k-means (Section 3.3), a chunk at a time, so that memory does not grow with the descriptors."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from bovw import batching
from workbench.errors import UserError

CHUNK = 2048
SEEDING_SAMPLE = 8192
SEEDING_CANDIDATES = 4
MAX_ITERATIONS = 50
TOLERANCE = 5e-4  # Stop once an iteration removes less than this share of the inertia.

Points = Float[np.ndarray, "points length"]
Centres = Float[np.ndarray, "words length"]


def fit(key: Key[Array, ""], points: Points, words: int, tolerance: float = TOLERANCE) -> Centres:
    return refine(points, seed(key, points, words), tolerance)


def seed(key: Key[Array, ""], points: Points, words: int) -> Centres:
    """Greedy k-means++ on a sample. The first k centres are a seeding for k words."""
    if len(points) < words:
        raise UserError(
            f"The training images give {len(points):,} descriptors, fewer than the {words:,} words "
            "asked for. Use fewer words, or more or larger images with some detail."
        )
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    size = max(SEEDING_SAMPLE, 8 * words)
    sample = np.sort(np.resize(generator.choice(len(points), min(size, len(points)), False), size))
    return np.asarray(_seed(key, np.asarray(points[sample], np.float32), words))


@functools.partial(jax.jit, static_argnames="words")
def _seed(key: Array, points: Array, words: int) -> Array:
    norms = jnp.sum(points**2, axis=1)

    def add_centre(nearest: Array, draws: Array) -> tuple[Array, Array]:
        cumulative = jnp.cumsum(nearest)
        picks = jnp.sum(cumulative < draws[:, None] * cumulative[-1], axis=1)
        distances = norms[picks, None] + norms - 2 * points[picks] @ points.T
        options = jnp.minimum(nearest, distances.clip(0))
        best = options.sum(axis=1).argmin()
        return options[best], picks[best]

    far = jnp.full(len(points), 4 * norms.max() + 1)
    _, picks = jax.lax.scan(add_centre, far, jax.random.uniform(key, (words, SEEDING_CANDIDATES)))
    return points[picks]


def refine(points: Points, centres: Centres, tolerance: float = TOLERANCE) -> Centres:
    """Lloyd's iterations. An empty cluster moves to a point that is far from its own centre."""
    previous = np.inf
    chunks = functools.partial(batching.padded_chunks, points, CHUNK)
    for _ in range(MAX_ITERATIONS):
        totals = np.zeros((len(centres), points.shape[1] + 1), np.float32)
        placed, parts = jnp.asarray(centres), []
        for chunk, count in chunks():
            totals, distances = _accumulate(totals, placed, chunk, count)
            parts.append(distances)
        distances = np.concatenate(parts)[: len(points)]
        sums, counts = np.split(np.asarray(totals), [-1], axis=1)
        centres = sums / counts.clip(1)
        if len(empty := np.flatnonzero(counts == 0)):
            centres[empty] = points[np.argpartition(-distances, len(empty) - 1)[: len(empty)]]
        inertia = distances.sum(dtype=np.float64)
        if inertia >= previous * (1 - tolerance):
            break
        previous = inertia
    return centres


def assign(points: Points, centres: Centres) -> Int[np.ndarray, " points"]:
    """Each point's nearest word."""
    placed = jnp.asarray(centres)
    return batching.map_rows(lambda chunk: _nearest(chunk, placed)[0], points, CHUNK)


@jax.jit
def _nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """The index of each point's nearest centre, and the squared distance to it."""
    scores = jnp.sum(centres**2, axis=1) - 2 * jnp.matmul(points, centres.T, precision="highest")
    least = scores.min(axis=1)
    # Two plain minima are several times faster than `argmin` on a CPU.
    indices = jnp.arange(len(centres), dtype=jnp.float32)
    nearest = jnp.where(scores <= least[:, None], indices, len(centres) - 1).min(axis=1)
    return nearest.astype(jnp.int32), (least + jnp.sum(points**2, axis=1)).clip(0)


@jax.jit
def _accumulate(totals: Array, centres: Array, points: Array, count: int) -> tuple[Array, Array]:
    """Adds the first `count` points, each with a 1 to count it, to their clusters' totals."""
    nearest, distances = _nearest(points, centres)
    real = jnp.arange(len(points))[:, None] < count
    return totals.at[nearest].add(jnp.concatenate([points, real], axis=1)), distances
