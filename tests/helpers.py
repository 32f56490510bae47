"""Real photos on disk, and the real command line."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from cascade3wd import cli
from cascade3wd_core.data.sources import SAMPLE

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"

# The smallest cascade that still has every step, on a backbone that compiles in a moment.
PLUGIN = "--plugins=tests.tiny"
TINY = [
    PLUGIN,
    "--config=demo",
    "--config.base.backbone=tiny",
    "--config.base.size=16,16",
    "--config.base.train.epochs=15",
    "--config.base.train.batch_size=16",
    "--config.base.train.learning_rate=0.005",
    "--config.groups.count=2",
    "--config.experts.train.epochs=6",
    "--config.experts.train.batch_size=16",
]
# Then a shared expert, and a head on a frozen trunk.
THREE_STAGES = [
    *TINY,
    "--config.base.train.epochs=3",
    "--config.stages=base,experts,last",
    "--config.experts.shared=true",
    "--config.experts.network.backbone=tiny",
    "--config.experts.network.weights=random",
    "--config.experts.network.size=16,16",
    "--config.experts.train.learning_rate=0.005",
    "--config.last.backbone=tiny",
    "--config.last.weights=random",
    "--config.last.size=28,28",
    "--config.gate.policy=confidence_pooled",
    "--config.gate.budget=0.6",
]
# The default preset, whose kernel heads make do with random features.
TINY_DEFAULT = [
    PLUGIN,
    "--config=cascade",
    *(
        f"--config.{place}.{setting}"
        for place, side in [("base", 16), ("experts.network", 20), ("strong", 28)]
        for setting in ("backbone=tiny", "weights=random", f"size={side},{side}")
    ),
]
TINY_BOVW = ["--config=bovw", "--config.size=32,32", "--config.words=8"]
CONFUSABLE = {"Pullover": "Pullover", "Coat": "Coat", "Sandal": "Sandal", "Sneaker": "Sneaker"}


def sample_photos(name, count, start=0):
    """Photos of one class of the bundled sample, dark on white like a shop's."""
    with np.load(SAMPLE) as sample:
        return 255 - sample["images"][sample["labels"] == name][start : start + count]


def write_photos(root, count, classes=CONFUSABLE, start=0):
    """A folder for each key of `classes`, with photos of the sample's class that it maps to."""
    for folder, name in classes.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index, photo in enumerate(sample_photos(name, count, start), start):
            Image.fromarray(photo).save(root / folder / f"{index}.png")
    return root


def write_unseen_photos(root):
    """Photos that no test trains on. Predictions of them are on record, so they never change."""
    return write_photos(root, 6, start=100)


def start(*flags, devices=1, cwd=None, prefix=()):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [*prefix, sys.executable, ROOT / "launch.py", *flags]
    return subprocess.Popen(
        command,
        cwd=cwd,
        env=environment,
        text=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def run(*flags):
    """Runs launch.py's job in this process, where compiled programs are shared between tests."""
    cli.FLAGS.unparse_flags()
    cli.launch(*cli.parse_flags(["launch.py", *map(str, flags)]))


def results(folder):
    return json.loads((folder / "results.json").read_text())


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
