"""The transformer that DINOv2, ViT and SigLIP share, named as transformers' DINOv2 is."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cascade3wd.backbones import ops
from cascade3wd.backbones.family import Config, Family, Tensors, Unsupported, require
from cascade3wd.backbones.layers import (
    ONES,
    SMALL,
    Block,
    Conv,
    Dense,
    Mode,
    Weighted,
    gelu,
    layer_norm,
)

# By transformers' names. The converter to ONNX must find its own stand-in for `jax.nn.gelu`.
ACTIVATIONS = {"gelu": gelu, "gelu_pytorch_tanh": lambda x: jax.nn.gelu(x)}
# Our fields, and the settings of a transformers config that they come from.
SETTINGS = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "hidden": "intermediate_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
    "patch": "patch_size",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transformer(Family):
    """The defaults are the base size, which transformers leaves out of a config."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    hidden: int = 3072  # The width inside a layer's perceptron.
    activation: str = "gelu"  # Or "swiglu", or another of `ACTIVATIONS`.
    epsilon: float = 1e-6
    patch: int = 16
    grid: int = 14  # The side of the stored position embeddings, in patches.
    antialias: bool = False  # Whether they are resampled as timm does it, or as transformers does.

    class_token: ClassVar[bool] = True
    layer_scale: ClassVar[bool] = False

    @property
    def min_side(self) -> int:  # type: ignore[override]
        return self.patch

    side_multiple = min_side

    @classmethod
    def fields_in(cls, config: Config) -> dict[str, Any]:
        """The fields that a config of transformers sets."""
        require(config, qkv_bias=True, num_channels=3)
        fields = {ours: config[theirs] for ours, theirs in SETTINGS.items() if theirs in config}
        side, patch = config.get("image_size", 224), fields.get("patch", cls.patch)
        if not isinstance(side, int) or not isinstance(patch, int):
            raise Unsupported(f"image_size={side} and patch_size={patch}")
        if fields.get("activation", cls.activation) not in ACTIVATIONS:
            raise Unsupported(f"hidden_act={fields['activation']}")
        return fields | {"grid": side // patch, "side": side}

    def blocks(self, mode: Mode) -> list[Block]:
        def layer(index: int) -> Block:
            def block(x: Array) -> Array:
                pooled = self.class_token and index == self.depth - 1
                x = Layer(self, 0 if pooled else None, name=f"encoder.layer.{index}")(x)
                return layer_norm(x[:, 0], self.epsilon, "layernorm") if pooled else x

            return block

        return [lambda x: Embeddings(self, name="embeddings")(x), *map(layer, range(self.depth))]

    def adapted(self, tensors: Tensors) -> Tensors:
        """Splits the projections that a checkpoint has fused."""
        adapted: Tensors = {}
        for name, array in tensors.items():
            if ".qkv." in name:
                names = [name.replace("qkv", role) for role in ("query", "key", "value")]
                adapted |= dict(zip(names, np.array_split(array, 3), strict=True))
            else:
                adapted[name] = array
        return adapted


def _bicubic(source: int, target: int) -> np.ndarray:
    """The resampling matrix of PyTorch's bicubic mode, whose kernel differs from JAX's."""
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t, a = np.abs(centres - taps), -0.75
    weights = np.where(t <= 1, ((a + 2) * t - (a + 3)) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1)), weights)
    return matrix


def _resampled(grid: Array, rows: int, columns: int, antialias: bool) -> Array:
    side, _, width = grid.shape
    if (rows, columns) == (side, side):
        return grid
    if antialias:  # PyTorch then changes to JAX's kernel.
        return jax.image.resize(grid, (rows, columns, width), "cubic")
    down, across = _bicubic(side, rows), _bicubic(side, columns)
    return jnp.einsum("ih,jw,hwc->ijc", down, across, grid, precision="highest")


class Embeddings(Weighted):
    """Pixels to tokens."""

    network: Transformer

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, patch, side = self.network.width, self.network.patch, self.network.grid
        extra = int(self.network.class_token)
        positions = self.param("position_embeddings", SMALL, (1, extra + side**2, width))
        name = "patch_embeddings.projection"
        x = Conv(width, (patch, patch), patch, padded=False, biased=True, name=name)(x)

        batch, rows, columns, _ = x.shape
        grid = positions[0, extra:].reshape(side, side, width)
        x += _resampled(grid, rows, columns, self.network.antialias).astype(x.dtype)
        x = x.reshape(batch, -1, width)
        if not extra:
            return x
        token = self.param("cls_token", SMALL, (1, 1, width)) + positions[:, :1]
        return jnp.concatenate([jnp.broadcast_to(token, (batch, 1, width)).astype(x.dtype), x], 1)


class Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, asking: Array, tokens: Array) -> Array:
        width = tokens.shape[-1]

        def heads(name: str, x: Array) -> Array:
            projected = Dense(width, name=f"attention.{name}")(x)
            return projected.reshape(*x.shape[:2], self.heads, width // self.heads)

        parts = heads("query", asking), heads("key", tokens), heads("value", tokens)
        kernel: Array = self.get_variable("params", "attention.key")["kernel"]
        mixed = ops.attention(*parts, jnp.bfloat16 if kernel.dtype == jnp.bfloat16 else None)
        return Dense(width, name="output.dense")(mixed.reshape(asking.shape))


def perceptron(x: Array, network: Transformer) -> Array:
    if network.activation == "swiglu":
        gate, x = jnp.split(Dense(2 * network.hidden, name="mlp.weights_in")(x), 2, axis=-1)
        return Dense(network.width, name="mlp.weights_out")(nn.silu(gate) * x)
    x = ACTIVATIONS[network.activation](Dense(network.hidden, name="mlp.fc1")(x))
    return Dense(network.width, name="mlp.fc2")(x)


class Layer(Weighted):
    network: Transformer
    only: int | None = None  # The one token that a last layer need compute, at a sixth of the cost.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        network = self.network

        def kept(y: Array) -> Array:
            return y if self.only is None else jax.lax.index_in_dim(y, self.only, axis=1)

        def scaled(y: Array, number: int) -> Array:
            if not network.layer_scale:
                return y
            scale = self.param(f"layer_scale{number}.lambda1", ONES, (network.width,))
            return scale.astype(y.dtype) * y

        y = layer_norm(x, network.epsilon, "norm1")
        x = kept(x) + scaled(Attention(network.heads, name="attention")(kept(y), y), 1)
        return x + scaled(perceptron(layer_norm(x, network.epsilon, "norm2"), network), 2)
