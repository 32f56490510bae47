"""Dense, upright descriptions of an image: local gradients, local colour and global shape.

Shop photos are upright and centred, so a fixed grid beats keypoints, and position is a feature.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bovw import filters

ORIENTATIONS = 8
CELLS = (3, 5, 8)  # Sides of a descriptor's cells, in pixels.
COLOUR_CELL = 6
SHAPE_GRID = 10
FAINT = 0.03  # The summed gradient below which a block is mostly noise.

Images = UInt8[Array, "images height width 3"]
Gradients = Float[Array, "images orientations height width"]
Descriptors = Float[Array, "images descriptors length"]
Positions = Float[np.ndarray, "descriptors 2"]


def gradients(images: Images) -> Gradients:
    """The gradient's strength in each direction, from 0 to about 1."""
    padded = jnp.pad(jnp.sqrt(filters.grey(images) / 255), ((0, 0), (1, 1), (1, 1)), mode="edge")[
        :, None
    ]
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    angles = np.float32(np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS)[:, None, None]
    # Each gradient is shared between the two directions beside it, without any arc tangent.
    floor = float(np.cos(2 * np.pi / ORIENTATIONS))
    along = np.cos(angles) * dx + np.sin(angles) * dy
    return jnp.maximum(along - floor * jnp.sqrt(dx**2 + dy**2), 0) / (1 - floor)


def _cells(maps: Array, rows: int, columns: int) -> Float[Array, "images rows columns channels"]:
    """Soft averages over a grid that is symmetric about the centre."""
    down, across = (
        filters.triangles(side, (np.arange(count) + 0.5) * side / count - 0.5, max(side / count, 1))
        for side, count in zip(maps.shape[2:], (rows, columns), strict=True)
    )
    return filters.apply(down, across, maps).transpose(0, 2, 3, 1)


def _windows(maps: Array, cell: int, side: int) -> tuple[Descriptors, Positions]:
    """Every block of `side`×`side` cells, and its centre from -1 to 1."""
    rows, columns = (max(round(length / cell), side) for length in maps.shape[2:])
    cells = _cells(maps, rows, columns)
    down, across = rows - side + 1, columns - side + 1
    blocks = [cells[:, i : i + down, j : j + across] for i in range(side) for j in range(side)]
    centres = (np.mgrid[:down, :across].reshape(2, -1).T + side / 2) / (rows, columns)
    return jnp.concatenate(blocks, axis=-1).reshape(len(maps), down * across, -1), 2 * centres - 1


def _rooted(histograms: Array) -> Array:
    """Root normalisation, which leaves histograms of faint blocks short of unit length."""
    return jnp.sqrt(histograms / (histograms.sum(axis=-1, keepdims=True) + FAINT))


def local_gradients(gradients: Gradients) -> tuple[Descriptors, Positions]:
    """4×4 cells of 8 directions, as in SIFT, at several sizes."""
    descriptors, positions = zip(*(_windows(gradients, cell, 4) for cell in CELLS), strict=True)
    return _rooted(jnp.concatenate(descriptors, axis=1)), np.concatenate(positions)


def local_colours(images: Images) -> tuple[Descriptors, Positions]:
    """2×2 cells of mean lightness and two opponent colours."""
    red, green, blue = (images[..., channel] / 255 for channel in range(3))
    opponents = [(red + green + blue) / 3, 2 * (red - green), red + green - 2 * blue]
    return _windows(jnp.stack(opponents, axis=1), COLOUR_CELL, 2)


def shape(gradients: Gradients) -> Float[Array, "images length"]:
    """Undirected gradients over the whole image, normalised in blocks as in HOG, at unit length."""
    undirected = gradients[:, : ORIENTATIONS // 2] + gradients[:, ORIENTATIONS // 2 :]
    blocks, _ = _windows(
        jnp.concatenate([gradients, undirected], 1),
        max(max(gradients.shape[2:]) // SHAPE_GRID, 1),
        2,
    )
    return unit(_rooted(blocks).reshape(len(blocks), -1))


def unit(vectors: Array) -> Array:
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)
