"""The preset `cascade_small` beside a full timm fine-tune, from files to predictions.

python -m benchmarks.cascade_vs_timm DATA_FOLDER RUNS_FOLDER [--peer-python PYTHON]

Each seed is a run folder in RUNS_FOLDER, and finished ones are kept. The first is timed, with cold
caches; the others share its cache. Time nothing else on the machine meanwhile.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, SOURCES, launch, open_run, results, timed
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.observations import Observations
from cascade3wd_core import metrics
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Table

TIMM = {
    "myntra37": ["--size", 128, 96, "--batch", 64, "--epochs", 4],
    "groceries25": ["--size", 224, 224, "--batch", 32, "--epochs", 5],
    "clothing": ["--size", 224, 224, "--batch", 32, "--epochs", 5],
}


def mistakes(run: Run) -> dict[str, np.ndarray]:
    """Which test images each deterministic row gets wrong."""
    decisions, test = Decisions.load(run), Observations.stored(run, "test")
    return {
        name: decisions.answer(test, name).argmax(axis=1) != test.labels
        for name in decisions.policies
        if name != "crl"
    }


def comparison(name: str, runs: list[Run]) -> Table:
    variants, wrong = [results(run.path)["variants"] for run in runs], [*map(mistakes, runs)]

    def mean(variant: str, figure: str) -> float:
        return float(np.mean([each[variant][figure] for each in variants]))

    def lead(variant: str) -> metrics.Interval:
        if variant not in wrong[0]:
            return metrics.Interval(
                mean(variant, "top1_error") - mean("cascade", "top1_error"), None, None
            )
        return metrics.paired_gain(
            *(np.mean([w[v] for w in wrong], axis=0) for v in (variant, "cascade"))
        )

    rows = [
        {
            "variant": variant,
            "error": mean(variant, "top1_error"),
            "spread": metrics.spread(np.array([each[variant]["top1_error"] for each in variants])),
            "deferred": mean(variant, "deferred"),
            "million_multiply_adds": round(mean(variant, "multiply_adds") / 1e6),
            **lead(variant).named("cascade_lead"),
        }
        for variant in variants[0]
    ]
    return Table(
        f"{name}: mean of {len(runs)} seeds; the intervals are paired over test images", rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--peer-python", help="the peers' Python; without it, timm is left out")
    parser.add_argument("--sets", nargs="+", choices=TIMM, default=list(TIMM))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.sets:
        source, runs = (
            args.data / SOURCES[name],
            [open_run(args.runs / f"{name}_{seed}") for seed in range(args.seeds)],
        )
        if args.peer_python:
            seconds, printed = timed(
                args.peer_python, ROOT / "benchmarks/peers/timm_finetune.py", source, *TIMM[name]
            )
            print(f"{name}, timm: {json.loads(printed)}, {seconds:.0f} s with start-up")
        for seed, run in enumerate(runs):
            if not (run.path / "report.html").exists():
                flags = [
                    f"--config.seed={seed}",
                    f"--data={source}",
                    f"--cache_dir={args.runs}/cache_{name}",
                ]
                seconds = launch("--config=cascade_small", *flags, f"--workdir={run.path}")
                print(
                    f"{name}, seed {seed}: {seconds:.0f} s, {'warm' if seed else 'cold'}",
                    flush=True,
                )
        comparison(name, runs).show()
        for run in runs:
            print(f"{run.path.name}: {results(run.path)['review']}")


if __name__ == "__main__":
    main()
