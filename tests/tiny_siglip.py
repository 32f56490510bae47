"""A SigLIP checkpoint of one narrow layer a tower, with seeded weights and its own tokeniser."""

import io

import sentencepiece

from tests.backbones.tools import write_checkpoint
from tests.seeded import seeded_tensors

WIDTH, VOCABULARY, LENGTH = 48, 40, 24
TOWER = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def _layers(dense, norms):
    shapes = {f"{name}.weight": (WIDTH, WIDTH) for name in dense}
    shapes |= {f"{name}.weight": (WIDTH,) for name in norms}
    return shapes | {f"{name}.bias": (WIDTH,) for name in (*dense, *norms)}


def write(folder):
    dense = [f"self_attn.{role}_proj" for role in ("q", "k", "v", "out")] + ["mlp.fc1", "mlp.fc2"]
    layer = _layers(dense, ["layer_norm1", "layer_norm2"])
    layer = {f"encoder.layers.0.{name}": shape for name, shape in layer.items()}
    pool = ["head.attention.out_proj", "head.mlp.fc1", "head.mlp.fc2"]
    vision = _layers(pool, ["post_layernorm", "head.layernorm"]) | {
        "embeddings.patch_embedding.weight": (WIDTH, 3, 7, 7),
        "embeddings.patch_embedding.bias": (WIDTH,),
        "embeddings.position_embedding.weight": (16, WIDTH),
        "head.probe": (1, 1, WIDTH),
        "head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "head.attention.in_proj_bias": (3 * WIDTH,),
    }
    text = _layers(["head"], ["final_layer_norm"]) | {
        "embeddings.token_embedding.weight": (VOCABULARY, WIDTH),
        "embeddings.position_embedding.weight": (LENGTH, WIDTH),
    }
    layout = {
        f"{tower}_model.{name}": shape
        for tower, own in {"vision": vision, "text": text}.items()
        for name, shape in (layer | own).items()
    }
    config = {
        "model_type": "siglip",
        "vision_config": TOWER | {"image_size": 28, "patch_size": 7},
        "text_config": TOWER | {"max_position_embeddings": LENGTH},
    }
    write_checkpoint(folder, config, seeded_tensors(layout))
    pieces, letters = io.BytesIO(), ["a photo of the quick brown fox jumps over a lazy dog."]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(letters),
        model_writer=pieces,
        model_type="char",
        pad_id=3,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(pieces.getvalue())
    return folder
