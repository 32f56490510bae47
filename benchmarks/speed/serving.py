"""The ONNX file against the SigLIP 2 probe in ONNX Runtime or OpenVINO, and against `predict`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import launch, timed
from benchmarks.speed.timing import PEERS, PHOTOS, Setup, Trained, by_time
from cascade3wd_core.tables import Row

BATCH = 8  # For labelling. The peer picks its own.
PEER_PHOTOS = 100  # The probe takes as long for any photo.


def _served(python: str, *arguments: object) -> tuple[float, Any]:
    took, printed = timed(python, PEERS / "serve.py", *arguments)
    return took, json.loads(printed)


def onnx_file(setup: Setup) -> Iterator[Row]:
    probe = setup.scratch / "siglip.onnx"
    setup.peer("siglip_probe.py", "export", probe)
    for trained in setup.trained():
        yield from _one_set(setup, trained, probe)


def _one_set(setup: Setup, trained: Trained, probe: Path) -> Iterator[Row]:
    def peer(runtime: str, batch: int, count: int) -> tuple[float, Any]:
        manifest = trained.manifest(count)
        return _served(setup.peer_python, runtime, manifest, batch, probe, trained.head)

    def ours(file: Path, batch: int, count: int) -> tuple[float, Any]:
        return _served(setup.onnx_python, "cascade", trained.manifest(count), batch, file)

    def export(name: str, *flags: str) -> Path:
        places = f"--workdir={trained.run}", f"--cache_dir={trained.scratch}"
        launch("--mode=export", *places, f"--output={trained.scratch / name}", *flags)
        return trained.scratch / name

    def fastest(batches: list[int], count: int) -> tuple[float, str, int]:
        choices = [(runtime, b) for runtime in ("onnxruntime", "openvino") for b in batches]
        return min((peer(*choice, count)[1]["seconds"] / count, *choice) for choice in choices)

    def agreement(said: dict[str, list[str]]) -> str:
        labels, decisions = (100 * np.mean(np.equal(said[c], expected[c])) for c in expected)
        return f"predict's label on {labels:.2f}% and decision on {decisions:.2f}%"

    plain, small = export("plain.onnx"), export("int8.onnx", "--int8", f"--data={trained.source}")
    expected, tested = trained.predictions(), len(trained.photos)
    each, runtime, _ = fastest([1], PEER_PHOTOS)
    for file in (plain, small):
        said = ours(file, 1, tested)[1]
        note = f"{runtime}; {trained.errors(said['label'])}; {agreement(said)}"
        yield by_time(
            f"One photo of {trained.name}, {file.name}", said["seconds"] / tested, each, note
        )

    said = ours(plain, 32, tested)[1]
    job = f"A photo of {trained.name} at batch 32, plain.onnx"
    yield by_time(job, said["seconds"] / tested, None, agreement(said))

    _, runtime, batch = fastest([4, 16], 32)
    (took, said), (theirs, _) = ours(small, BATCH, PHOTOS), peer(runtime, batch, PHOTOS)
    note = f"{runtime} at batch {batch}; {trained.errors(said['label'])}"
    yield by_time(f"{PHOTOS:,} photos of {trained.name}, int8.onnx", took, theirs, note)
