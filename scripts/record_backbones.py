"""Records what PyTorch's backbones give, so that the tests need no PyTorch.

Run it from the repository's root in the peers' environment:
    PYTHONPATH=. .peers/torch/bin/python scripts/record_backbones.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import timm
import torch
import torchvision
import transformers

from tests.seeded import REFERENCE_SIZES, noisy_photos, seeded_tensors

FIXTURES = Path("tests/fixtures")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def layout(model: torch.nn.Module) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in model.state_dict().items()}


def seeded(model: torch.nn.Module) -> torch.nn.Module:
    model.load_state_dict({k: torch.tensor(v) for k, v in seeded_tensors(layout(model)).items()})
    return model


def seeded_gated_vit() -> tuple[torch.nn.Module, dict[str, list[int]]]:
    """A small DINOv2 with the giant's gated layers, under the names that its files use."""
    config = transformers.Dinov2Config(
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=518,
        use_swiglu_ffn=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        transformers.Dinov2Model(config).save_pretrained(folder)
        path = Path(folder, "model.safetensors")
        shapes = {name: list(t.shape) for name, t in safetensors.numpy.load_file(path).items()}
        safetensors.numpy.save_file(seeded_tensors(shapes), path, {"format": "pt"})
        return transformers.AutoModel.from_pretrained(folder), shapes


def record(name: str, model: torch.nn.Module, normalisation: dict) -> dict[str, np.ndarray]:
    features = {}
    for height, width in REFERENCE_SIZES:
        pixels = noisy_photos(height, width) / 255
        pixels = (pixels - normalisation["mean"]) / normalisation["std"]
        with torch.inference_mode():
            output = model.eval()(torch.tensor(pixels).float().permute(0, 3, 1, 2))
        features[f"{name} {height}x{width}"] = getattr(output, "pooler_output", output).numpy()
    return features


def main() -> None:
    googlenet = seeded(torchvision.models.googlenet(transform_input=True, init_weights=False))
    gated, gated_layout = seeded_gated_vit()
    layouts = {"googlenet": layout(googlenet), "dinov2_gated": gated_layout}
    (FIXTURES / "layouts.json").write_text(json.dumps(layouts))

    googlenet.fc = torch.nn.Identity()
    features = record("googlenet", googlenet, IMAGENET) | record("dinov2_gated", gated, IMAGENET)
    features |= record(
        "dinov2_small", transformers.AutoModel.from_pretrained("facebook/dinov2-small"), IMAGENET
    )
    for name, hub_name in [
        ("inception_v3", "inception_v3.tv_in1k"),
        ("mobilenet_v3", "mobilenetv3_large_100.ra_in1k"),
    ]:
        model = timm.create_model(hub_name, pretrained=True, num_classes=0)
        features |= record(name, model, model.pretrained_cfg)
    np.savez_compressed(FIXTURES / "backbones.npz", **features)

    grid = torch.arange(12.0).reshape(3, 4)
    state = torch.nn.BatchNorm1d(2).state_dict() | {"grid": grid, "view": grid.T[1:]}
    torch.save(state, FIXTURES / "zipped.pth")
    torch.save(state, FIXTURES / "streamed.pth", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    main()
