"""Prints PyTorch's images per second, at its best memory layout, batch size and precision.

forward|train BACKBONE HEIGHT WIDTH BATCH[,BATCH...] [compile]
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLASSES = 37


def network(backbone: str) -> torch.nn.Module:
    if backbone == "googlenet":
        import torchvision

        return torchvision.models.googlenet(
            num_classes=CLASSES, aux_logits=False, init_weights=False
        )
    if backbone == "dinov2_small":
        import transformers

        shape = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
        return transformers.Dinov2Model(transformers.Dinov2Config(**shape))
    if backbone == "siglip":
        import transformers

        return transformers.SiglipVisionModel(transformers.SiglipVisionConfig())
    import timm

    names = {
        "mobilenet_v3": "mobilenetv3_large_100",
        "resnet": "resnet50",
        "vit": "vit_base_patch16_224",
    }
    name = (names | {"convnext": "convnext_tiny"}).get(backbone, backbone)
    return timm.create_model(name, num_classes=CLASSES)


def forward(model: torch.nn.Module, images: torch.Tensor, dtype: Any) -> Callable[[], object]:
    model, images = model.eval().to(dtype), images.to(dtype)
    return torch.inference_mode()(lambda: model(images))


def train(model: torch.nn.Module, images: torch.Tensor, dtype: Any) -> Callable[[], object]:
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    labels = torch.randint(CLASSES, (len(images),), device=DEVICE)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def median_seconds(call: Callable[[], object]) -> float:
    calls, times = 10 if DEVICE == "cuda" else 1, []
    while len(times) < 4 or sum(times[1:]) * calls < 1:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.get_device_module(DEVICE).synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def main(job: str, backbone: str, height: str, width: str, batches: str, mode: str = "") -> None:
    torch.backends.cudnn.benchmark = True
    prepare, rates = {"forward": forward, "train": train}[job], []
    # On a GPU, compiling takes a minute, and bfloat16 convolutions want channels last.
    choices = [(torch.channels_last, torch.bfloat16)]
    if DEVICE == "cpu":
        # Emulated bfloat16 is far slower, and even the real kind loses at training MobileNetV3.
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        layouts = torch.channels_last, torch.contiguous_format
        choices = {(torch.channels_last, torch.float32), *((layout, dtype) for layout in layouts)}
    for layout, dtype in choices:
        model = network(backbone).to(DEVICE, memory_format=layout)
        if mode == "compile":  # With CUDA graphs, since a step launches many short kernels.
            model = torch.compile(model, mode="reduce-overhead")
        for batch in map(int, batches.split(",")):
            images = torch.randn(batch, 3, int(height), int(width)).to(DEVICE, memory_format=layout)
            rates.append((batch / median_seconds(prepare(model, images, dtype)), str(dtype)))
    print(json.dumps(max(rates)))


if __name__ == "__main__":
    main(*sys.argv[1:])
