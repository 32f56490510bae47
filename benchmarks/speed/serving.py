"""The ONNX file against the SigLIP 2 probe in ONNX Runtime or OpenVINO, and against `predict`."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import launch, timed
from benchmarks.speed.timing import PEERS, PHOTOS, Setup, Trained, by_time
from cascade3wd_core.tables import Row

BATCH = 8  # For labelling. The peer gets the fastest of its choices.
CHOICES = [*itertools.product(["onnxruntime", "openvino"], [1, 8]), ("openvino_streams", 32)]
PEER_PHOTOS = 100  # The probe takes as long for any photo.


def _served(python: str, *arguments: object) -> tuple[float, Any]:
    took, printed = timed(python, PEERS / "serve.py", *arguments)
    return took, json.loads(printed)


def onnx_file(setup: Setup) -> Iterator[Row]:
    probe, sets = setup.scratch / "siglip.onnx", [*setup.trained()]
    setup.peer("siglip_probe.py", "export", probe)

    def peer(trained: Trained, runtime: str, batch: int, count: int) -> tuple[float, Any]:
        manifest = trained.manifest(count)
        return _served(setup.peer_python, runtime, manifest, batch, probe, trained.head)

    trials = {choice: peer(sets[0], *choice, 32)[1]["seconds"] / 32 for choice in CHOICES}
    for (runtime, batch), each in trials.items():
        yield by_time(f"A photo in {runtime} at batch {batch}, the probe", each, None)
    singly, in_bulk = (
        min((c for c in trials if c[1] == 1), key=trials.get),
        min(trials, key=trials.get),
    )
    for trained in sets:
        each = peer(trained, *singly, PEER_PHOTOS)[1]["seconds"] / PEER_PHOTOS
        yield from _one_set(setup, trained, each, peer(trained, *in_bulk, PHOTOS)[0])


def _one_set(setup: Setup, trained: Trained, peer_each: float, peer_all: float) -> Iterator[Row]:
    def ours(file: Path, batch: int, count: int) -> tuple[float, Any]:
        return _served(setup.onnx_python, "cascade", trained.manifest(count), batch, file)

    def export(name: str, *flags: str) -> Path:
        places = f"--workdir={trained.run}", f"--cache_dir={trained.scratch}"
        launch("--mode=export", *places, f"--output={trained.scratch / name}", *flags)
        return trained.scratch / name

    def agreement(said: dict[str, list[str]]) -> str:
        labels, decisions = (100 * np.mean(np.equal(said[c], expected[c])) for c in expected)
        return f"predict's label on {labels:.2f}% and decision on {decisions:.2f}%"

    plain, small = export("plain.onnx"), export("int8.onnx", "--int8", f"--data={trained.source}")
    expected, tested = trained.predictions(), len(trained.photos)
    took, said = ours(small, BATCH, PHOTOS)
    job = f"{PHOTOS:,} photos of {trained.name}, int8.onnx"
    yield by_time(job, took, peer_all, trained.errors(said["label"]))
    for file in (small, plain):
        said, job = ours(file, 1, tested)[1], f"One photo of {trained.name}, {file.name}"
        note = f"{trained.errors(said['label'])}; {agreement(said)}"
        yield by_time(job, said["seconds"] / tested, peer_each, note)
    said, job = ours(plain, 32, tested)[1], f"A photo of {trained.name} at batch 32, plain.onnx"
    yield by_time(job, said["seconds"] / tested, None, agreement(said))
