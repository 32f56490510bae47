"""Trains the preset `cascade` twice from seeded weights, which needs no download.

python -m benchmarks.seeded_cascade DATA RUNS_FOLDER [FLAGS]

It checks a machine: both runs must agree byte for byte, and `predict` with what they stored.
"""

import sys
from pathlib import Path

import jax
import numpy as np

import cascade3wd
from benchmarks.common import launch, results, save_as_pytorch
from cascade3wd import backbones
from cascade3wd_core.data.sources import list_source

BACKBONES = {"base": "mobilenet_v3", "experts.network": "dinov2_small", "strong": "siglip"}


def main(data: str, runs: Path, more: list[str]) -> None:
    runs.mkdir(parents=True)
    flags = ["--config=cascade", f"--data={data}", *more]
    for place, name in BACKBONES.items():
        spec = backbones.Spec(backbones.resolve(name, "random").backbone, (224, 224), classes=2)
        save_as_pytorch(
            backbones.random_weights(jax.random.key(0), spec), runs / f"{name}.safetensors"
        )
        flags += [
            f"--config.{place}.backbone={name}",
            f"--config.{place}.weights={runs / name}.safetensors",
        ]
    for name in "ab":
        seconds = launch(*flags, f"--workdir={runs / name}", f"--cache_dir={runs}/cache_{name}")
        print(f"Run {name}: {seconds:.0f} s", flush=True)
    for file in ("results.json", "probabilities/test.npz"):
        print(
            file, "repeats:", (runs / "a" / file).read_bytes() == (runs / "b" / file).read_bytes()
        )
    found = results(runs / "a")
    print(found["test"], found["variants"]["cascade"], found["review"], sep="\n")

    listing, stored = list_source(data), cascade3wd.probabilities(runs / "a")
    row_of = {name: row for row, name in enumerate(listing.names)}
    said = cascade3wd.load(runs / "a").predict(listing.photo(row_of[p]) for p in stored.paths)
    gaps = np.abs([p.confidence for p in said] - stored.final.max(axis=1))
    print(f"`predict` differs from the stored confidences by at most {gaps.max():.2g}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
