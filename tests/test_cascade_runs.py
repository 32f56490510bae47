"""The cascade from files to results, with real networks and checkpoints."""

import logging
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.numpy

import cascade3wd
from cascade3wd import backbones, selection
from cascade3wd.stages.model import Model
from cascade3wd_core.data import decode
from cascade3wd_core.data.identity import identify
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import files
from tests.helpers import FIXTURES, ROOT, TINY, read_csv, results, run, write_photos
from tests.seeded import seeded_tensors


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    run(*TINY, f"--data={photos}", f"--workdir={workdir}")
    return workdir


def fitted(workdir):
    """Every number that training produced."""
    cascade = cascade3wd.load(workdir)
    weights = [model.weights for model in cascade.models.values()]
    decisions = (workdir / "decisions/decisions.json").read_bytes()
    return files.fingerprint(*jax.tree.leaves(weights), cascade.decisions.groups, decisions)


def test_a_run_learns_and_writes_the_papers_tables(trained, photos):
    found = results(trained)
    # The base must do as well as the nearest class mean of the same pixels, and pair up the kinds.
    known, scored = ([*sorted(photos.glob(f"{split}/*/*.png"))] for split in ("train", "test"))
    means = decode.batch(known, (16, 16)).reshape(4, 40, -1).mean(axis=1)
    distances = np.square(decode.batch(scored, (16, 16)).reshape(60, 1, -1) - means).sum(axis=-1)
    stored = cascade3wd.probabilities(trained)
    assert found["test"]["top1_error"] <= 100 * np.mean(distances.argmin(axis=1) != stored.labels)
    assert (stored.final.argmax(axis=1) // 2 == stored.labels // 2).all()
    assert [row["classes"] for row in found["tables"]["groups"]] == [
        "Coat, Pullover",
        "Sandal, Sneaker",
    ]
    assert [row["threshold"] for row in found["tables"]["thresholds"]] == [0.25, 0.3, 0.4]
    assert "raised to 0.25" in found["remarks"][-1]
    for name in ("groups", "flips", "crl", "thresholds"):
        assert len(read_csv(trained / f"tables/{name}.csv")) == len(found["tables"][name])
        assert r"\toprule" in (trained / f"tables/{name}.tex").read_text()
    net = sum(row["repairs"] - row["breaks"] for row in found["tables"]["flips"])
    assert found["variants"]["3wd"]["gain"] == pytest.approx(100 * net / 60, abs=1e-3)
    assert list(trained.glob("base/tensorboard/events.*"))


def test_one_seed_repeats_exactly_and_another_does_not(trained, photos, tmp_path):
    for seed in (0, 1):
        flags = [
            f"--config.seed={seed}",
            f"--cache_dir={tmp_path}/cache",
            f"--workdir={tmp_path}/{seed}",
        ]
        run(*TINY, f"--data={photos}", *flags)
    same, other = ((tmp_path / f"{seed}/results.json").read_bytes() for seed in (0, 1))
    assert other != same == (trained / "results.json").read_bytes()


@pytest.mark.parametrize("from_images", [False, True])
def test_evaluate_repeats_the_results(trained, photos, tmp_path, from_images):
    run(
        "--mode=evaluate",
        f"--workdir={trained}",
        f"--output={tmp_path}",
        *[f"--data={photos}"] * from_images,
    )
    assert (tmp_path / "results.json").read_bytes() == (trained / "results.json").read_bytes()


def test_evaluate_takes_other_trials_and_leaves_the_run_alone(trained, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in trained.rglob("*")}
    flags = ["--config.trials.count=3", "--config.trials.seed=5", "--config.trials.thresholds=0.35"]
    run("--mode=evaluate", f"--workdir={trained}", f"--output={tmp_path}", *flags)
    assert [
        row["trial"] for row in read_csv(tmp_path / "trials.csv") if row["variant"] == "crl at 0.35"
    ] == [*"012"]
    with pytest.raises(UserError, match="is a run folder"):
        run("--mode=evaluate", f"--workdir={trained}", f"--output={trained}", *flags)
    assert before == {path: path.stat().st_mtime_ns for path in trained.rglob("*")}


def test_reuse_trains_the_base_once_and_a_group_of_one_needs_no_expert(trained, photos, tmp_path):
    run(
        *TINY,
        "--config.groups.count=3",
        f"--data={photos}",
        f"--workdir={tmp_path}",
        f"--reuse={trained}",
    )
    assert (tmp_path / "base/done.json").read_bytes() == (trained / "base/done.json").read_bytes()
    assert sorted(row["expert_error"] is None for row in results(tmp_path)["tables"]["groups"]) == [
        False,
        True,
        True,
    ]
    assert len(list(tmp_path.glob("experts/*"))) == 1


def test_shuffled_test_labels_change_nothing_that_was_fitted(trained, photos, tmp_path):
    rows = read_csv(trained / "data/splits.csv")
    test = [row for row in rows if row["split"] == "test"]
    for row, label in zip(
        test, np.random.default_rng(0).permutation([r["label"] for r in test]), strict=True
    ):
        row["label"] = label
    lines = [f"{photos}/{row['path']},{row['label']},{row['split']}" for row in rows]
    (tmp_path / "shuffled.csv").write_text("\n".join(["path,label,split", *lines]))
    run(*TINY, f"--data={tmp_path}/shuffled.csv", f"--workdir={tmp_path}/run")
    assert fitted(tmp_path / "run") == fitted(trained)
    assert results(tmp_path / "run")["test"] != results(trained)["test"]


def test_changed_data_is_refused_by_name(trained, photos, tmp_path):
    (shutil.copytree(photos, tmp_path / "data") / "train/Coat/3.png").unlink()
    with pytest.raises(UserError, match=r"Removed: train/Coat/3\.png"):
        run(*TINY, f"--data={tmp_path}/data", f"--workdir={trained}")


def test_13_images_score_the_same_at_any_batch(trained, photos):
    base = Model.load(trained / "base")
    pixels = np.stack(
        [decode.decode(p, [base.spec.size])[0] for p in sorted(photos.rglob("*.png"))[::23][:13]]
    )
    one, four, many = (
        base.from_features(pixels, np.arange(13), size).probabilities for size in (1, 4, 32)
    )
    assert one.shape == (13, 1, 4) and len(np.unique(one[:, 0, 0])) == 13
    np.testing.assert_allclose(one, four, atol=1e-5)
    np.testing.assert_allclose(one, many, atol=1e-5)


def test_predict_gives_the_reported_error(trained, photos, tmp_path):
    run(
        "--mode=predict",
        f"--workdir={trained}",
        f"--data={photos}/test",
        f"--output={tmp_path}/out.csv",
    )
    wrong = [row["label"] != row["path"].split("/")[0] for row in read_csv(tmp_path / "out.csv")]
    assert 100 * np.mean(wrong) == pytest.approx(results(trained)["test"]["top1_error"], abs=1e-3)


def test_an_expert_sees_only_deferred_images_and_no_count_compiles_anew(
    trained, photos, monkeypatch, caplog
):
    cascade, paths = cascade3wd.load(trained), sorted(photos.glob("test/*/*.png"))
    cascade.decisions.config.gate.policy = "3wd"
    cascade.predict(paths)
    seen, original = [], Model.from_pixels

    def counting(model, pixels, rows):
        seen.append(len(rows) * (model is not cascade.models["base"]))
        return original(model, pixels, rows)

    monkeypatch.setattr(Model, "from_pixels", counting)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        decisions = [p.decision for count in (1, 37) for p in cascade.predict(paths[:count])]
    assert 0 < sum(seen) == decisions.count("expert") < len(decisions)
    assert "Compiling" not in caplog.text


def test_an_exported_network_runs_at_any_batch(trained, photos, tmp_path):
    run("--mode=export", f"--workdir={trained}", f"--output={tmp_path}/export")
    serialised = (tmp_path / "export/base/network.jaxexport").read_bytes()
    assert bytes(ROOT) not in serialised
    program = jax.export.deserialize(bytearray(serialised))
    pixels = np.stack(
        [decode.decode(p, [(16, 16)])[0] for p in sorted(photos.glob("test/*/*.png"))[:5]]
    )
    expected = cascade3wd.probabilities(trained).stages["base"]
    for count in (1, 5):
        np.testing.assert_allclose(program.call(pixels[:count])[:, 0], expected[:count], atol=1e-5)


def test_room_for_the_trunks_outputs_is_checked_before_decoding(photos, tmp_path):
    weights = tmp_path / "googlenet.safetensors"
    layout = files.read_json(FIXTURES / "layouts.json")["googlenet"]
    safetensors.numpy.save_file(seeded_tensors(layout), weights)
    # 300 photos take 3.7 MB as pixels, and 7.4 MB more as the stem's 8×8×192 outputs.
    with pytest.raises(UserError, match=r"needs 0\.0111 GB"):
        run(
            "--config=cascade_paper",
            f"--config.base.weights={weights}",
            "--config.base.size=64,64",
            "--config.base.trained_blocks=9",
            f"--data={photos}",
            f"--workdir={tmp_path}/run",
            f"--cache_dir={tmp_path}/cache",
            "--cache_gb=0.01",
        )
    assert not list(tmp_path.glob("cache/arrays/*"))


def test_bfloat16_keeps_float32_weights_and_nearly_the_same_answers(trained, photos, tmp_path):
    run(*TINY, "--config.precision=bfloat16", f"--data={photos}", f"--workdir={tmp_path}")
    ours, exact = (cascade3wd.probabilities(w).stages["base"] for w in (tmp_path, trained))
    assert 1e-4 < np.abs(ours - exact).mean() < 0.02
    weights = jax.tree.leaves(Model.load(tmp_path / "base").weights)
    assert {leaf.dtype for leaf in weights} == {np.dtype("float32")}


def test_a_diverging_loss_stops_with_a_message(photos, tmp_path):
    with pytest.raises(UserError, match="stopped being finite"):
        run(
            *TINY,
            "--config.base.train.learning_rate=1e30",
            f"--data={photos}",
            f"--workdir={tmp_path}",
        )


def test_a_tfds_data_set_of_two_classes_trains(tmp_path, monkeypatch):
    root = write_photos(tmp_path / "photos", 30, {"Bag": "Bag", "Trouser": "Trouser"})
    environment = os.environ | {"TFDS_DATA_DIR": str(tmp_path / "tfds")}
    subprocess.run(
        [sys.executable, ROOT / "tests/prepare_tfds.py", root], env=environment, check=True
    )
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", environment["TFDS_DATA_DIR"])
    monkeypatch.setenv("TFDS_DATA_DIR", environment["TFDS_DATA_DIR"])
    run(*TINY, "--config.groups.count=1", "--data=tfds:shop_photos", f"--workdir={tmp_path}/run")
    found = results(tmp_path / "run")
    assert [(row["class"], row["images"]) for row in found["tables"]["classes"]] == [
        ("Bag", 3),
        ("Trouser", 3),
    ]
    truth = {identify(path, [(8, 8)]).digest: path.parent.name for path in root.glob("*/*.png")}
    recorded = read_csv(tmp_path / "run/data/splits.csv")
    assert {row["pixels"]: row["label"] for row in recorded} == truth
    assert files.read_arrays(tmp_path / "run/base/curves.npz")["loss"][-5:].mean() < 0.3


def test_the_small_cascade_selects_photos_freezes_trunks_and_reviews(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "FEWEST", 120)
    monkeypatch.setattr(selection, "FEWEST_PER_CLASS", 0)
    small = [
        "--config.base.size=64,64",
        "--config.experts.network.size=28,28",
        "--config.base.train.epochs=5",
        "--config.experts.train.epochs=5",
        "--config.review.max_error=0.15",
    ]
    try:
        run("--config=cascade_small", *small, f"--data={photos}", f"--workdir={tmp_path}/run")
    except UserError as error:
        if "Hugging Face" not in str(error):
            raise
        pytest.skip(str(error))
    found, cascade = results(tmp_path / "run"), cascade3wd.load(tmp_path / "run")
    assert found["test"]["top1_error"] == found["variants"]["cascade"]["top1_error"] < 35
    assert found["review"]["certified"] and found["review"]["images"] == 80

    steps = [len(np.load(p)["loss"]) for p in sorted(tmp_path.glob("run/**/curves.npz"))]
    assert steps == [50, 38]  # Five epochs in batches of 16, over 160 photos and over 120.

    source, base = backbones.resolve("mobilenet_v3", "hub"), cascade.models["base"]
    pretrained = backbones.starting_weights(jax.random.key(0), base.spec, source)
    assert files.fingerprint(*jax.tree.leaves(base.weights.trunk)) == files.fingerprint(
        *jax.tree.leaves(pretrained.trunk)
    )
    assert base.origin == source.origin and len(base.origin["revision"]) == 40
    decisions = [p.decision for p in cascade.predict(sorted(photos.glob("test/*/*.png")))]
    assert 100 * np.mean(np.array(decisions) != "review") == pytest.approx(
        found["review"]["answered"], abs=1e-3
    )
