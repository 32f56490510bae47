"""The image tower of SigLIP (Zhai et al. 2023) and of SigLIP 2 (Tschannen et al. 2025)."""

import dataclasses
from typing import ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cascade3wd.backbones.family import HALVES, Config, Tensors, require
from cascade3wd.backbones.layers import SMALL, Block, Mode, Weighted, layer_norm
from cascade3wd.backbones.transformer import Attention, Transformer, perceptron
from cascade3wd.registry import BACKBONES

_POSITIONS = "embeddings.position_embeddings"
# For the layers of both towers.
ENCODER_RENAMES = {
    r"^(vision|text)_model\.": "",
    r"encoder\.layers": "encoder.layer",
    r"layer_norm(\d)": r"norm\1",
    r"self_attn\.q_proj": "attention.attention.query",
    r"self_attn\.k_proj": "attention.attention.key",
    r"self_attn\.v_proj": "attention.attention.value",
    r"(self_attn|attention)\.out_proj": "attention.output.dense",
    r"(post_layernorm|final_layer_norm)": "layernorm",
}


class AttentionPool(Weighted):
    """A learnt token asks all the others, and its answer is the embedding."""

    network: Transformer

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        network = self.network
        probe = self.param("probe", SMALL, (1, 1, network.width)).astype(tokens.dtype)
        probe = jnp.broadcast_to(probe, (tokens.shape[0], 1, network.width))
        x = Attention(network.heads, name="attention")(probe, tokens)[:, 0]
        return x + perceptron(layer_norm(x, network.epsilon, "layernorm"), network)


@BACKBONES.register("siglip")
@dataclasses.dataclass(frozen=True, kw_only=True)
class SigLIP(Transformer):
    activation: str = "gelu_pytorch_tanh"
    mean: tuple[float, ...] = HALVES
    std: tuple[float, ...] = HALVES
    side: int = 224

    class_token = False
    keeps_side = True
    unused = r"text_model\.|logit_(scale|bias)$|.*position_ids$"
    supported = "SigLIP and SigLIP 2 at a fixed resolution: transformers' siglip"
    renames: ClassVar = ENCODER_RENAMES | {
        r"patch_embedding\.": "patch_embeddings.projection.",
        r"embeddings\.position_embedding\.weight": _POSITIONS,
        r"^head\.": "pool.",
        r"in_proj_": "attention.qkv.",
    }

    @classmethod
    def described_by(cls, config: Config) -> Self | None:
        if config.get("model_type") not in ("siglip", "siglip_vision_model"):
            return None
        tower = config.get("vision_config", config)
        require(tower, vision_use_head=True)
        return cls(**cls.fields_in(tower))

    def blocks(self, mode: Mode) -> list[Block]:
        def pool(x: Array) -> Array:
            return AttentionPool(self, name="pool")(layer_norm(x, self.epsilon, "layernorm"))

        return [*super().blocks(mode), pool]

    def adapted(self, tensors: Tensors) -> Tensors:
        return {
            name: array.reshape(1, *array.shape[-2:]) if name == _POSITIONS else array
            for name, array in super().adapted(tensors).items()
        }
