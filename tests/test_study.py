"""The bag-of-words paper's study, at a small scale."""

import numpy as np
import pytest

from tests.helpers import read_csv, results, run, write_photos


def test_the_study_gives_every_row_and_evaluate_repeats_it(tmp_path):
    photos = write_photos(
        tmp_path / "photos", 16, {"Bag": "Bag", "Sneaker": "Sneaker", "Dress": "Dress"}
    )
    small = [
        "--config.size=64,64",
        "--config.train_per_class=8",
        "--config.words=20",
        "--config.colour_weights=0.25,1",
    ]
    study = ["--config.study.runs=2", "--config.study.words=10,20"]
    run("--config=bovw_paper", *small, *study, f"--data={photos}", f"--workdir={tmp_path}/run")

    found = results(tmp_path / "run")
    assert {"sift", "surf", "surf_spm", "hog", "proposed"} < set(found["variants"])
    assert len(found["variants"]) == 17 and found["test"]["images"] == 24
    assert found["variants"]["proposed"]["top1_error"] < 35  # Chance is 67.

    trials = [row for row in read_csv(tmp_path / "run/trials.csv") if row["words"] == "20"]
    errors = {
        name: [float(r["top1_error"]) for r in trials if r["variant"] == name]
        for name in ("surf", "proposed")
    }
    assert found["tables"]["claims"][0]["gain"] == pytest.approx(
        np.mean(errors["surf"]) - np.mean(errors["proposed"]), abs=1e-3
    )

    run("--mode=evaluate", f"--workdir={tmp_path}/run", f"--output={tmp_path}/again")
    assert results(tmp_path / "again") == found
