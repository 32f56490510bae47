"""Batch size and length of training, where the config leaves them to the data."""

import math

import jax
from ml_collections import ConfigDict

from cascade3wd_core.errors import UserError


def batch_size(settings: ConfigDict, images: int) -> int:
    """The global batch. It never depends on the devices, so a run can move between machines."""
    size = settings.batch_size or min(max(2 ** round(math.log2(math.sqrt(images) / 2)), 16), 256)
    if size % jax.device_count():
        raise UserError(
            f"A batch of {size} does not divide over {jax.device_count()} devices. Set "
            "each stage's train.batch_size, such as --config.base.train.batch_size, to a multiple."
        )
    return size


def epochs(settings: ConfigDict, images: int) -> int:
    """By default, the images seen grow with the root of the data set, within 3 to 30 epochs."""
    return settings.epochs or min(max(round(220 / math.sqrt(images)), 3), 30)


def steps(settings: ConfigDict, images: int) -> int:
    return math.ceil(epochs(settings, images) * images / batch_size(settings, images))
