"""A network: a backbone cut into a frozen trunk and a trained top, under one or more heads."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from cascade3wd.models.googlenet import GoogLeNet
from cascade3wd.models.inception_v3 import InceptionV3
from cascade3wd.models.layers import Backbone, Block, Conv, Dense, Mode, dropout
from cascade3wd.models.mobilenet_v3 import MobileNetV3
from cascade3wd.models.vit import Attention, DinoV2

Variables = dict[str, Any]

# Each backbone other than GoogLeNet, and the Hugging Face name of its usual weights.
PRETRAINED: dict[str, tuple[Backbone, str]] = {
    "inception_v3": (InceptionV3(), "timm/inception_v3.tv_in1k"),
    "mobilenet_v3": (MobileNetV3(), "timm/mobilenetv3_large_100.ra_in1k"),
    "dinov2_small": (DinoV2(384, 12), "facebook/dinov2-small"),
    "dinov2_base": (DinoV2(768, 12), "facebook/dinov2-base"),
    "dinov2_large": (DinoV2(1024, 24), "facebook/dinov2-large"),
    "dinov2_giant": (DinoV2(1536, 40, gated=True), "facebook/dinov2-giant"),
}


class Spec(NamedTuple):
    """All that it takes to rebuild a network, as plain values."""

    backbone: str
    size: tuple[int, int]
    classes: int
    heads: int = 1
    trained_blocks: int = -1  # -1 for all of them.
    width: float = 1.0
    small_stem: bool = False
    auxiliary_heads: bool = False

    @property
    def architecture(self) -> Backbone:
        if self.backbone == "googlenet":
            return GoogLeNet(self.width, self.small_stem, self.auxiliary_heads)
        return PRETRAINED[self.backbone][0]

    @property
    def frozen_blocks(self) -> int:
        blocks = len(self.architecture.blocks(Mode(self.classes)))
        return 0 if self.trained_blocks < 0 else max(blocks - self.trained_blocks, 0)


class Weights(NamedTuple):
    trunk: Variables
    top: Variables  # The heads included.

    def map(self, function: Callable[[Any, Any], np.ndarray]) -> "Weights":
        """Replaces each array by `function(path, array)`."""
        return Weights(*(dict(traverse_util.path_aware_map(function, part)) for part in self))


class Part(nn.Module):
    spec: Spec
    precision: Any = jnp.float32

    def through(self, x: Array, mode: Mode, part: slice) -> Array:
        backbone = self.spec.architecture
        if x.dtype == jnp.uint8:
            x = (x / 255 - jnp.array(backbone.mean)) / jnp.array(backbone.std)
        blocks: list[Block] = backbone.blocks(mode)[part]
        return functools.reduce(lambda x, block: block(x), blocks, x.astype(self.precision))


class Trunk(Part):
    """Pixels to features, always in evaluation mode. With no frozen block, the pixels pass."""

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        if not self.spec.frozen_blocks:
            return pixels
        features = self.through(pixels, Mode(self.spec.classes), slice(self.spec.frozen_blocks))
        # The cache holds float16. Rounding here makes cached and fresh features equal.
        limit = jnp.finfo(jnp.float16).max
        return features.astype(jnp.float32).clip(-limit, limit).astype(jnp.float16)


class Top(Part):
    """The trunk's output to logits [images, heads, classes]. With keys, it is in training mode."""

    @nn.compact
    def __call__(self, x: Array, keys: Array | None = None, rate: float = 0.0) -> Array:
        heads, classes = self.spec.heads, self.spec.classes
        part = slice(self.spec.frozen_blocks, None)
        features = self.through(x, Mode(classes, keys), part).astype(jnp.float32)
        logits = Dense(heads * classes, name="head")(dropout(features, keys, rate, stream=0))
        return logits.reshape(-1, heads, classes)


@functools.cache
def outline(spec: Spec) -> tuple[Weights, jax.ShapeDtypeStruct]:
    """The shapes of a network's weights, and of its trunk's output for one image."""

    def trace(pixels: Array) -> tuple[Weights, Array]:
        key = jax.random.key(0)
        features, trunk = Trunk(spec).init_with_output(key, pixels)
        top = Top(spec).init(key, features, key[None], mutable=["params", "batch_stats"])
        return Weights(dict(trunk), dict(top)), features[0]

    return jax.eval_shape(trace, jax.ShapeDtypeStruct((1, *spec.size, 3), jnp.uint8))


def random_weights(key: Array, spec: Spec) -> Weights:
    """Fresh weights, drawn in NumPy: Flax's `init` would compile a sampler for every layer."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))

    def draw(path: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[-1].endswith(("scale", "var", "lambda1")):
            return np.ones(shape, np.float32)
        if path[-1] in ("bias", "mean") or path[-2] == "head":
            return np.zeros(shape, np.float32)
        deviation = math.sqrt(1 / math.prod(shape[:-1])) if path[-1] == "kernel" else 0.02
        return deviation * generator.standard_normal(shape, np.float32)

    return outline(spec)[0].map(lambda path, array: draw(path, array.shape))


@functools.cache
def multiply_adds(spec: Spec) -> int:
    """The cost of one image, in the multiply-adds of convolutions, dense layers and attention."""
    counts = []

    def count(call: Any, args: tuple, kwargs: dict, context: Any) -> Any:
        y, module = call(*args, **kwargs), context.module
        if context.method_name == "__call__" and isinstance(module, Conv | Dense):
            counts.append(y.size * math.prod(module.get_variable("params", "kernel").shape[:-1]))
        elif context.method_name == "__call__" and isinstance(module, Attention):
            counts.append(2 * y.size * args[1].shape[1])
        return y

    def forward(weights: Weights, pixels: Array) -> Any:
        return Top(spec).apply(weights.top, Trunk(spec).apply(weights.trunk, pixels))

    with nn.intercept_methods(count):
        jax.eval_shape(
            forward, outline(spec)[0], jax.ShapeDtypeStruct((1, *spec.size, 3), jnp.uint8)
        )
    return sum(counts)
