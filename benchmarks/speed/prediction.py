"""Whole processes from files to labels, against the SigLIP 2 probe in PyTorch."""

import csv
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, launch, timed
from benchmarks.speed.timing import PHOTOS, Setup, Trained, by_time, seconds
from cascade3wd_core.tables import Row

PYTHON_API = """
import csv, sys, cascade3wd
cascade3wd.load(sys.argv[1]).predict(row["path"] for row in csv.DictReader(open(sys.argv[2])))
"""


def predict(trained: Trained, manifest: Path) -> tuple[float, list[dict[str, str]]]:
    """The command's seconds, and its rows. The first call for a set has an empty cache."""
    output = trained.scratch / "labels.csv"
    flags = f"--workdir={trained.run}", f"--data={manifest}", f"--cache_dir={trained.scratch}"
    took = launch("--mode=predict", *flags, f"--output={output}", "--overwrite")
    with output.open() as file:
        return took, [*csv.DictReader(file)]


def _from_python(trained: Trained, manifest: Path) -> float:
    compiled = f"JAX_COMPILATION_CACHE_DIR={trained.scratch}/compiled"
    return timed("env", compiled, sys.executable, "-c", PYTHON_API, trained.run, manifest)[0]


def many_photos(setup: Setup) -> Iterator[Row]:
    for trained in setup.trained():
        manifest, job = trained.manifest(PHOTOS), f"{PHOTOS:,} photos of {trained.name}"
        peer, _ = setup.peer("siglip_probe.py", "predict", manifest, trained.head)
        cold, rows = predict(trained, manifest)
        note = trained.errors([row["label"] for row in rows])
        yield by_time(f"{job}, command line, cold", cold, peer, note)
        yield by_time(f"{job}, Python, warm", _from_python(trained, manifest), peer)


def one_photo(setup: Setup) -> Iterator[Row]:
    trained = next(setup.trained())
    manifest = trained.manifest(1)
    script = "siglip_probe.py", "predict", manifest, trained.head
    cold, (row,) = predict(trained, manifest)
    times = [
        (predict(trained, manifest)[0], _from_python(trained, manifest), setup.peer(*script)[0])
        for _ in range(setup.repeats)
    ]
    warm, api, peer = np.median(times, axis=0)
    note = f"decision {row['decision']}"
    yield by_time("One photo, command line, cold", cold, peer, note)
    yield by_time("One photo, command line, warm", warm, peer)
    yield by_time("One photo, Python, warm", api, peer)


def flags(setup: Setup) -> Iterator[Row]:
    for flag in ("--help", "--config.sead=1"):
        command = [sys.executable, ROOT / "launch.py", flag]
        took = seconds(lambda c=command: subprocess.run(c, capture_output=True), setup.repeats)
        yield by_time(f"Answering {flag}", took, None)
