"""Draws docs/frontiers.svg from the runs of `cascade_vs_probe`, with the peers marked.

python -m benchmarks.frontiers RUNS_FOLDER TIMM_ERROR TIMM_ERROR TIMM_ERROR
"""

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.common import ROOT, SETS, results
from benchmarks.speed.fine_tuning import TIMM
from benchmarks.speed.networks import named
from cascade3wd import backbones
from cascade3wd_core.store import files

LINES = {
    "cascade": "ours",
    "confidence_pooled": "confidence, same pool",
    "confidence": "confidence",
}


def main(runs: Path, timm_errors: list[float]) -> None:
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "docs"})
    figure = Figure((10, 3.4), layout="constrained")
    probe_cost = backbones.multiply_adds(named("siglip", (224, 224)))
    for axes, name, timm in zip(figure.subplots(1, 3), SETS, timm_errors, strict=True):
        found = results(runs / name / "run")
        for policy, label in LINES.items():
            rows = [row for row in found["tables"]["frontier"] if row["policy"] == policy]
            costs = [row["multiply_adds"] / 1e9 for row in rows]
            axes.plot(costs, [row["top1_error"] for row in rows], ".-", label=label, lw=1.1)
        default = found["variants"]["cascade"]
        probe = files.read_json(runs / name / "row.json")["probe_error"]
        timm_cost = backbones.multiply_adds(named("mobilenet_v3", TIMM[name].size))
        marks = {
            "the preset": (default["multiply_adds"], default["top1_error"], "C0*"),
            "SigLIP 2 probe": (probe_cost, probe, "ks"),
            "timm fine-tune": (timm_cost, timm, "kD"),
        }
        for label, (cost, error, style) in marks.items():
            axes.plot(cost / 1e9, error, style, label=label, ms=12 if "*" in style else 5)
        axes.set(title=name, xlabel="Billion multiply-adds an image", ylabel="Test error (%)")
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(ROOT / "docs/frontiers.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*map(float, sys.argv[2:])])
