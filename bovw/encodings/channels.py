"""The default encoding: three channels of unit length, and the kernel of each."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bovw.encodings import kmeans
from bovw.encodings.fisher import Mixture
from bovw.features import dense
from cascade3wd_core import batching
from cascade3wd_core.data import prefetch

IMAGES_AT_ONCE = 16
SAMPLE = 32_768  # Descriptors that the mixture is fitted on.
DIMENSIONS = 32


@jax.jit
def _describe(images: jax.Array) -> tuple[dense.Descriptors, jax.Array]:
    """The local descriptors, and the two channels that need no vocabulary."""
    gradients = dense.gradients(images)
    whole = jnp.concatenate([dense.colours(images), dense.shape(gradients)], axis=1)
    return dense.local_gradients(gradients), whole


def compile_for(size: tuple[int, int], words: int) -> None:
    """Runs each program once on blanks, so that another thread can compile while photos decode."""
    descriptors, _ = _describe(np.zeros((IMAGES_AT_ONCE, *size, 3), np.uint8))
    means, key = np.ones((words, DIMENSIONS + 2), np.float32), jax.random.key(0)
    kmeans.assign(means, kmeans.fit(key, means, words))
    projection = np.ones((descriptors.shape[-1], DIMENSIONS), np.float32)
    Mixture(projection, means, means, means[:, 0]).encode(descriptors, dense.positions(size))


def fit(key: jax.Array, images: np.ndarray, words: int) -> Mixture:
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    positions, samples = dense.positions(images.shape[1:3]), []
    for batch, count in batching.padded_chunks(images, IMAGES_AT_ONCE):
        share = -(-SAMPLE * count // len(images))
        image, place = (generator.integers(n, size=share) for n in (count, len(positions)))
        samples.append((np.asarray(_describe(batch)[0])[image, place], positions[place]))
    descriptors, places = batching.concatenate(samples)
    return Mixture.fit(key, descriptors, places, words, DIMENSIONS)


def encode(mixture: Mixture, images: np.ndarray) -> Float[np.ndarray, "images length"]:
    """Each image's Fisher vector, colours and shape, end to end."""
    positions = dense.positions(images.shape[1:3])

    def work(chunk: tuple[np.ndarray, int]) -> np.ndarray:
        descriptors, whole = _describe(chunk[0])
        return np.concatenate([mixture.encode(descriptors, positions), whole], axis=1)[: chunk[1]]

    chunks = batching.padded_chunks(images, IMAGES_AT_ONCE)
    return np.concatenate([*prefetch.threaded(work, chunks, chunk=1)])


def kernels(
    mixture: Mixture, encoded: np.ndarray, others: np.ndarray
) -> Float[np.ndarray, "3 images others"]:
    """Each channel's kernel between two sets of encoded images."""
    pairs = zip(_split(mixture, encoded), _split(mixture, others), strict=True)
    gradient, colour, shape = (a @ b.T for a, b in pairs)
    return np.stack([np.exp(gradient - 1), colour, np.exp(2 * (shape - 1))])


def weighted(mixture: Mixture, encoded: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """So that a product of two images counts each channel by its weight."""
    parts = zip(_split(mixture, encoded), np.sqrt(weights).tolist(), strict=True)
    return np.hstack([part * weight for part, weight in parts])


def _split(mixture: Mixture, encoded: np.ndarray) -> list[np.ndarray]:
    return np.split(encoded, np.cumsum([2 * mixture.means.size, dense.COLOUR_LEVELS**3]), axis=1)
