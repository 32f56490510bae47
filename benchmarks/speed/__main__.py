"""Times each job beside its best peer, and prints the ratios. Run nothing else meanwhile.

python -m benchmarks.speed DATA_FOLDER --run MYNTRA_RUN [--jobs forward kmeans ...]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import classical, clustering, networks, prediction, reading, trials
from benchmarks.speed.timing import Setup
from cascade3wd_core import runtime
from cascade3wd_core.store.cache import DEFAULT_FOLDER
from cascade3wd_core.tables import Table

JOBS = {
    "predict": prediction.many_photos,
    "one_photo": prediction.one_photo,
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
    parser.add_argument("--run", type=Path, help="the preset `cascade_small`, trained on myntra37")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peer-python", default=".peers/torch/bin/python")
    parser.add_argument("--surf-python", default=".peers/surf/bin/python")
    parser.add_argument("--repeats", type=int, default=3, help="of jobs that take seconds")
    args = parser.parse_args()
    if not args.run and {"predict", "one_photo"} & set(args.jobs):
        parser.error("the jobs predict and one_photo need --run")
    runtime.tune_memory()
    runtime.configure(DEFAULT_FOLDER, deterministic=True)

    rows = []
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            peers = args.peer_python, args.surf_python
            setup = Setup(args.data.resolve(), args.run, Path(scratch), *peers, args.repeats)
            for row in JOBS[job](setup):
                print(row, flush=True)
                rows.append(row)
    Table("Medians; a ratio above 1 is a lead", rows).show(limit=len(rows))


if __name__ == "__main__":
    main()
