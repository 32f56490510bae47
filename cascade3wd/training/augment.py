"""Augmentation of one uint8 image from an explicit key."""

import jax
import jax.numpy as jnp
from jax import Array


def augment(key: Array, image: Array, *, flip: bool, shift: float, erase: float) -> Array:
    flip_key, shift_key, erase_key = jax.random.split(key, 3)
    if flip:
        image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
    if shift:
        image = _shift(shift_key, image, shift)
    if erase:
        image = _erase(erase_key, image, erase)
    return image


def _shift(key: Array, image: Array, share: float) -> Array:
    """Moves the image, repeating its edge so that a plain background stays plain."""
    rows, columns = (round(share * side) for side in image.shape[:2])
    padded = jnp.pad(image, ((rows, rows), (columns, columns), (0, 0)), mode="edge")
    top, left = jax.random.randint(key, (2,), 0, jnp.array([2 * rows + 1, 2 * columns + 1]))
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def _erase(key: Array, image: Array, chance: float) -> Array:
    """Fills a rectangle of a fifth to three fifths of each side with one grey."""
    toss, grey, y, x, height, width = jax.random.uniform(key, (6,))
    rows, columns = (
        jnp.abs(jnp.linspace(0, 1, side) - centre) < 0.1 + 0.2 * extent
        for side, centre, extent in zip(image.shape[:2], (y, x), (height, width), strict=True)
    )
    covered = (toss < chance) & rows[:, None, None] & columns[None, :, None]
    return jnp.where(covered, (255 * grey).astype(image.dtype), image)
