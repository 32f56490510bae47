"""DINOv2's vision transformer (Oquab et al. 2023), named as transformers' is."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cascade3wd.models.layers import Block, Conv, Dense, LayerNorm, Mode, Weighted

PATCH = 14
GRID = 37  # The side of the stored position embeddings.
HEAD_WIDTH = 64


def _bicubic(source: int, target: int) -> np.ndarray:
    """The resampling matrix of PyTorch's bicubic mode, whose kernel differs from JAX's."""
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t, a = np.abs(centres - taps), -0.75
    weights = np.where(t <= 1, ((a + 2) * t - (a + 3)) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1)), weights)
    return matrix


def _norm(x: Array, name: str) -> Array:
    return LayerNorm(epsilon=1e-6, dtype=x.dtype, name=name)(x)


class Embeddings(Weighted):
    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        small = nn.initializers.normal(0.02)
        token = self.param("cls_token", small, (1, 1, self.width))
        positions = self.param("position_embeddings", small, (1, 1 + GRID**2, self.width))
        name = "patch_embeddings.projection"
        x = Conv(self.width, (PATCH, PATCH), PATCH, padded=False, biased=True, name=name)(x)

        batch, rows, columns, _ = x.shape
        grid = positions[0, 1:].reshape(GRID, GRID, self.width)
        x += jnp.einsum(
            "ih,jw,hwc->ijc", _bicubic(GRID, rows), _bicubic(GRID, columns), grid
        ).astype(x.dtype)
        token = jnp.broadcast_to(token + positions[:, :1], (batch, 1, self.width))
        return jnp.concatenate([token.astype(x.dtype), x.reshape(batch, -1, self.width)], axis=1)


class Attention(nn.Module):
    @nn.compact
    def __call__(self, asking: Array, tokens: Array) -> Array:
        width = tokens.shape[-1]

        def heads(name: str, x: Array) -> Array:
            projected = Dense(width, name=f"attention.{name}")(x)
            return projected.reshape(*x.shape[:2], width // HEAD_WIDTH, HEAD_WIDTH).swapaxes(1, 2)

        scores = heads("query", asking) @ heads("key", tokens).swapaxes(2, 3)
        shares = jax.nn.softmax(scores.astype(jnp.float32) / math.sqrt(HEAD_WIDTH))
        mixed = shares.astype(tokens.dtype) @ heads("value", tokens)
        return Dense(width, name="output.dense")(mixed.swapaxes(1, 2).reshape(asking.shape))


class Layer(Weighted):
    gated: bool
    class_token_only: bool  # All that the last layer need compute, at a sixth of the cost.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, kept = x.shape[-1], slice(1 if self.class_token_only else None)

        def scaled(y: Array, number: int) -> Array:
            scale = self.param(f"layer_scale{number}.lambda1", nn.initializers.ones, (width,))
            return scale.astype(y.dtype) * y

        y = _norm(x, "norm1")
        x = x[:, kept] + scaled(Attention(name="attention")(y[:, kept], y), 1)
        y = _norm(x, "norm2")
        if self.gated:
            hidden = 8 * math.ceil(8 * width // 3 / 8)
            gate, y = jnp.split(Dense(2 * hidden, name="mlp.weights_in")(y), 2, axis=-1)
            y = Dense(width, name="mlp.weights_out")(nn.silu(gate) * y)
        else:
            y = Dense(4 * width, name="mlp.fc1")(y)
            y = Dense(width, name="mlp.fc2")(y * (1 + jax.lax.erf(y / math.sqrt(2))) / 2)  # GELU
        return x + scaled(y, 2)


@dataclasses.dataclass(frozen=True)
class DinoV2:
    width: int
    depth: int
    gated: bool = False

    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    min_side = side_multiple = PATCH

    def blocks(self, mode: Mode) -> list[Block]:
        def layer(index: int) -> Block:
            def block(x: Array) -> Array:
                last = index == self.depth - 1
                x = Layer(self.gated, last, name=f"encoder.layer.{index}")(x)
                return _norm(x[:, 0], "layernorm") if last else x

            return block

        return [
            lambda x: Embeddings(self.width, name="embeddings")(x),
            *map(layer, range(self.depth)),
        ]
