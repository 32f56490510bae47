"""What every job is given, and the rows that it gives back."""

import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import cascade3wd
from benchmarks.common import ROOT, SOURCES, timed, write_manifest
from cascade3wd_core import metrics
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.tables import Row

PEERS = ROOT / "benchmarks/peers"
PHOTOS = 3000
# As `runtime.tune_memory` has it. PyTorch's ConvNets gain up to a third, and its SigLIP nothing.
KEEP_MEMORY = "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 40}", "MALLOC_ARENA_MAX=1"


class Trained:
    """A set, with what `cascade_vs_probe` left of it: our run, and the probe's head and labels."""

    def __init__(self, name: str, data: Path, folder: Path, scratch: Path) -> None:
        self.name, self.source, self.scratch = name, data / SOURCES[name], scratch
        self.folder, self.run, self.head = folder, folder / "run", folder / "head.npz"
        listing, stored = list_source(self.source), cascade3wd.probabilities(self.run)
        row_of = {name: row for row, name in enumerate(listing.names)}
        self.photos = [listing.photo(row_of[name]) for name in stored.paths]
        self.labels = np.take(stored.classes, stored.labels)
        scratch.mkdir()

    def manifest(self, count: int) -> Path:
        """Training photos would be too easy for the gates, so the test photos are repeated."""
        photos = itertools.islice(itertools.cycle(self.photos), count)
        return write_manifest(self.scratch / f"{count}.csv", [(p, "", "test") for p in photos])

    def predictions(self) -> dict[str, list[str]]:
        """What `predict` says of each test photo."""
        said = cascade3wd.load(self.run).predict(self.photos)
        return {
            "label": [each.label for each in said],
            "decision": [each.decision for each in said],
        }

    def errors(self, labels: list[str]) -> str:
        """Of answers to a `manifest`, and of the probe on the same test photos."""
        theirs = json.loads((self.folder / "probe.json").read_text())
        count = min(len(labels), len(self.labels))
        wrong = (np.not_equal(said[:count], self.labels[:count]) for said in (labels, theirs))
        return "error {:.2f} against {:.2f}".format(*map(metrics.percent, wrong))


class Setup(NamedTuple):
    data: Path
    runs: Path
    sets: list[str]
    scratch: Path
    peer_python: str
    surf_python: str
    onnx_python: str
    repeats: int

    def trained(self) -> Iterator[Trained]:
        return (Trained(n, self.data, self.runs / n, self.scratch / n) for n in self.sets)

    def peer(self, script: str, *arguments: object) -> tuple[float, Any]:
        """The seconds that a peer's whole process takes, and the JSON that it prints."""
        seconds, printed = timed("env", *KEEP_MEMORY, self.peer_python, PEERS / script, *arguments)
        return seconds, json.loads(printed)


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def by_time(job: str, ours: float, peer: float | None, accuracy: str = "") -> Row:
    ours, peer = float(ours), peer and float(peer)
    ratio = peer and peer / ours
    return {"job": job, "ours": ours, "peer": peer, "unit": "s", "ratio": ratio, "note": accuracy}


def by_rate(job: str, ours: float, peer: float, note: str = "") -> Row:
    return by_time(job, ours, peer, note) | {"unit": "images/s", "ratio": float(ours / peer)}
