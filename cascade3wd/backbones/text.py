"""The text tower of SigLIP and SigLIP 2, whose embeddings share a space with the image tower's."""

import string
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from cascade3wd.backbones import ops, sources
from cascade3wd.backbones.checkpoint import Checkpoint, imported
from cascade3wd.backbones.family import Unsupported, renamed
from cascade3wd.backbones.layers import Dense, layer_norm
from cascade3wd.backbones.siglip import ENCODER_RENAMES, SigLIP
from cascade3wd.backbones.transformer import Layer
from cascade3wd.registry import BACKBONES
from cascade3wd_core.errors import UserError

BATCH = 8  # Every batch is padded to this, so that one program serves any number of texts.
FIRST_VOCABULARY = "spiece.model"  # SigLIP 2 has Gemma's instead.


class Encoder(nn.Module):
    """Embedded tokens to a text's embedding, which is read off the last, padding or not."""

    network: SigLIP
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        depth = self.network.depth
        for index in range(depth):
            only = -1 if index == depth - 1 else None
            x = Layer(self.network, only, name=f"encoder.layer.{index}")(x)
        x = layer_norm(x[:, 0], self.network.epsilon, "layernorm")
        return Dense(self.features, name="head")(x)


def has_tower(checkpoint: Checkpoint) -> bool:
    return checkpoint.config().get("model_type") == "siglip"


def width(checkpoint: Checkpoint) -> int:
    tower = checkpoint.config().get("text_config", {})
    return tower.get("projection_size") or tower.get("hidden_size", SigLIP.width)


def text_tower(name: str) -> Callable[[Sequence[str]], np.ndarray]:
    """A function from texts to float32 embeddings [texts, width], not scaled to unit length.

    Args:
        name: A Hub name with an optional `@revision`, or a folder, of SigLIP or SigLIP 2.
    """
    short = name in BACKBONES or name in sources.USUAL_WEIGHTS
    checkpoint = None if short else sources.locate(name)
    if not checkpoint or not has_tower(checkpoint):
        raise UserError(
            f"{name} has no text tower that we can run. Pick a SigLIP or SigLIP 2 checkpoint, "
            "such as google/siglip2-base-patch16-224."
        )
    tower = checkpoint.config().get("text_config", {})
    try:
        network = SigLIP(**SigLIP.fields_in(tower))
    except Unsupported as variant:
        raise UserError(f"The text tower of {name} has {variant}, which is unsupported.") from None
    encoder = Encoder(network, width(checkpoint))
    tokenise = tokeniser(checkpoint, tower.get("max_position_embeddings", 64))

    tensors = renamed(checkpoint.tensors(r"(?!text_model\.)|.*position_ids$"), ENCODER_RENAMES)
    try:
        # The vocabulary is most of the weights, and few of its rows are needed: it stays in NumPy.
        vocabulary = tensors.pop("embeddings.token_embedding.weight")
        positions = tensors.pop("embeddings.position_embedding.weight").astype(np.float32)
    except KeyError:
        raise UserError(f"The weights of {name} lack the text tower. Get them again.") from None
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), positions[None])
    variables, encode = jax.device_put(imported([shapes], tensors)[0]), jax.jit(encoder.apply)

    def embed(texts: Sequence[str]) -> np.ndarray:
        if isinstance(texts, str):
            raise TypeError("Pass a list of texts, not one string.")
        tokens = tokenise([*texts, *[""] * (-len(texts) % BATCH)])
        embeddings = np.empty((len(tokens), encoder.features), np.float32)
        for start in range(0, len(tokens), BATCH):
            rows = slice(start, start + BATCH)
            with ops.products_in(np.float32):
                embeddings[rows] = encode(variables, vocabulary[tokens[rows]] + positions)
        return embeddings[: len(texts)]

    return embed


def tokeniser(checkpoint: Checkpoint, length: int) -> Callable[[Sequence[str]], np.ndarray]:
    """A function from texts to tokens [texts, length], in lower case as both towers were taught."""
    import sentencepiece  # Needed only here.

    path = checkpoint.file("tokenizer.model", FIRST_VOCABULARY)
    try:
        pieces = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
    except RuntimeError:
        raise UserError(f"Cannot read {path} as a SentencePiece model. Get it again.") from None
    # The first SigLIP saw no punctuation, and pads with its end token.
    first = path.name == FIRST_VOCABULARY
    dropped = str.maketrans("", "", string.punctuation if first else "")
    padding = pieces.eos_id() if first else pieces.pad_id()

    def tokenise(texts: Sequence[str]) -> np.ndarray:
        tokens = np.full((len(texts), length), padding, np.int32)
        for row, text in zip(tokens, texts, strict=True):
            ids = [*pieces.encode(text.lower().translate(dropped))[: length - 1], pieces.eos_id()]
            row[: len(ids)] = ids
        return tokens

    return tokenise
