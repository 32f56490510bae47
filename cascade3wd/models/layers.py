"""Layers that the backbones share. They compute in their input's dtype, with float32 parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cascade3wd.models import ops

DEVICES = "devices"  # The name of the axis that a batch is split over.

Block = Callable[[Array], Array]


class Backbone(Protocol):
    """A feature extractor as a chain of blocks, so that it can be frozen to any depth.

    Its input is normalised by `mean` and `std`. An automatic size is a multiple of `side_multiple`.
    """

    @property
    def mean(self) -> tuple[float, ...]: ...
    @property
    def std(self) -> tuple[float, ...]: ...
    @property
    def min_side(self) -> int: ...
    @property
    def side_multiple(self) -> int: ...

    def blocks(self, mode: "Mode") -> list[Block]:
        """The blocks in order. The last one ends in a feature vector."""


class Mode(NamedTuple):
    """What a block may need to know about the pass that it is part of."""

    classes: int
    keys: Array | None = None  # One for each image, while training.

    @property
    def train(self) -> bool:
        return self.keys is not None


class Weighted(nn.Module):
    """A module that takes stored parameters as they are.

    Flax would trace each one's initialiser to check its shape, which doubles the time to start.
    """

    @nn.nowrap
    def param(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self.has_variable("params", name):
            return self.get_variable("params", name)
        return super().param(name, *args, **kwargs)


class BatchNorm(Weighted, nn.BatchNorm): ...


class LayerNorm(Weighted, nn.LayerNorm): ...


class Conv(Weighted):
    features: int
    window: ops.Pair = (1, 1)
    stride: int = 1
    padded: bool = True
    depthwise: bool = False
    biased: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (*self.window, 1 if self.depthwise else x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        padding = (self.window[0] // 2, self.window[1] // 2) if self.padded else (0, 0)
        y = ops.conv(x, kernel.astype(x.dtype), self.stride, padding)
        if self.biased:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return y


class Dense(Weighted):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return ops.dense(x, kernel.astype(x.dtype)) + bias.astype(x.dtype)


def batch_norm(x: Array, train: bool, epsilon: float, name: str) -> Array:
    """Normalises by the statistics of the whole batch, over all devices."""
    return BatchNorm(
        not train, momentum=0.9, epsilon=epsilon, dtype=x.dtype, axis_name=DEVICES, name=name
    )(x)


class ConvUnit(nn.Module):
    """Convolution, BatchNorm and ReLU, as both Inception networks have them."""

    features: int
    train: bool
    window: ops.Pair = (1, 1)
    stride: int = 1
    padded: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Conv(self.features, self.window, self.stride, self.padded, name="conv")(x)
        return nn.relu(batch_norm(x, self.train, 1e-3, "bn"))


def dropout(x: Array, keys: Array | None, rate: float | Array, stream: int) -> Array:
    """Dropout from a key for each image, so that the split over devices changes nothing."""
    if keys is None:
        return x

    def mask(key: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, stream), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(mask)(keys), x / (1 - rate), 0).astype(x.dtype)
