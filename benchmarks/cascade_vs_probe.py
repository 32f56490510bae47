"""The preset `cascade` beside the SigLIP 2 probe: error, and time to train.

python -m benchmarks.cascade_vs_probe DATA_FOLDER RUNS_FOLDER --peer-python PYTHON

Run nothing else meanwhile. On myntra37 the probe takes most of an hour, so `--known FOLDER` may
hold its test predictions as myntra37_probe.csv. It is then not timed there.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np

import cascade3wd
from benchmarks.common import ROOT, SETS, SOURCES, launch, results, timed
from cascade3wd_core import metrics
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store import files
from cascade3wd_core.tables import Row, Table

PROBE = ROOT / "benchmarks/peers/siglip_probe.py"


def measure(source: Path, folder: Path, python: str, known: Path | None) -> Row:
    listing, head = list_source(source), folder / "head.npz"
    run = f"--workdir={folder}/run", f"--cache_dir={folder}/cache"
    ours = launch("--config=cascade", f"--data={source}", *run)
    stored = cascade3wd.probabilities(folder / "run")
    path_of = dict(zip(listing.names, map(listing.photo, range(len(listing))), strict=True))
    tested = [path_of[name] for name in stored.paths]

    theirs = to_head = None
    if known:
        with known.open() as file:
            said = {str(path_of[row["path"]]): row["prediction"] for row in csv.DictReader(file)}
        classes = np.array(stored.classes)  # Any head of this shape takes as long.
        np.savez(head, kernel=np.zeros((768, len(classes))), bias=0, classes=classes)
    else:
        start = time.time()
        theirs, printed = timed(python, PROBE, "train", source, head)
        said, to_head = json.loads(printed)["predictions"], json.loads(printed)["ready"] - start

    files.write_json(folder / "probe.json", labels := [said[str(path)] for path in tested])
    wrong, found = np.array(stored.classes)[stored.labels] != labels, results(folder / "run")
    return {
        "error": found["test"]["top1_error"],
        "probe_error": metrics.percent(wrong),
        **metrics.paired_gain(wrong, stored.final.argmax(axis=1) != stored.labels).named("gain"),
        "answered": found["review"]["answered"],
        "answered_error": found["review"]["error"],
        "train_and_test": ours,
        "probe_train_and_test": theirs,
        "probe_to_head": to_head,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--peer-python", default=".peers/torch/bin/python")
    parser.add_argument("--known", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    args = parser.parse_args()
    rows = []
    for name in args.sets:
        folder, source = args.runs.resolve() / name, args.data.resolve() / SOURCES[name]
        if not (folder / "row.json").exists():
            known = args.known and name == "myntra37" and args.known / f"{name}_probe.csv"
            folder.mkdir(parents=True)
            files.write_json(folder / "row.json", measure(source, folder, args.peer_python, known))
        rows.append({"set": name} | files.read_json(folder / "row.json"))
        print(rows[-1], flush=True)
    Table(
        "Test error (%), the gain over the probe with its paired interval, and seconds", rows
    ).show()


if __name__ == "__main__":
    main()
