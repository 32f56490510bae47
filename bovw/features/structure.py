"""Whether an image shows anything. Bags of words take a blank one for a product's background."""

import numpy as np
from jaxtyping import Float, UInt8

CELLS = 8
ENOUGH = 0.2  # Below nearly all shop photos, and three times what noise has.


def structure(images: UInt8[np.ndarray, "images height width 3"]) -> Float[np.ndarray, " images"]:
    """From 0 for a blank or noise to 1, by the share of the variance that a coarse grid keeps."""
    count, (rows, columns) = len(images), (side // CELLS for side in images.shape[1:3])
    grey = images[:, : CELLS * rows, : CELLS * columns, 1].astype(np.float32)
    coarse = grey.reshape(count, CELLS, rows, CELLS, columns).mean(axis=(2, 4))
    return np.minimum(coarse.var(axis=(1, 2)) / (grey.var(axis=(1, 2)) + 1) / ENOUGH, 1)
