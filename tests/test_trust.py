"""Scores and certificates of whole runs, on data that would flatter them."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import bovw
from cascade3wd_core.errors import UserError
from tests.helpers import ROOT, TINY_BOVW, read_csv, results, run, sample_photos, write_photos

DISTINCT = {name: name for name in ("Bag", "Trouser", "Sneaker", "Shirt", "Dress")}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    write_photos(root / "photos", 60, DISTINCT)
    run(*TINY_BOVW, f"--data={root}/photos", f"--workdir={root}/run")
    return root


def test_a_real_certificate_holds_on_new_photos_and_in_an_export(shop, tmp_path):
    review = results(shop / "run")["review"]
    assert review["certified"] and review["images"] == 270  # Validation, and training left out.
    run("--mode=export", f"--workdir={shop}/run", f"--output={tmp_path}/export")
    truth = np.repeat([*DISTINCT], 100)
    photos = np.concatenate([sample_photos(name, 100, 60) for name in DISTINCT])
    predictions = bovw.load(tmp_path / "export").predict(photos)
    labels, confidences, answered, familiar = map(
        np.array,
        zip(
            *((*p[1:3], p.decision == "accept", p.reason != "unfamiliar") for p in predictions),
            strict=True,
        ),
    )
    assert (answered == ((confidences >= review["threshold"]) & familiar)).all()
    assert 0.7 < answered.mean() < 1 and np.mean(labels[answered] != truth[answered]) <= 0.05


def test_a_missed_target_is_said_to_be_missed(shop, tmp_path):
    write_photos(tmp_path / "photos", 40, {"Bag": "Bag", "Shirt": "Dress"}, start=60)
    flags = [f"--data={tmp_path}/photos", f"--output={tmp_path}/scores"]
    run("--mode=evaluate", f"--workdir={shop}/run", *flags)
    found = results(tmp_path / "scores")
    assert found["review"]["target_met"] is False and found["test"]["classes"] == 2
    assert "was missed" in found["remarks"][0] and "certified" not in found["remarks"][0]


def test_evaluate_leaves_out_fitted_photos_and_their_near_copies(shop, tmp_path):
    photos = shutil.copytree(shop / "photos", tmp_path / "photos")
    for path in sorted(photos.glob("*/*.png")):
        ImageOps.mirror(Image.open(path)).resize((56, 56)).save(
            path.with_suffix(".jpg"), quality=90
        )
        path.unlink()
    run("--mode=evaluate", f"--workdir={shop}/run", f"--data={photos}", f"--output={tmp_path}/out")
    assert results(tmp_path / "out")["test"]["images"] == results(shop / "run")["test"]["images"]


def test_too_few_photos_go_to_review_with_their_labels(tmp_path, caplog):
    write_photos(tmp_path / "photos", 10, {"Bag": "Bag", "Trouser": "Trouser"})
    flags = [f"--data={tmp_path}/photos", f"--workdir={tmp_path}/run"]
    run(*TINY_BOVW, *flags)
    assert re.search(r"needs about \d+ more photos", results(tmp_path / "run")["remarks"][0])
    run("--mode=predict", *flags, f"--output={tmp_path}/labels.csv")
    rows = read_csv(tmp_path / "labels.csv")
    assert all(row["decision"] == "review" and row["path"].startswith(row["label"]) for row in rows)
    assert "could certify no threshold" in caplog.text


def test_one_products_photos_are_one_trial(shop, tmp_path):
    rows = [f"{shop}/photos/{n}/{i}.png,{n},{n}{i // 6}" for n in DISTINCT for i in range(60)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,sku", *rows]))
    flags = [*TINY_BOVW, f"--data={tmp_path}/labels.csv", f"--workdir={tmp_path}/run"]
    run(*flags, "--product_from={sku}")
    found = results(tmp_path / "run")
    assert (found["test"]["images"], found["test"]["units"]) == (30, 5)
    assert found["test"]["top1_error_high"] > 50 and not found["review"]["certified"]
    with pytest.raises(UserError, match="started on other data"):
        run(*flags)
    with pytest.raises(UserError, match="was trained with products"):
        run("--mode=evaluate", *flags[-2:])


def test_reuse_takes_nothing_that_edited_code_would_make_differently(shop, tmp_path):
    for name in ("bovw", "cascade3wd", "cascade3wd_core"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "launch.py", tmp_path)

    def train(workdir):
        flags = [f"--data={shop}/photos", f"--workdir={workdir}", f"--reuse={shop}/run"]
        command = [sys.executable, "launch.py", *TINY_BOVW, *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert "Taking the step 'model'" in train("same").stderr
    ridge = tmp_path / "bovw/ridge.py"
    ridge.write_text(ridge.read_text().replace("PENALTY = 0.07", "PENALTY = 7"))
    assert "Not taking the step 'model'" in train("edited").stderr
    assert results(tmp_path / "edited") != results(tmp_path / "same") == results(shop / "run")
