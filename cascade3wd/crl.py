"""The correcting reliability level, which supervises the gate (Section 2.4)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

Labels = Int[Array | np.ndarray, " images"]
Counts = Int[Array, " classes"]


@functools.partial(jax.jit, static_argnames="classes")
def count_flips(
    before: Labels, after: Labels, labels: Labels, classes: int
) -> tuple[Counts, Counts]:
    """Repairs (the paper's FT) and breaks (TF), counted under the base's prediction."""
    was_right, is_right = before == labels, after == labels
    zeros = jnp.zeros(classes, jnp.int32)
    return zeros.at[before].add(is_right & ~was_right), zeros.at[before].add(was_right & ~is_right)


@jax.jit
def correcting_reliability(repairs: Counts, breaks: Counts) -> Float[Array, " classes"]:
    """How far repairs outnumber breaks, as a share of both; 0 where they do not (Eq. 4).

    >>> correcting_reliability(jnp.array([135, 30, 0]), jnp.array([478, 10, 0]))
    Array([0. , 0.5, 0. ], dtype=float32)
    """
    flips = repairs + breaks
    return jnp.where(repairs > breaks, (repairs - breaks) / flips.clip(1), 0)


@jax.jit
def draw(key: Key[Array, ""], chance: Float[Array, "*images"]) -> Bool[Array, "*images"]:
    """Whether to follow the gate, with the given chance for each image (Eq. 5)."""
    return jax.random.bernoulli(key, chance)


@jax.jit
def draw_by_content(
    key: Key[Array, ""], chance: Float[Array, " images"], checksums: Int[Array, " images"]
) -> Bool[Array, " images"]:
    """`draw` with each image's checksum folded into the key, so order and batch do not matter."""
    return jax.vmap(lambda p, checksum: draw(jax.random.fold_in(key, checksum), p))(
        chance, checksums
    )
