"""What the benchmarks share: the data sets, timed commands, and manifests."""

import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import traverse_util

from cascade3wd import presets
from cascade3wd.backbones import Weights, checkpoint
from cascade3wd_core.store.run import Run

ROOT = Path(__file__).parents[1]
SOURCES = {name: name for name in ("amazon10", "clothing", "groceries25", "webcam10")}
SOURCES["myntra37"] = "myntra37/labels.csv"
SETS = ("groceries25", "clothing", "myntra37")  # Those that the preset `cascade` is measured on.
# Where these are set, NumPy and scikit-learn run slow kernels.
ENVIRONMENT = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}


def timed(*command: object) -> tuple[float, str]:
    """The seconds that a whole process takes, and what it prints."""
    start = time.perf_counter()
    done = subprocess.run(
        [*map(str, command)], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True
    )
    return time.perf_counter() - start, done.stdout


def launch(*flags: object) -> float:
    return timed(sys.executable, ROOT / "launch.py", *flags)[0]


def results(workdir: Path) -> dict:
    return json.loads((workdir / "results.json").read_text())


def write_manifest(path: Path, rows: Iterable[Iterable[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    return path


def open_run(path: Path) -> Run:
    return Run(path, complete=presets.complete)


def save_as_pytorch(weights: Weights, path: Path) -> None:
    """The backbone alone, since SigLIP's checkpoints have another `head`."""
    tensors = {}
    for part in weights:
        for name, array in traverse_util.flatten_dict(part).items():
            if name[1] == "head":
                continue
            axes = np.argsort(checkpoint.AXES[array.ndim]) if name[-1] == "kernel" else None
            turned = array if axes is None else array.transpose(axes)
            tensors[checkpoint.torch_name(name)] = np.ascontiguousarray(turned)
    safetensors.numpy.save_file(tensors, path)
