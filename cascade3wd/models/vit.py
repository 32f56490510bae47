"""DINOv2's vision transformer (Oquab et al. 2023), named as transformers' is."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cascade3wd.models.layers import Block, Conv, Dense, Mode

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
    return nn.LayerNorm(epsilon=1e-6, dtype=x.dtype, name=name)(x)


class Embeddings(nn.Module):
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
    def __call__(self, x: Array) -> Array:
        batch, tokens, width = x.shape
        query, key, value = (
            Dense(width, name=f"attention.{name}")(x)
            .reshape(batch, tokens, -1, HEAD_WIDTH)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / math.sqrt(HEAD_WIDTH)
        mixed = jax.nn.softmax(scores.astype(jnp.float32)).astype(x.dtype) @ value
        return Dense(width, name="output.dense")(mixed.swapaxes(1, 2).reshape(x.shape))


class Layer(nn.Module):
    gated: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]

        def scaled(y: Array, number: int) -> Array:
            scale = self.param(f"layer_scale{number}.lambda1", nn.initializers.ones, (width,))
            return scale.astype(y.dtype) * y

        x += scaled(Attention(name="attention")(_norm(x, "norm1")), 1)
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
                x = Layer(self.gated, name=f"encoder.layer.{index}")(x)
                if index < self.depth - 1:
                    return x
                x = _norm(x, "layernorm")
                return jnp.concatenate([x[:, 0], x[:, 1:].mean(axis=1)], axis=-1)

            return block

        return [
            lambda x: Embeddings(self.width, name="embeddings")(x),
            *map(layer, range(self.depth)),
        ]
