"""The peer of the preset `cascade`: logistic regression on SigLIP 2's embeddings.

train SOURCE HEAD.npz     from files to a head; prints its test predictions and its time, as JSON
predict PHOTOS.csv HEAD.npz
export FILE.onnx          from uint8 pixels to unit embeddings, for serve.py
"""

import csv
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from listing import list_split
from PIL import Image
from transformers import SiglipVisionModel

BATCH = 16  # The fastest of 8, 16 and 32.
STRENGTHS = (10, 100, 1000)

# Emulated bfloat16 is far slower than float32, so use it only where the CPU has it.
DTYPE = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
MODEL = SiglipVisionModel.from_pretrained("google/siglip2-base-patch16-224", dtype=DTYPE).eval()


def read(path: Path | str) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))


@torch.inference_mode()
def embed(paths: list) -> np.ndarray:
    parts = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(paths), BATCH):
            pixels = torch.from_numpy(np.stack([*pool.map(read, paths[start : start + BATCH])]))
            output = MODEL((pixels / 127.5 - 1).permute(0, 3, 1, 2).to(DTYPE)).pooler_output
            parts.append(torch.nn.functional.normalize(output.float()))
    return torch.cat(parts).numpy()


def train(source: Path, head: Path) -> dict:
    from sklearn.linear_model import LogisticRegression

    def embedded(split: str) -> tuple[np.ndarray, tuple]:
        paths, labels = zip(*list_split(source, split), strict=True)
        return embed(paths), labels

    training, validation = embedded("train"), embedded("validation")
    fits = [LogisticRegression(C=strength, max_iter=1000).fit(*training) for strength in STRENGTHS]
    best = max(fits, key=lambda fit: fit.score(*validation))
    np.savez(head, kernel=best.coef_.T, bias=best.intercept_, classes=best.classes_)
    ready, paths = time.time(), [str(path) for path, _ in list_split(source, "test")]
    predictions = dict(zip(paths, best.predict(embed(paths)).tolist(), strict=True))
    return {"ready": ready, "predictions": predictions}


def predict(photos: Path, head: Path) -> list[str]:
    with photos.open() as file, np.load(head) as arrays:
        scores = embed([row["path"] for row in csv.DictReader(file)]) @ arrays["kernel"]
        return arrays["classes"][(scores + arrays["bias"]).argmax(axis=1)].tolist()


def export(path: Path) -> None:
    class Embedder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tower = MODEL.float()

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            output = self.tower((pixels.float() / 127.5 - 1).permute(0, 3, 1, 2)).pooler_output
            return torch.nn.functional.normalize(output)

    example, batch = torch.zeros(2, 224, 224, 3, dtype=torch.uint8), {0: torch.export.Dim("batch")}
    options = {"input_names": ["pixels"], "dynamic_shapes": [batch], "verbose": False}
    torch.onnx.export(Embedder().eval(), (example,), path, **options)


if __name__ == "__main__":
    job = {"train": train, "predict": predict, "export": export}[sys.argv[1]]
    print(json.dumps(job(*map(Path, sys.argv[2:]))))
