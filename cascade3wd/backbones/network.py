"""A network: a backbone cut into a frozen trunk and a trained top, under one or more heads."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from cascade3wd.backbones import ops
from cascade3wd.backbones.dinov2 import SIZES
from cascade3wd.backbones.family import Backbone, family_name
from cascade3wd.backbones.googlenet import GoogLeNet
from cascade3wd.backbones.layers import NOTES, Block, Conv, Dense, Mode, Normal, dropout
from cascade3wd.backbones.transformer import Attention
from cascade3wd.registry import BACKBONES
from cascade3wd_core.errors import UserError

Variables = dict[str, Any]


class Spec(NamedTuple):
    """All that it takes to rebuild a network."""

    backbone: Backbone
    size: tuple[int, int]  # The input's height and width.
    classes: int
    heads: int = 1
    trained_blocks: int = -1  # Counted from the last; -1 for all of them.

    @property
    def blocks(self) -> int:
        return len(self.backbone.blocks(Mode(self.classes)))

    @property
    def frozen_blocks(self) -> int:
        return len(self.cut(Mode(self.classes))[0])

    def cut(self, mode: Mode) -> tuple[list[Block], list[Block]]:
        """The frozen blocks and the trained ones. A module asks once, as blocks may be layers."""
        blocks = self.backbone.blocks(mode)
        frozen = 0 if self.trained_blocks < 0 else max(len(blocks) - self.trained_blocks, 0)
        return blocks[:frozen], blocks[frozen:]

    def to_json(self) -> dict[str, Any]:
        """Plain values, from which `from_json` rebuilds the spec without the Hub."""
        backbone: Any = self.backbone
        name = family_name(backbone)
        described = {"family": name, "fields": dataclasses.asdict(backbone)}
        if name in BACKBONES.origins:
            described["origin"] = BACKBONES.origins[name]
        return self._asdict() | {"backbone": described}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Spec:
        """The spec that `to_json` wrote as `stored`, or that a run of format 1 holds."""
        rest = _with_tuples(stored)
        described = rest.pop("backbone")
        if isinstance(described, str):
            shape = [rest.pop(name) for name in ("width", "small_stem", "auxiliary_heads")]
            return cls(named(described, *shape), **rest)
        family = BACKBONES.find(described["family"], described.get("origin"))
        return cls(_built(family, described["fields"]), **rest)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_tuples(item) for name, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _built(family: Any, fields: Mapping[str, Any]) -> Backbone:
    try:
        backbone = family(**fields)
        hash((backbone, dataclasses.astuple(backbone)))  # Compiled programs are looked up by it.
        _ = backbone.mean, backbone.std, backbone.blocks
    except (TypeError, AttributeError) as error:
        raise UserError(
            f"Cannot build the backbone {family.__name__} ({error}). It must be a frozen dataclass "
            "with `mean`, `std` and `blocks`, a default for each field, and any that a run stored."
        ) from None
    return backbone


def named(name: str, width: float, small_stem: bool, auxiliary_heads: bool) -> Backbone:
    """The backbone with a short name. The other arguments shape GoogLeNet alone."""
    if name == "googlenet":
        return GoogLeNet(width=width, small_stem=small_stem, auxiliary_heads=auxiliary_heads)
    return SIZES.get(name) or _built(BACKBONES.find(name), {})


class Outputs(NamedTuple):
    logits: Array  # [images, heads, classes]
    embeddings: Array  # [images, width]: the heads' input, before dropout.


class Weights(NamedTuple):
    trunk: Variables
    top: Variables  # The heads included.

    def map(self, function: Callable[[Any, Any], np.ndarray]) -> Weights:
        """Replaces each array by `function(path, array)`."""
        return Weights(*(dict(traverse_util.path_aware_map(function, part)) for part in self))


class Part(nn.Module):
    spec: Spec
    precision: Any = jnp.float32

    def through(self, x: Array, blocks: list[Block]) -> Array:
        backbone = self.spec.backbone
        if x.dtype == jnp.uint8:
            x = (x / 255 - jnp.array(backbone.mean)) / jnp.array(backbone.std)
        with ops.products_in(self.precision):
            return functools.reduce(lambda x, block: block(x), blocks, x.astype(self.precision))


class Trunk(Part):
    """Pixels to features, always in evaluation mode. With no frozen block, the pixels pass."""

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        frozen, _ = self.spec.cut(Mode(self.spec.classes))
        if not frozen:
            return pixels
        features = self.through(pixels, frozen)
        # The cache holds float16. Rounding here makes cached and fresh features equal.
        limit = jnp.finfo(jnp.float16).max
        return features.astype(jnp.float32).clip(-limit, limit).astype(jnp.float16)


class Top(Part):
    """The trunk's output to `Outputs` in float32. With a key for each image, it is training."""

    @nn.compact
    def __call__(self, x: Array, keys: Array | None = None, rate: float = 0.0) -> Outputs:
        heads, classes = self.spec.heads, self.spec.classes
        _, trained = self.spec.cut(Mode(classes, keys))
        embeddings = self.through(x, trained).astype(jnp.float32)
        if embeddings.ndim != 2:
            raise UserError(
                f"The last block of {type(self.spec.backbone).__name__} must give a vector for "
                f"each image, not the shape {embeddings.shape[1:]}. Pool or flatten it."
            )
        head = Dense(heads * classes, zeroed=True, name="head")
        with ops.products_in(embeddings.dtype):
            logits = head(dropout(embeddings, keys, rate, stream=0))
        return Outputs(logits.reshape(-1, heads, classes), embeddings)

    @nn.nowrap
    def apply(  # type: ignore[override]
        self, variables: Variables, x: Array, keys: Array | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if keys is not None:
            kwargs.setdefault("rngs", {"dropout": keys[0]})  # For Flax's own `Dropout`.
        return super().apply(variables, x, keys, *args, **kwargs)


def _one_image(spec: Spec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, *spec.size, 3), jnp.uint8)


