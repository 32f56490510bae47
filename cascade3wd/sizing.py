"""Input size, batch size and length of training, where the config leaves them to the data."""

import math

import jax
from ml_collections import ConfigDict

from cascade3wd.models.network import Spec
from workbench.data.decode import Size
from workbench.errors import UserError

MAX_ASPECT = 2.0


def network_spec(settings: ConfigDict, photo: Size, classes: int = 2, heads: int = 1) -> Spec:
    """The network that `settings` describe, for photos of about the given size."""
    shape = settings.width, settings.small_stem, settings.auxiliary_heads
    spec = Spec(
        settings.backbone, tuple(settings.size), classes, heads, settings.trained_blocks, *shape
    )
    backbone = spec.architecture
    if not any(spec.size):
        # Pretrained features need some pixels to work with, however small the photos are.
        side = min(max(settings.zoom * math.sqrt(math.prod(photo)), 64), settings.max_side)
        stretch = math.sqrt(min(max(photo[0] / photo[1], 1 / MAX_ASPECT), MAX_ASPECT))
        height, width = (
            max(backbone.side_multiple * round(length / backbone.side_multiple), backbone.min_side)
            for length in (side * stretch, side / stretch)
        )
        return spec._replace(size=(height, width))
    if min(spec.size) < backbone.min_side:
        raise UserError(
            f"{spec.backbone} needs at least {backbone.min_side} px a side, not {spec.size}. "
            "Raise its size setting."
        )
    return spec


def batch_size(settings: ConfigDict, images: int) -> int:
    """The global batch. It never depends on the devices, so a run can move between machines."""
    size = settings.batch_size or min(max(2 ** round(math.log2(math.sqrt(images) / 2)), 16), 256)
    if size % jax.device_count():
        raise UserError(
            f"A batch of {size} does not divide over {jax.device_count()} devices. Set "
            "--config.base.train.batch_size and --config.experts.train.batch_size to a multiple."
        )
    return size


def steps(settings: ConfigDict, images: int) -> int:
    """By default, the images seen grow with the root of the data set, within 3 to 30 epochs."""
    epochs = settings.epochs or min(max(round(220 / math.sqrt(images)), 3), 30)
    return math.ceil(epochs * images / batch_size(settings, images))
