"""Prints PyTorch's images per second, in its best memory layout and at its best batch size.

forward|train BACKBONE HEIGHT WIDTH BATCH[,BATCH...] [compile]
"""

import statistics
import sys
import time
from collections.abc import Callable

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

    name = {"inception_v3": "inception_v3", "mobilenet_v3": "mobilenetv3_large_100"}[backbone]
    return timm.create_model(name, num_classes=CLASSES)


def forward(model: torch.nn.Module, images: torch.Tensor) -> Callable[[], object]:
    model.eval()
    if DEVICE == "cuda":
        model, images = model.bfloat16(), images.bfloat16()
    return torch.inference_mode()(lambda: model(images))


def train(model: torch.nn.Module, images: torch.Tensor) -> Callable[[], object]:
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    labels = torch.randint(CLASSES, (len(images),), device=DEVICE)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def median_seconds(call: Callable[[], object]) -> float:
    calls, times = 10 if DEVICE == "cuda" else 1, []
    while len(times) < 4 or sum(times[1:]) * calls < 0.5:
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
    for layout in [torch.channels_last, torch.contiguous_format][: 1 if DEVICE == "cuda" else 2]:
        model = network(backbone).to(DEVICE, memory_format=layout)
        model = torch.compile(model) if mode == "compile" else model
        for batch in map(int, batches.split(",")):
            images = torch.randn(batch, 3, int(height), int(width)).to(DEVICE, memory_format=layout)
            rates.append(batch / median_seconds(prepare(model, images)))
    print(max(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