def _initialise(spec: Spec, key: Array) -> tuple[Weights, list[Variables], Array]:
    """Flax's fresh weights, the initialisers that our layers noted, and the trunk's output."""
    pixels, mutable = jnp.zeros_like(_one_image(spec)), nn.DenyList("auxiliary")
    below, above = jax.random.split(key)  # Layers that Flax names may share a name across the cut.
    features, trunk = Trunk(spec).init_with_output(below, pixels, mutable=mutable)
    top = Top(spec).init(above, features, key[None], mutable=mutable)
    weights = Weights(dict(trunk), dict(top))
    return weights, [part.pop(NOTES, {}) for part in weights], features[0]


@functools.cache
def _traced(spec: Spec) -> tuple[Weights, list[Variables], jax.ShapeDtypeStruct]:
    return jax.eval_shape(lambda: _initialise(spec, jax.random.key(0)))


def outline(spec: Spec) -> tuple[Weights, jax.ShapeDtypeStruct]:
    """The shapes of a network's weights, and of its trunk's output for one image."""
    weights, _, features = _traced(spec)
    return weights, features


def random_weights(key: Array, spec: Spec, given: Weights | None = None) -> Weights:
    """Fresh weights. Our layers' are drawn in NumPy, and only the others' need Flax's `init`.

    Args:
        key: What they are drawn from.
        spec: The network.
        given: Its outline, with arrays in place of the weights that need not be drawn.
    """
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    shapes, notes, _ = _traced(spec)

    @functools.cache
    def by_flax() -> list[dict]:
        weights = jax.jit(lambda key: _initialise(spec, key)[0])(key)
        return [traverse_util.flatten_dict(part) for part in weights]

    def fresh(number: int, part: Variables) -> Variables:
        initialisers = traverse_util.flatten_dict(notes[number])

        def draw(path: tuple, array: Any) -> np.ndarray:
            if isinstance(array, np.ndarray):
                return array
            if isinstance(initialiser := initialisers.get(path[1:]), Normal):
                return initialiser.draw(generator, array.shape)
            return np.asarray(by_flax()[number][path])

        return dict(traverse_util.path_aware_map(draw, part))

    return Weights(*(fresh(number, part) for number, part in enumerate(given or shapes)))


@functools.cache
def multiply_adds(spec: Spec) -> int:
    """The cost of one image, in the multiply-adds of convolutions, dense layers and attention."""
    counts = []

    def count(call: Any, args: tuple, kwargs: dict, context: Any) -> Any:
        y, module = call(*args, **kwargs), context.module
        if context.method_name != "__call__":
            return y
        if isinstance(module, Conv | Dense | nn.Conv | nn.Dense):
            counts.append(y.size * math.prod(module.get_variable("params", "kernel").shape[:-1]))
        elif isinstance(module, Attention):
            counts.append(2 * y.size * args[1].shape[1])
        return y

    def forward(weights: Weights, pixels: Array) -> Outputs:
        features: Any = Trunk(spec).apply(weights.trunk, pixels)
        return Top(spec).apply(weights.top, features)

    weights = outline(spec)[0]  # Before counting starts, since its first call traces the layers.
    with nn.intercept_methods(count):
        jax.eval_shape(forward, weights, _one_image(spec))
    return sum(counts)
