"""Layers that the backbones share. They compute in their input's dtype, with float32 parameters."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from cascade3wd.backbones import ops

DEVICES = "devices"  # The name of the axis that a batch is split over.
NOTES = "intermediates"  # Flax's collection for what `init` and `apply` drop unless asked.

Block = Callable[[Array], Array]


class Mode(NamedTuple):
    """What a block may need to know about the pass that it is part of."""

    classes: int
    keys: Array | None = None  # One for each image, while training.

    @property
    def train(self) -> bool:
        return self.keys is not None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Normal:
    """An initialiser that NumPy can run too: in JAX, a sampler is compiled for every layer."""

    mean: float = 0.0
    deviation: float = 0.0

    def __call__(self, key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        if not self.deviation:
            return jnp.full(shape, self.mean, dtype)
        return self.mean + self.deviation * jax.random.normal(key, shape, dtype)

    def draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if not self.deviation:
            return np.full(shape, self.mean, np.float32)
        return self.mean + self.deviation * generator.standard_normal(shape, np.float32)


ZEROS, ONES, SMALL = Normal(0.0), Normal(1.0), Normal(deviation=0.02)


def _keeping_variance(shape: tuple[int, ...]) -> Normal:
    return Normal(deviation=math.sqrt(1 / math.prod(shape[:-1])))


class Weighted(nn.Module):
    """A module that takes stored parameters as they are, and notes how new ones start.

    Flax would trace each one's initialiser to check its shape, which doubles the time to start.
    """

    @nn.nowrap
    def param(self, name: str, init_fn: Any, *args: Any, **kwargs: Any) -> Any:
        if self.has_variable("params", name):
            return self.get_variable("params", name)
        self.note(name, init_fn)
        return super().param(name, init_fn, *args, **kwargs)

    @nn.nowrap
    def note(self, name: str, initialiser: Any) -> None:
        wanted = self.is_initializing() and self.is_mutable_collection(NOTES)
        if wanted and isinstance(initialiser, Normal):
            self.put_variable(NOTES, name, initialiser)


class BatchNorm(Weighted, nn.BatchNorm):
    scale_init: Any = ONES
    bias_init: Any = ZEROS

    @nn.nowrap
    def variable(self, col: str, name: str, *args: Any, **kwargs: Any) -> Any:
        self.note(name, ONES if name == "var" else ZEROS)
        return super().variable(col, name, *args, **kwargs)


class LayerNorm(Weighted, nn.LayerNorm):
    scale_init: Any = ONES
    bias_init: Any = ZEROS


class Conv(Weighted):
    features: int
    window: ops.Pair = (1, 1)
    stride: int = 1
    padded: bool = True  # By half the window on every side.
    depthwise: bool = False
    biased: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (*self.window, 1 if self.depthwise else x.shape[-1], self.features)
        kernel = self.param("kernel", _keeping_variance(shape), shape)
        padding = (self.window[0] // 2, self.window[1] // 2) if self.padded else (0, 0)
        y = ops.conv(x, _to_multiply(kernel, x), self.stride, padding)
        if self.biased:
            y += self.param("bias", ZEROS, (self.features,)).astype(x.dtype)
        return y


class Dense(Weighted):
    features: int
    zeroed: bool = False  # Starts at zero, as a head does.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", ZEROS if self.zeroed else _keeping_variance(shape), shape)
        bias = self.param("bias", ZEROS, (self.features,))
        return ops.dense(x, _to_multiply(kernel, x)) + bias.astype(x.dtype)


def _to_multiply(kernel: Array, x: Array) -> Array:
    """A kernel in bfloat16 asks for fast products; see `with_fast_products`."""
    return kernel if kernel.dtype == jnp.bfloat16 else kernel.astype(x.dtype)


def with_fast_products(variables: dict[str, Any]) -> dict[str, Any]:
    """With the larger kernels in bfloat16. All else, sums included, stays as it is."""

    def gains(kernel: Any) -> bool:
        """A small or depthwise convolution waits for memory, and not for its products."""
        least = 1 << (18 if kernel.shape[:2] == (1, 1) else 12)
        return kernel.ndim == 2 or (kernel.size >= least and kernel.shape[-2] > 1)

    def rounded(path: tuple, array: Any) -> Any:
        return array.astype(jnp.bfloat16) if path[-1] == "kernel" and gains(array) else array

    return dict(traverse_util.path_aware_map(rounded, variables))


def gelu(x: Array) -> Array:
    """The exact form, which is PyTorch's default and not JAX's."""
    if ops.platform() == "onnx":
        return jax.nn.gelu(x, approximate=False)
    return x * (1 + jax.lax.erf(x / math.sqrt(2))) / 2


def layer_norm(x: Array, epsilon: float, name: str) -> Array:
    return LayerNorm(epsilon=epsilon, dtype=x.dtype, name=name)(x)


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
    """Dropout from a key for each image, so that the split over devices changes nothing.

    Args:
        x: A batch.
        keys: `Mode.keys`. Without them, `x` passes unchanged.
        rate: The share of values to drop.
        stream: A number that no other dropout in the network has. The head's is 0.
    """
    if keys is None:
        return x

    def mask(key: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, stream), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(mask)(keys), x / (1 - rate), 0).astype(x.dtype)
