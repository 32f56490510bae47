"""Times each job beside its best peer, and prints the ratios. Run nothing else meanwhile.

python -m benchmarks.speed DATA_FOLDER RUNS_FOLDER [--jobs forward kmeans ...] [--sets clothing ...]

The jobs predict, one_photo and onnx use what `cascade_vs_probe` left in RUNS_FOLDER.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import SETS
from benchmarks.speed import (
    classical,
    clustering,
    fine_tuning,
    networks,
    prediction,
    reading,
    serving,
    trials,
)
from benchmarks.speed.timing import Setup
from cascade3wd_core import runtime
from cascade3wd_core.store.cache import DEFAULT_FOLDER
from cascade3wd_core.tables import Table

JOBS = {
    "predict": prediction.many_photos,
    "one_photo": prediction.one_photo,
    "onnx": serving.onnx_file,
    "small": fine_tuning.files_to_predictions,
    "flags": prediction.flags,
    "forward": networks.forward,
    "training": networks.training,
    "reading": reading.large_jpegs,
    "trials": trials.thirty_trials,
    "kmeans": clustering.thousand_words,
    "bovw": classical.files_to_predictions,
    "extraction": classical.extraction,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peer-python", default=".peers/torch/bin/python")
    parser.add_argument("--surf-python", default=".peers/surf/bin/python")
    parser.add_argument("--onnx-python", default=".peers/onnx/bin/python")
    parser.add_argument("--repeats", type=int, default=3, help="of jobs that take seconds")
    args = parser.parse_args()
    runtime.tune_memory()
    runtime.configure(DEFAULT_FOLDER, deterministic=True)

    rows = []
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            places = args.data.resolve(), args.runs.resolve(), args.sets, Path(scratch)
            setup = Setup(
                *places, args.peer_python, args.surf_python, args.onnx_python, args.repeats
            )
            for row in JOBS[job](setup):
                print(row, flush=True)
                rows.append(row)
    Table("Medians; a ratio above 1 is a lead", rows).show(limit=len(rows))


if __name__ == "__main__":
    main()
