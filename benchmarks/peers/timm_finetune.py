"""The peer of the preset `cascade_small`: a full timm fine-tune, from files to test predictions.

Runs in the peers' environment and prints one line of JSON.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from listing import list_split
from PIL import Image

MODEL = "mobilenetv3_large_100.ra_in1k"


def decode(files: list[tuple[Path, str]], height: int, width: int) -> torch.Tensor:
    def read(file: tuple[Path, str]) -> np.ndarray:
        image = Image.open(file[0]).convert("RGB")
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.from_numpy(np.stack(list(pool.map(read, files))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a manifest, or a folder with train/ and test/")
    parser.add_argument("--size", type=int, nargs=2, required=True, metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--dtype", choices=["torch.float32", "torch.bfloat16"], required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    train, test = list_split(args.source, "train"), list_split(args.source, "test")
    classes = sorted({label for _, label in train})
    images, test_images = decode(train, *args.size), decode(test, *args.size)
    labels = torch.tensor([classes.index(label) for _, label in train])

    model = timm.create_model(MODEL, pretrained=True, num_classes=len(classes))
    model = model.to(memory_format=torch.channels_last)
    mean, std = (255 * torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))

    def logits(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.dtype == "torch.bfloat16"):
            return model(((batch - mean) / std).permute(0, 3, 1, 2))

    steps = len(train) // args.batch
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 1e-3, total_steps=steps * args.epochs, pct_start=0.15
    )
    for _ in range(args.epochs):
        for rows in torch.randperm(len(train))[: steps * args.batch].view(steps, -1):
            flip = torch.rand(len(rows), 1, 1, 1) < 0.5
            batch = torch.where(flip, images[rows].flip(2), images[rows])
            loss = torch.nn.functional.cross_entropy(
                logits(batch), labels[rows], label_smoothing=0.1
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    model.eval()
    with torch.inference_mode():
        predicted = torch.cat([logits(batch).argmax(1) for batch in test_images.split(args.batch)])
    wrong = [classes[guess] != label for guess, (_, label) in zip(predicted, test, strict=True)]
    print(json.dumps({"top1_error": 100 * np.mean(wrong)}))


if __name__ == "__main__":
    main()
