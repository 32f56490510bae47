"""Labels a manifest's photos with an ONNX file, and prints the answers and the seconds once loaded.

cascade PHOTOS.csv BATCH FILE.onnx                        needs only onnxruntime and Pillow
onnxruntime|openvino PHOTOS.csv BATCH SIGLIP.onnx HEAD.npz   the probe
"""

import collections
import csv
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

Labeller = Callable[[np.ndarray], dict[str, np.ndarray]]


def cascade(file: str) -> Labeller:
    import onnxruntime

    session, names = onnxruntime.InferenceSession(file), ["label", "decision"]
    return lambda pixels: dict(zip(names, session.run(names, {"pixels": pixels}), strict=True))


def probe(runtime: str, file: str, head: str) -> Labeller:
    if runtime == "openvino":  # It picks bfloat16 where the processor has it.
        import openvino

        run = openvino.compile_model(file, "CPU")
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(file)
        run = lambda inputs: session.run(None, inputs)  # noqa: E731
    arrays = dict(np.load(head))

    def label(pixels: np.ndarray) -> dict[str, np.ndarray]:
        scores = run({"pixels": pixels})[0] @ arrays["kernel"] + arrays["bias"]
        return {"label": arrays["classes"][scores.argmax(axis=1)]}

    return label


def main(runtime: str, manifest: str, batch: str, *files: str) -> None:
    ours = runtime == "cascade"
    label = cascade(*files) if ours else probe(runtime, *files)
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
