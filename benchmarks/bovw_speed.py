"""Times the preset `bovw` against dense RootSIFT, and the paper's extraction against OpenCV's SURF.

python -m benchmarks.bovw_speed PHOTOS --surf-python PYTHON37
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, launch, results, timed, write_manifest
from bovw import mlre, regions
from workbench.cache import Cache
from workbench.data.dataset import Dataset, load_for_training
from workbench.data.listing import SPLITS, Listing
from workbench.data.sources import list_source
from workbench.tables import Table

PEERS = ROOT / "benchmarks/peers"
PYTHON_API = """
import csv, sys
from bovw import BagOfWords
rows = list(csv.DictReader(open(sys.argv[1])))
def part(split):
    return [[row[name] for row in rows if row["split"] == split] for name in ("path", "label")]
BagOfWords().fit(*part("train")).score(*part("test"))
"""


def row(job: str, ours: list[float], theirs: list[float]) -> dict:
    mine, peer = statistics.median(ours), statistics.median(theirs)
    return {"job": job, "ours_s": mine, "peer_s": peer, "ratio": peer / mine}


def pipelines(
    source: Path, listing: Listing, dataset: Dataset, scratch: Path, repeats: int
) -> list[dict]:
    """Whole processes, from files to test predictions, on one split."""
    lines = [
        (listing.photo(r), listing.labels[r], SPLITS[s])
        for r, s in enumerate(dataset.splits)
        if s >= 0
    ]
    manifest = write_manifest(scratch / "split.csv", lines)
    peer, api, cold, warm = [], [], [], []
    for repeat in range(repeats):
        seconds, printed = timed(sys.executable, PEERS / "opencv_classical.py", manifest)
        peer.append(seconds)
        fresh = f"JAX_COMPILATION_CACHE_DIR={scratch}/compiled_{repeat}"
        api.append(timed("env", fresh, sys.executable, "-c", PYTHON_API, manifest)[0])
        flags = [
            "--config=bovw",
            "--config.train_per_class=30",
            f"--data={source}",
            f"--cache_dir={scratch}/{repeat}",
        ]
        cold.append(launch(*flags, f"--workdir={scratch}/cold_{repeat}"))
        warm.append(launch(*flags, f"--workdir={scratch}/warm_{repeat}"))
    errors = results(scratch / "cold_0")["test"]["top1_error"], json.loads(printed)["top1_error"]
    print("Test error: ours {:.2f}%, the peer's {:.2f}%".format(*errors))
    return [
        row("Python API, cold", api, peer),
        row("command line with report, cold", cold, peer),
        row("command line with report, warm", warm, peer),
    ]


def extraction(images: np.ndarray, surf_python: str, scratch: Path, repeats: int) -> list[dict]:
    """The peer only describes the keypoints that we detect, and computes no colour."""
    image, level, y, x = regions.extract(images).keypoints
    np.savez(
        scratch / "given.npz",
        images=images,
        keypoints=np.c_[image, y, x, np.take(mlre.SCALES, level)],
    )
    print(f"{len(y):,} keypoints in {len(images):,} images")
    ours, peer = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        regions.extract(images)
        ours.append(time.perf_counter() - start)
        peer.append(float(timed(surf_python, PEERS / "opencv_surf.py", scratch / "given.npz")[1]))
    return [row("MLRE, SURF and CVAH, once compiled", ours, peer)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--surf-python", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    listing = list_source(args.photos.resolve())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        dataset = load_for_training(listing, [(100, 100)], Cache(scratch), seed=0, per_class=30)
        rows = extraction(dataset.pixels.arrays[0], args.surf_python, scratch, args.repeats)
        rows += pipelines(args.photos, listing, dataset, scratch, args.repeats)
    Table(f"Median of {args.repeats}", rows).show()


if __name__ == "__main__":
    main()
