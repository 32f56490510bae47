"""The preset `bovw` against dense RootSIFT, and the paper's extraction against OpenCV's SURF."""

import json
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.common import SOURCES, launch, results, timed, write_manifest
from benchmarks.speed.timing import PEERS, Setup, by_time, seconds
from bovw.features import mlre, regions
from cascade3wd_core.data.dataset import Splitting, load_for_training
from cascade3wd_core.data.listing import SPLITS
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Row

SIZE = (100, 100)
PYTHON_API = """
import csv, sys
from bovw import BagOfWords
rows = list(csv.DictReader(open(sys.argv[1])))
def part(split):
    return [[row[name] for row in rows if row["split"] == split] for name in ("path", "label")]
BagOfWords().fit(*part("train")).score(*part("test"))
"""


def files_to_predictions(setup: Setup) -> Iterator[Row]:
    yield from _whole_processes(setup, "amazon10", setup.repeats)
    yield from _whole_processes(setup, "clothing", 1)


def _whole_processes(setup: Setup, name: str, repeats: int) -> Iterator[Row]:
    """On one split with 30 training photos a class. Cold means that nothing is cached."""
    source, scratch = setup.data / SOURCES[name], setup.scratch / name
    listing = list_source(source)
    splits = load_for_training(listing, [SIZE], Cache(scratch), Splitting(per_class=30)).splits
    lines = [
        (listing.photo(r), listing.labels[r], SPLITS[s]) for r, s in enumerate(splits) if s >= 0
    ]
    manifest, times = write_manifest(scratch / "split.csv", lines), []
    for repeat in range(repeats):
        took, printed = timed(sys.executable, PEERS / "opencv_classical.py", manifest)
        times.append({"peer": took})
        for state in ("cold", "warm"):
            user_cache = f"XDG_CACHE_HOME={scratch}/user_{repeat}"
            api, _ = timed("env", user_cache, sys.executable, "-c", PYTHON_API, manifest)
            workdir, start = scratch / f"{state}_{repeat}", time.time()
            flags = f"--data={source}", f"--workdir={workdir}", f"--cache_dir={scratch}/{repeat}"
            whole = launch("--config=bovw", "--config.train_per_class=30", *flags)
            scored = (workdir / "results.json").stat().st_mtime - start
            times[-1] |= {
                f"Python, {state}": api,
                f"command line to results, {state}": scored,
                f"command line with report, {state}": whole,
            }
    medians = {job: np.median([each[job] for each in times]) for job in times[0]}
    errors = results(workdir)["test"]["top1_error"], json.loads(printed)["top1_error"]
    peer, note = medians.pop("peer"), "error {:.2f} against {:.2f}".format(*errors)
    yield from (by_time(f"bovw, {name}, {job}", ours, peer, note) for job, ours in medians.items())


def extraction(setup: Setup) -> Iterator[Row]:
    """The peer only describes the keypoints that we detect, and computes no colour."""
    listing, given = list_source(setup.data / SOURCES["amazon10"]), setup.scratch / "given.npz"
    images = load_pixels(listing, [SIZE], Cache(setup.scratch)).arrays[0][:]
    image, level, y, x = regions.extract(images).keypoints
    np.savez(given, images=images, keypoints=np.c_[image, y, x, np.take(mlre.SCALES, level)])
    script = setup.surf_python, PEERS / "opencv_surf.py", given
    pairs = [
        (seconds(lambda: regions.extract(images)), float(timed(*script)[1]))
        for _ in range(setup.repeats)
    ]
    yield by_time(f"MLRE, SURF and CVAH at {len(y):,} keypoints", *np.median(pairs, axis=0))
