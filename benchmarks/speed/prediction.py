"""Whole processes, from files to labels, against PyTorch scripts that have our trained weights."""

import csv
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, SOURCES, launch, save_as_pytorch, timed, write_manifest
from benchmarks.speed.timing import Setup, by_time, seconds
from cascade3wd.backbones import family_name
from cascade3wd.stages.model import Model
from cascade3wd_core import metrics
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Row

PHOTOS = 3000
PYTHON_API = """
import csv, sys, cascade3wd
cascade3wd.load(sys.argv[1]).predict(row["path"] for row in csv.DictReader(open(sys.argv[2])))
"""


def _test_photos(setup: Setup) -> list[tuple[Path, str, str]]:
    listing = list_source(setup.data / SOURCES["myntra37"])
    rows = [row for row, split in enumerate(listing.splits) if split == "test"]
    chosen = np.random.default_rng(0).choice(rows, PHOTOS, replace=False)
    return [(listing.photo(row), listing.labels[row], "test") for row in chosen]


def _for_pytorch(setup: Setup, stage: str) -> list[object]:
    """Writes a network's weights in PyTorch's layout, and returns the peer's first arguments."""
    model, path = Model.load(setup.run / stage), setup.scratch / "weights.safetensors"
    params = model.weights.top["params"]  # Of its heads, the peer gets the one for all classes.
    head = {name: array[..., : model.spec.classes] for name, array in params["head"].items()}
    top = model.weights.top | {"params": params | {"head": head}}
    save_as_pytorch(model.weights._replace(top=top), path)
    return [family_name(model.spec.backbone), path, *model.spec.size]


def _predict(setup: Setup, source: Path) -> float:
    flags = f"--workdir={setup.run}", f"--data={source}", f"--cache_dir={setup.scratch}"
    return launch("--mode=predict", *flags, f"--output={setup.scratch}/labels.csv", "--overwrite")


def many_photos(setup: Setup) -> Iterator[Row]:
    paths, labels, _ = zip(*(photos := _test_photos(setup)), strict=True)
    manifest = write_manifest(setup.scratch / "photos.csv", photos)
    peer, theirs = setup.peer("torch_predict.py", *_for_pytorch(setup, "experts/shared"), *paths)
    cold, warm = (_predict(setup, manifest) for _ in range(2))
    compiled = f"JAX_COMPILATION_CACHE_DIR={setup.scratch}/compiled"
    api, _ = timed("env", compiled, sys.executable, "-c", PYTHON_API, setup.run, manifest)

    with (setup.scratch / "labels.csv").open() as file:
        ours = np.array([row["label"] for row in csv.DictReader(file)])
    wrong = [guess != np.array(labels) for guess in (np.take(Run(setup.run).classes, theirs), ours)]
    note = "error {1:.2f} against {0:.2f}; ".format(*map(metrics.percent, wrong))
    note += "gain {:.2f} [{:.2f}, {:.2f}]".format(*metrics.paired_gain(*wrong))
    yield by_time(f"{PHOTOS:,} photos, command line, cold", cold, peer, note)
    yield by_time(f"{PHOTOS:,} photos, command line, warm", warm, peer)
    yield by_time(f"{PHOTOS:,} photos, Python, warm", api, peer)


def one_photo(setup: Setup) -> Iterator[Row]:
    """For a photo that the base settles, and for one that goes to the expert."""
    photos = _test_photos(setup)[:40]
    _predict(setup, write_manifest(setup.scratch / "photos.csv", photos))
    with (setup.scratch / "labels.csv").open() as file:
        by_decision = {row["decision"]: Path(row["path"]) for row in csv.DictReader(file)}
    script = "torch_predict.py", *_for_pytorch(setup, "base")
    for decision in ("accept", "expert"):
        photo = by_decision[decision]
        _predict(setup, photo)
        pairs = [
            (_predict(setup, photo), setup.peer(*script, photo)[0]) for _ in range(setup.repeats)
        ]
        yield by_time(f"One photo, second call, decision {decision}", *np.median(pairs, axis=0))


def flags(setup: Setup) -> Iterator[Row]:
    for flag in ("--help", "--config.sead=1"):
        command = [sys.executable, ROOT / "launch.py", flag]
        took = seconds(lambda c=command: subprocess.run(c, capture_output=True), setup.repeats)
        yield by_time(f"Answering {flag}", took, None)
