"""From a network's logits to what its stage says: probabilities, and how firmly they are held."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cascade3wd_core import strangers

# Each head's grouping of the classes. A head's softmax runs within each group, so one head of full
# width serves as every group's head, and all experts share one compiled step.
Scopes = Int[Array | np.ndarray, "heads classes"]

PARTS = 6  # Each member of the committee sees three of these parts of the embedding.
NEIGHBOURS = 10  # A kernel head's committee.
NAME_SHARPNESS = 10.0  # From scores by name to about SigLIP's own logits.
KNEE = 0.1  # Below about this score, a class's odds fall exponentially.


class Readout(NamedTuple):
    """All that a network says of each image. The last two are kept only where asked for."""

    probabilities: Any  # [images, heads, classes]
    dissent: Any
    familiarity: Any = None  # Only from a network with a kernel head.
    logits: Any = None
    embeddings: Any = None


def softmax_within(logits: Float[Array, "images heads classes"], scopes: Scopes) -> Array:
    """Probabilities that sum to 1 within each of each head's groups."""

    def head(logits: Array, groups: Array) -> Array:
        odds = jnp.exp(logits - jax.ops.segment_max(logits, groups, len(groups))[groups])
        return odds / jax.ops.segment_sum(odds, groups, len(groups))[groups]

    return jnp.stack([head(logits[:, at].T, groups).T for at, groups in enumerate(scopes)], axis=1)


def dissent(
    logits: Float[Array, "images classes"],
    embeddings: Float[Array, "images width"],
    kernel: Float[Array, "width classes"],
) -> Float[Array, " images"]:
    """The share of a committee that votes against the head's top class.

    Each member is the head itself on half of the embedding, so the committee costs no network.
    """
    part_of = jax.nn.one_hot(np.arange(len(kernel)) * PARTS // len(kernel), PARTS)
    halves = [np.isin(range(PARTS), half) for half in itertools.combinations(range(PARTS), 3)]
    with jax.default_matmul_precision("highest"):
        parts = (embeddings[:, None] * part_of.T) @ kernel
        # Doubling one half and dropping the other adds the first to the logits, less the second.
        votes = logits[:, None] + np.float32(2.0 * np.array(halves) - 1) @ parts
    return _share_against(votes.argmax(axis=-1), logits.argmax(axis=-1))


def _share_against(votes: Int[Array, "images members"], top: Int[Array, " images"]) -> Array:
    return (votes != top[:, None]).astype(jnp.float32).mean(axis=1)


def directions(embeddings: Any, centre: Any) -> Any:
    """Unit vectors from the centre to the embeddings, in NumPy or in JAX."""
    offsets = embeddings - centre
    return offsets / ((offsets**2).sum(axis=-1, keepdims=True) + 1e-12) ** 0.5


def guess(embeddings: Any, names: Any) -> Any:
    """Each class's score by its name alone."""
    return 0 if names is None else directions(embeddings, 0) @ names.T


@jax.jit
def evidence(scores: Float[Array, "images classes"]) -> Array:
    """Logits up to a factor, from scores that are roughly probabilities but may be negative."""
    return jnp.log(jax.nn.softplus(jnp.maximum(scores / KNEE, -30)))


class KernelHead(NamedTuple):
    """Ridge regression on the likeness of an embedding to those of some training photos."""

    centre: Float[np.ndarray, " width"]
    reach: Any  # The distance from there to the furthest of those photos.
    anchors: Float[np.ndarray, "anchors width"]  # Those photos' directions.
    labels: Int[np.ndarray, " anchors"]
    coefficients: Float[np.ndarray, "anchors classes"]
    sharpness: Any
    names: Any = None  # See `naming.embed`. The regression then learns only what they get wrong.
    photos: Any = None  # With names: how many training photos each class has.

    def __call__(self, embeddings: Float[Array, "images width"], scopes: Scopes) -> Readout:
        if not len(self.labels):
            logits = jnp.repeat(
                NAME_SHARPNESS * self.compare(embeddings)[0][:, None], len(scopes), 1
            )
            return Readout(
                softmax_within(logits, scopes), logits[:, 0, 0] * 0, None, logits, embeddings
            )
        readout = self.read(*self.compare(embeddings), scopes)
        # Directions alone would miss a photo that lies far beyond a class.
        beyond = jnp.linalg.norm(embeddings - self.centre, axis=-1) / self.reach
        familiarity = readout.familiarity / jnp.maximum(beyond, 1) ** 2
        return readout._replace(familiarity=familiarity, embeddings=embeddings)

    def compare(self, embeddings: Float[Array, "images width"]) -> tuple[Array, Array]:
        """Each image's score for each class, and its cosine with each anchor."""
        # The coefficients are large and cancel, which a GPU's usual precision does not survive.
        with jax.default_matmul_precision("highest"):
            cosines = jnp.inner(directions(embeddings, self.centre), self.anchors)
            return jnp.exp(cosines - 1) @ self.coefficients + guess(embeddings, self.names), cosines

    @jax.jit
    def read(self, scores: Array, cosines: Array, scopes: Scopes) -> Readout:
        """Its dissent is the share of the nearest anchors that are not of the top class."""
        logits = jnp.repeat(self.sharpness * evidence(scores)[:, None], len(scopes), axis=1)
        nearest = jax.lax.top_k(cosines, min(NEIGHBOURS, len(self.labels)))[1]
        top = scores.argmax(axis=1)
        against = _share_against(self.labels[nearest], top)
        familiarity = strangers.familiarity(scores, cosines)
        if self.photos is not None:
            # No photo has shown that a class known by its name alone is recognised rightly.
            familiarity = jnp.where(self.photos[top] > 0, familiarity, 0)
        return Readout(softmax_within(logits, scopes), against, familiarity, logits)
