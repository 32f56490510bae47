"""Data sets that TFDS has really prepared."""

import os
import subprocess
import sys

import pytest

from cascade3wd_core.data.listing import Templates
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.errors import UserError
from tests.helpers import CONFUSABLE, FIXTURES, PLUGIN, ROOT, read_csv, results, run, write_photos


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    command = [sys.executable, ROOT / "tests/prepare_tfds.py", write_photos(root / "photos", 40)]
    subprocess.run(command, env=os.environ | {"TFDS_DATA_DIR": str(root / "sets")}, check=True)
    return str(root / "sets")


@pytest.fixture(autouse=True)
def data_dir(prepared, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", prepared)
    monkeypatch.setenv("TFDS_DATA_DIR", prepared)


def test_the_imagenet_preset_runs_on_a_look_alike_and_is_scored_on_its_validation(tmp_path):
    small = ["backbone=tiny", "size=16,16", "train.epochs=10", "train.batch_size=16"]
    flags = [PLUGIN, "--data=tfds:imagenet2012", f"--workdir={tmp_path}/run"]
    run(
        "--config=cascade_imagenet",
        *flags,
        *(f"--config.base.{setting}" for setting in small),
        "--config.experts.train.batch_size=16",
        "--config.groups.count=2",
    )
    splits = {
        (r["path"].split("/")[0], r["split"]) for r in read_csv(tmp_path / "run/data/splits.csv")
    }
    assert splits == {("train", "train"), ("train", "validation"), ("validation", "test")}
    trained = results(tmp_path / "run")
    assert trained["tables"].keys() >= {"groups", "flips", "crl", "thresholds"}
    assert trained["test"]["images"] == 20 and trained["test"]["top1_error"] < 50

    run("--mode=evaluate", *flags, f"--output={tmp_path}/scores")
    assert results(tmp_path / "scores")["test"] == pytest.approx(trained["test"], abs=0.01)
    run("--mode=predict", *flags, f"--output={tmp_path}/labels.csv")
    assert sum(row["path"].startswith("test/") for row in read_csv(tmp_path / "labels.csv")) == 20


def test_a_set_without_supervised_keys_is_labelled_by_a_named_feature(tmp_path):
    stored = f"--workdir={FIXTURES}/format_1/bovw"
    run("--mode=predict", stored, "--data=tfds:unsupervised", f"--output={tmp_path}/labels.csv")
    assert len([row for row in read_csv(tmp_path / "labels.csv") if row["label"]]) == 160
    with pytest.raises(UserError, match="about/kind, about/size, as in --label_from=about/kind"):
        list_source("tfds:unsupervised")
    with pytest.raises(UserError, match=r"names \{colour\}, which unsupervised has nowhere"):
        list_source("tfds:unsupervised", Templates(label="colour"))
    listing = list_source("tfds:unsupervised", Templates("", "about/kind", "{about/sku}"))
    assert {*listing.labels} == {*CONFUSABLE} and {*listing.products} == {*map(str, range(40))}
    both = list_source("tfds:unsupervised", Templates(label="{about/kind}/{about/size}"))
    assert len({*both.labels}) == 8 and "Coat/large" in both.labels
