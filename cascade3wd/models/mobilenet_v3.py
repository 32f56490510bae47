"""MobileNetV3-Large (Howard et al. 2019), named as timm's is."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
from jax import Array

from cascade3wd.models.layers import Block, Conv, Mode, batch_norm

EPSILON = 1e-5


class Shape(NamedTuple):
    window: int
    stride: int
    expanded: int
    squeezed: int  # 0 for no squeeze-and-excitation.
    features: int
    swish: bool


BLOCKS = {
    "1.0": Shape(3, 2, 64, 0, 24, swish=False),
    "1.1": Shape(3, 1, 72, 0, 24, swish=False),
    "2.0": Shape(5, 2, 72, 24, 40, swish=False),
    "2.1": Shape(5, 1, 120, 32, 40, swish=False),
    "2.2": Shape(5, 1, 120, 32, 40, swish=False),
    "3.0": Shape(3, 2, 240, 0, 80, swish=True),
    "3.1": Shape(3, 1, 200, 0, 80, swish=True),
    "3.2": Shape(3, 1, 184, 0, 80, swish=True),
    "3.3": Shape(3, 1, 184, 0, 80, swish=True),
    "4.0": Shape(3, 1, 480, 120, 112, swish=True),
    "4.1": Shape(3, 1, 672, 168, 112, swish=True),
    "5.0": Shape(5, 2, 672, 168, 160, swish=True),
    "5.1": Shape(5, 1, 960, 240, 160, swish=True),
    "5.2": Shape(5, 1, 960, 240, 160, swish=True),
}


class InvertedResidual(nn.Module):
    shape: Shape
    train: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        window, stride, expanded, squeezed, features, swish = self.shape
        activation = nn.hard_swish if swish else nn.relu
        y = activation(batch_norm(Conv(expanded, name="conv_pw")(x), self.train, EPSILON, "bn1"))
        y = Conv(expanded, (window, window), stride, depthwise=True, name="conv_dw")(y)
        y = activation(batch_norm(y, self.train, EPSILON, "bn2"))
        if squeezed:
            summary = y.mean(axis=(1, 2), keepdims=True)
            summary = nn.relu(Conv(squeezed, biased=True, name="se.conv_reduce")(summary))
            y *= nn.hard_sigmoid(Conv(expanded, biased=True, name="se.conv_expand")(summary))
        y = batch_norm(Conv(features, name="conv_pwl")(y), self.train, EPSILON, "bn3")
        return x + y if stride == 1 and x.shape[-1] == features else y


@dataclasses.dataclass(frozen=True)
class MobileNetV3:
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    min_side = 32
    side_multiple = 32

    def blocks(self, mode: Mode) -> list[Block]:
        def norm(x: Array, name: str) -> Array:
            return batch_norm(x, mode.train, EPSILON, name)

        def stem(x: Array) -> Array:
            x = nn.hard_swish(norm(Conv(16, (3, 3), stride=2, name="conv_stem")(x), "bn1"))
            y = Conv(16, (3, 3), depthwise=True, name="blocks.0.0.conv_dw")(x)
            y = Conv(16, name="blocks.0.0.conv_pw")(nn.relu(norm(y, "blocks.0.0.bn1")))
            return x + norm(y, "blocks.0.0.bn2")

        def residual(name: str) -> Block:
            return lambda x: InvertedResidual(BLOCKS[name], mode.train, name=f"blocks.{name}")(x)

        def summit(x: Array) -> Array:
            x = nn.hard_swish(norm(Conv(960, name="blocks.6.0.conv")(x), "blocks.6.0.bn1"))
            x = Conv(1280, biased=True, name="conv_head")(x.mean(axis=(1, 2), keepdims=True))
            return nn.hard_swish(x[:, 0, 0])

        return [stem, *map(residual, BLOCKS), summit]
