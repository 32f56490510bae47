"""The default encoding: three channels of unit length, and the kernel that blends them."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bovw import batching, dense
from bovw.fisher import Mixture
from workbench.data import prefetch

IMAGES_AT_ONCE = 16
SAMPLE = 32_768  # Descriptors that a mixture is fitted on.
GRADIENT_DIMENSIONS = 32
COLOUR_WORDS = 8


@jax.jit
def _descriptors(images: jax.Array) -> list[tuple[dense.Descriptors, dense.Positions]]:
    return [dense.local_gradients(dense.gradients(images)), dense.local_colours(images)]


class Channels(NamedTuple):
    """Fisher vectors of gradients, Fisher vectors of colours, and global shape, end to end."""

    gradient: Mixture
    colour: Mixture

    @classmethod
    def fit(cls, key: jax.Array, images: np.ndarray, words: int) -> Self:
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        samples = []
        for batch, count in batching.padded_chunks(images, IMAGES_AT_ONCE):
            share, parts = -(-SAMPLE * count // len(images)), []
            for descriptors, positions in jax.device_get(_descriptors(batch)):
                image, place = (generator.integers(n, size=share) for n in (count, len(positions)))
                parts.append((descriptors[image, place], positions[place]))
            samples.append(parts)
        gradients, colours = batching.concatenate(samples)
        return cls(
            Mixture.fit(key, *gradients, words, GRADIENT_DIMENSIONS),
            Mixture.fit(key, *colours, COLOUR_WORDS, colours[0].shape[1]),
        )

    def encode(self, images: np.ndarray) -> Float[np.ndarray, "images length"]:
        def work(chunk: tuple[np.ndarray, int]) -> np.ndarray:
            return np.asarray(_encode(self, chunk[0]))[: chunk[1]]

        chunks = batching.padded_chunks(images, IMAGES_AT_ONCE)
        return np.concatenate([*prefetch.threaded(work, chunks, chunk=1)])

    def kernels(
        self, encoded: np.ndarray, others: np.ndarray
    ) -> Float[np.ndarray, "3 images others"]:
        """Each channel's kernel between two sets of encoded images: Gaussian, or linear for colour."""
        ends = np.cumsum([2 * mixture.means.size for mixture in self])
        pairs = zip(np.split(encoded, ends, axis=1), np.split(others, ends, axis=1), strict=True)
        gradient, colour, shape = (a @ b.T for a, b in pairs)
        return np.stack([np.exp(gradient - 1), colour, np.exp(2 * (shape - 1))])


@jax.jit
def _encode(channels: Channels, images: jax.Array) -> jax.Array:
    gradients = dense.gradients(images)
    parts = [
        channels.gradient.encode(*dense.local_gradients(gradients)),
        channels.colour.encode(*dense.local_colours(images)),
        dense.shape(gradients),
    ]
    return jnp.concatenate(parts, axis=1)
