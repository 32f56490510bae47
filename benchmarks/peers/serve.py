"""Labels a manifest's photos with an ONNX file, and prints the answers and the seconds once loaded.

cascade PHOTOS.csv BATCH FILE.onnx              needs only onnxruntime and Pillow
RUNTIME PHOTOS.csv BATCH SIGLIP.onnx HEAD.npz   the probe, in one of `RUNTIMES`
"""

import collections
import csv
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

Labeller = Callable[[np.ndarray], dict[str, np.ndarray]]
Embedder = Callable[[np.ndarray], np.ndarray]


def cascade(file: str) -> Labeller:
    import onnxruntime

    session, names = onnxruntime.InferenceSession(file), ["label", "decision"]
    return lambda pixels: dict(zip(names, session.run(names, {"pixels": pixels}), strict=True))


def in_onnxruntime(file: str, batch: int) -> Embedder:
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _compiled(file: str, batch: int, hint: str) -> Any:
    """At a fixed shape, which is faster. OpenVINO picks bfloat16 where the processor has it."""
    import openvino

    model = openvino.Core().read_model(file)
    model.reshape([batch, 224, 224, 3])
    return openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": hint})


def in_openvino(file: str, batch: int) -> Embedder:
    model = _compiled(file, batch, "LATENCY")
    return lambda pixels: model(np.resize(pixels, (batch, 224, 224, 3)))[0][: len(pixels)]


def in_openvino_streams(file: str, batch: int) -> Embedder:
    """A photo on each core at once."""
    import openvino

    queue, done = openvino.AsyncInferQueue(_compiled(file, 1, "THROUGHPUT")), {}
    queue.set_callback(
        lambda request, row: done.update({row: request.output_tensors[0].data[0].copy()})
    )

    def embed(pixels: np.ndarray) -> np.ndarray:
        for row, one in enumerate(pixels):
            queue.start_async(one[None], row)
        queue.wait_all()
        return np.stack([done[row] for row in range(len(pixels))])

    return embed


RUNTIMES = {
    "onnxruntime": in_onnxruntime,
    "openvino": in_openvino,
    "openvino_streams": in_openvino_streams,
}


def probe(embed: Embedder, head: str) -> Labeller:
    arrays = dict(np.load(head))

    def label(pixels: np.ndarray) -> dict[str, np.ndarray]:
        scores = embed(pixels) @ arrays["kernel"] + arrays["bias"]
        return {"label": arrays["classes"][scores.argmax(axis=1)]}

    return label


def main(runtime: str, manifest: str, batch: str, *files: str) -> None:
    ours = runtime == "cascade"
    label = cascade(*files) if ours else probe(RUNTIMES[runtime](files[0], int(batch)), files[1])
    with Path(manifest).open() as file:
        paths = [row["path"] for row in csv.DictReader(file)]

    def read(path: str) -> np.ndarray:
        image = Image.open(path).convert("RGB")
        return np.asarray(image if ours else image.resize((224, 224), Image.Resampling.BILINEAR))

    def flush(waiting: dict[int, np.ndarray]) -> None:
        for name, column in label(np.stack([*waiting.values()])).items():
            answers[name] |= dict(zip(waiting, column.tolist(), strict=True))

    label(np.stack([read(paths[0])] * int(batch)))
    answers, by_shape = collections.defaultdict(dict), collections.defaultdict(dict)
    start = time.perf_counter()
    for row, pixels in enumerate(map(read, paths)):
        by_shape[pixels.shape][row] = pixels
        if len(by_shape[pixels.shape]) == int(batch):
            flush(by_shape.pop(pixels.shape))
    for waiting in by_shape.values():
        flush(waiting)
    columns = {name: [column[row] for row in sorted(column)] for name, column in answers.items()}
    print(json.dumps(columns | {"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
