"""Keypoints of a batch of images, as one flat list."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class Keypoints(NamedTuple):
    image: Any
    level: Any  # An index into the detector's scales.
    y: Any  # In pixels, with 0 at the centre of the first.
    x: Any

    @classmethod
    def of_masks(cls, masks: list[np.ndarray], strides: tuple[int, ...]) -> Keypoints:
        """From one mask [images, rows, columns] a level, whose cells are `stride` pixels wide."""
        parts = []
        for level, (mask, stride) in enumerate(zip(masks, strides, strict=True)):
            image, row, column = np.unravel_index(np.flatnonzero(mask), mask.shape)
            y, x = (np.float32(stride * (cell + 0.5) - 0.5) for cell in (row, column))
            parts.append((np.int32(image), np.full(len(image), level, np.int32), y, x))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def neighbourhood_maximum(maps: Float[Array, "*batch rows columns"]) -> Array:
    """The maximum over each 3×3 neighbourhood."""
    for axis in (-1, -2):
        widths = [(0, 0)] * maps.ndim
        widths[axis] = (1, 1)
        padded, side = jnp.pad(maps, widths, constant_values=-jnp.inf), maps.shape[axis]
        shifts = (jax.lax.slice_in_dim(padded, i, i + side, axis=axis) for i in range(3))
        maps = functools.reduce(jnp.maximum, shifts)
    return maps


def look_up(maps: Array, *indices: Array) -> Array:
    """`maps[indices]` with each index clamped, which repeats the edge, as one flat gather."""
    flat: Any = 0
    for index, side in zip(indices, maps.shape, strict=True):
        flat = flat * side + jnp.clip(index, 0, side - 1).astype(jnp.int32)
    return maps.ravel().at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)
