"""Run folders and exports of every format so far open whole, and answer as they did."""

import shutil

import jax
import numpy as np
import pytest

from tests.helpers import FIXTURES, read_csv, results, run, write_unseen_photos
from workbench.run import FORMAT

STORED = sorted(path.parent for path in FIXTURES.glob("format_*/*/run.json"))
RUNS = [folder for folder in STORED if folder.suffix != ".export"]


def name(folder):
    return str(folder.relative_to(FIXTURES))


def test_every_format_has_a_run_of_each_method():
    for number in range(1, FORMAT + 1):
        assert {f"format_{number}/cascade", f"format_{number}/bovw"} <= set(map(name, RUNS))


@pytest.mark.parametrize("folder", STORED, ids=name)
def test_it_predicts_the_same(folder, tmp_path):
    workdir = shutil.copytree(folder, tmp_path / "run")
    photos, output = write_unseen_photos(tmp_path / "photos"), tmp_path / "labels.csv"
    run("--mode=predict", f"--workdir={workdir}", f"--data={photos}", f"--output={output}")
    changes = []
    for now, then in zip(read_csv(output), read_csv(folder.with_suffix(".csv")), strict=True):
        for column in ("path", "label", "decision"):
            assert now[column] == then[column]
        changes.append(abs(float(now["confidence"]) - float(then["confidence"])))
    # The paper's words are hard choices, a few of which flip with another JAX's rounding.
    assert np.median(changes) < 1e-3
    assert max(changes) < (0.1 if folder.name == "bovw_paper" else 1e-3)


@pytest.mark.parametrize("folder", RUNS, ids=name)
def test_it_evaluates_the_same(folder, tmp_path):
    workdir = shutil.copytree(folder, tmp_path / "run")
    run("--mode=evaluate", f"--workdir={workdir}", f"--output={tmp_path}/scores")
    now, then = (
        jax.tree.leaves([found["test"], found["variants"]])
        for found in map(results, (tmp_path / "scores", folder))
    )
    assert now == pytest.approx(then, abs=1e-3)
