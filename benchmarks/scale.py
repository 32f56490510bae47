"""Time and memory of training, evaluating and predicting, as photos or classes grow.  Linux only.

python -m benchmarks.scale SCRATCH_FOLDER [--jobs NAME ...]
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import ENVIRONMENT, ROOT, results
from cascade3wd_core.data import prefetch
from cascade3wd_core.data.sources import SAMPLE
from cascade3wd_core.tables import Table

SHORT_TRAINING = [
    "--config.base.width=0.125",
    "--config.base.size=16,12",
    "--config.base.train.epochs=1",
    "--config.base.train.batch_size=256",
    "--config.experts.train.epochs=1",
    "--config.experts.train.batch_size=256",
]
# The preset `cascade`, with its three kernel heads and its plan, on the tests' two-block network.
SMALL_STAGES = [
    "--config=cascade",
    *(
        f"--config.{place}.{setting}"
        for place, size in [("base", "16,12"), ("experts.network", "24,16"), ("strong", "32,24")]
        for setting in ("backbone=tiny", "weights=random", f"size={size}")
    ),
]
SMALL_BOVW = ["--config=bovw", "--config.size=32,24"]
JOBS = {  # Files, classes and flags.
    "paper_40k": (40_000, 37, SHORT_TRAINING),
    "paper_400k": (400_000, 37, SHORT_TRAINING),
    "cascade_1k": (30_000, 1000, SMALL_STAGES),
    "cascade_10k": (30_000, 10_000, SMALL_STAGES),
    "bovw_1k": (30_000, 1000, SMALL_BOVW),
    "bovw_10k": (30_000, 10_000, SMALL_BOVW),
}


def write_photos(root: Path, files: int, classes: int) -> None:
    """Distinct 60×80 px JPEGs. A class is a kind of garment in a colour."""
    with np.load(SAMPLE) as sample:
        images, kinds = sample["images"], np.unique(sample["labels"], return_inverse=True)[1]
    pools = [images[kinds == kind] for kind in range(10)]
    colours = np.random.default_rng(0).uniform(0.2, 1, (classes, 3))

    def write_class(label: int) -> None:
        generator, pool = np.random.default_rng(label), pools[label % 10]
        (root / str(label)).mkdir(parents=True)
        for index in range(label, files, classes):
            ink = np.float32(colours[label] * generator.uniform(0.9, 1, 3))
            # Three garments in one, so that no photo is a near copy of another.
            garment = pool[generator.integers(len(pool), size=3)].mean(axis=0)
            image = np.uint8(255 - garment[..., None] * ink)
            cv2.imwrite(str(root / f"{label}/{index}.jpg"), cv2.resize(image, (60, 80)))

    for _ in prefetch.threaded(write_class, range(classes), chunk=1):
        pass


def measure(*flags: str) -> tuple[float, float]:
    """A job's seconds, and its peak anonymous memory in GB, sampled ten times a second."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, ROOT / "launch.py", *flags]
    process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(found[1]))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args, rows = parser.parse_args(), []
    for name in args.jobs:
        files, classes, settings = JOBS[name]
        folder, photos = args.scratch / name, args.scratch / f"{files}_{classes}"
        if not photos.exists():
            write_photos(photos, files, classes)
        shared = ["--plugins=tests.tiny", f"--workdir={folder}/run", f"--cache_dir={folder}/cache"]
        jobs = {
            "train": [*settings, f"--data={photos}"],
            "evaluate": ["--mode=evaluate"],
            "predict": ["--mode=predict", f"--data={photos}", f"--output={folder}/labels.csv"],
        }
        measured = {job: measure(*shared, *flags) for job, flags in jobs.items()}
        rows.append(
            {"job": name, "files": files, "classes": classes}
            | {f"{job}_s": round(seconds) for job, (seconds, _) in measured.items()}
            | {f"{job}_GB": memory for job, (_, memory) in measured.items()}
            | {"copies": len((folder / "run/data/problems.csv").read_text().splitlines()) - 1}
            | {"error": results(folder / "run")["test"]["top1_error"]}
            | {"report_MB": (folder / "run/report.html").stat().st_size / 1e6}
        )
        print(rows[-1], flush=True)
    Table("Whole processes, with a cold cache for training", rows).show()


if __name__ == "__main__":
    main()
