"""Seeded inputs that the tests share with the scripts that record their references."""

import zlib

import numpy as np

REFERENCE_SIZES = [(112, 84), (99, 131)]


def noisy_photos(height, width, count=2):
    """Coloured blocks under noise."""
    generator = np.random.RandomState(0)  # Its stream is fixed for good, unlike default_rng's.
    blocks = generator.uniform(0, 200, (count, height // 16 + 1, width // 16 + 1, 3))
    images = blocks.repeat(16, 1).repeat(16, 2)[:, :height, :width]
    return (images + generator.uniform(0, 55, images.shape)).astype(np.uint8)


def seeded_tensors(layout):
    """A state dict that keeps activations at a sensible scale."""
    tensors = {}
    for name, shape in layout.items():
        generator = np.random.RandomState(zlib.crc32(name.encode()))
        if len(shape) > 1:
            values = generator.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        elif name.endswith(("bias", "running_mean")):
            values = generator.normal(0, 0.1, shape)
        else:
            values = generator.uniform(0.7, 1.3, shape)
        tensors[name] = np.asarray(values, np.float32)
    return tensors
