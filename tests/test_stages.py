"""Cascades of one and of three stages, the Python API, and experiments without retraining."""

import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special

import bovw
import cascade3wd
from cascade3wd import presets
from cascade3wd.stages.model import Model
from cascade3wd_core.errors import UserError
from tests.helpers import (
    CONFUSABLE,
    FIXTURES,
    THREE_STAGES,
    read_csv,
    results,
    run,
    sample_photos,
    write_photos,
)

ROWS = ["base", "3wd", "crl", "confidence", "ensemble", "expert_alone", "cascade"]
ROWS += ["confidence_pooled", "agreement", "learned", "oracle"]


@pytest.fixture(scope="module")
def three(photos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("three")
    run(*THREE_STAGES, f"--data={photos}", f"--workdir={workdir}")
    return workdir


def test_predicting_runs_each_stage_on_the_reported_share(three, photos, tmp_path, monkeypatch):
    run("--mode=export", f"--workdir={three}", f"--output={tmp_path}/export")
    stored, row = cascade3wd.probabilities(three), results(three)["variants"]["confidence_pooled"]
    counts, original = [], Model.from_pixels
    monkeypatch.setattr(
        Model,
        "from_pixels",
        lambda m, pixels, rows: counts.append(len(rows)) or original(m, pixels, rows),
    )
    predictions = cascade3wd.load(tmp_path / "export").predict(photos / p for p in stored.paths)
    assert [p.confidence for p in predictions] == pytest.approx(stored.final.max(axis=1), abs=1e-5)
    assert 100 * np.array(counts) / 60 == pytest.approx(
        [100, row["deferred"], row["to_last"]], abs=1e-3
    )
    assert 0 < counts[2] < counts[1] == sum(p.decision == "expert" for p in predictions)

    costs = [
        results(three)["variants"][name]["multiply_adds"]
        for name in ("base", "ensemble", "expert_alone")
    ]
    each = [costs[0], costs[1] - costs[0] - costs[2], costs[2]]
    assert row["multiply_adds"] == round(np.dot(counts, each) / 60)
    assert len(list(tmp_path.glob("export/**/network.jaxexport"))) == 3


def test_the_frontier_has_every_policy_from_the_base_to_all_stages(three):
    found, rows = results(three), read_csv(three / "tables/frontier.csv")
    assert [*found["variants"]] == [*dict.fromkeys(row["policy"] for row in rows)] == ROWS
    line = [row for row in found["tables"]["frontier"] if row["policy"] == "confidence"]
    costs = [row["multiply_adds"] for row in line]
    assert costs == sorted(costs) and len(set(costs)) > 5
    ends = [found["variants"][name]["top1_error"] for name in ("base", "expert_alone")]
    assert [line[0]["top1_error"], line[-1]["top1_error"]] == ends
    assert "confidence_pooled" in (three / "figures/frontier.svg").read_text()


def test_embeddings_logits_and_the_pure_function_agree(three, photos):
    model, stored = cascade3wd.load(three), cascade3wd.probabilities(three, "validation")
    paths = [photos / path for path in stored.paths[:16]]
    assert [*model.stages] == [*stored.stages] == ["base", "experts", "last"]
    for stage in ("experts", "last"):
        logits, (apply, params) = model.logits(paths, stage), model.function(stage)
        np.testing.assert_allclose(special.softmax(logits, 1), stored.stages[stage][:16], atol=1e-5)
        outputs = jax.jit(apply)(params, model.pixels(paths, stage))
        np.testing.assert_allclose(
            outputs.logits, logits, atol=0.02
        )  # The cache rounds to float16.
        np.testing.assert_allclose(
            outputs.embeddings, model.embed(paths, stage), rtol=1e-3, atol=1e-4
        )
    assert model.embed(paths[0]).shape == (1, 7 * 7 * 8)

    # The gradient reaches the frozen trunk, and predicts what a small step along it does.
    pixels = model.pixels(paths, "last")
    score = jax.jit(jax.value_and_grad(lambda params: apply(params, pixels).logits[:, 0].mean()))
    before, gradients = score(params)
    slope = gradients["patches"]["kernel"]
    step = 1e-3 * slope / np.linalg.norm(slope)
    after, _ = score(params | {"patches": {"kernel": params["patches"]["kernel"] + step}})
    assert after - before == pytest.approx(1e-3 * np.linalg.norm(slope), rel=0.05)
    with pytest.raises(UserError, match="Pick one of base, experts, last"):
        model.embed(paths, "strong")


def test_one_stage_trains_from_arrays_images_and_paths_alike(three, photos, tmp_path):
    paths = sorted(photos.glob("train/*/*.png"))
    labels = [len(path.parent.name) + path.parent.name.count("k") * 10 for path in paths]
    settings = {"stages": ["base"], "base.backbone": "tiny", "base.size": (28, 28)}
    settings |= {"base.trained_blocks": 0, "base.anchors": 200, "gate.policy": "cascade"}
    settings["base.train.epochs"] = 0
    forms = {
        "paths": paths,
        "arrays": np.stack([*map(Image.open, paths)]),
        "images": [*map(Image.open, paths)],
    }
    for name, form in forms.items():
        model = cascade3wd.train(
            form, labels, workdir=tmp_path / name, config="demo", settings=settings
        )
    found = results(tmp_path / "paths")
    assert found == results(tmp_path / "arrays") == results(tmp_path / "images")
    assert [*found["variants"]] == ["base", "cascade"] and model.classes == ["4", "6", "8", "17"]
    unseen = model.predict(sample_photos("Sneaker", 30, 100))
    assert {p.decision for p in unseen} == {"accept"} and sum(p.label == "17" for p in unseen) > 20
    with pytest.raises(UserError, match="160 photos, but 3 labels"):
        cascade3wd.train(paths, labels[:3], workdir=tmp_path / "short", config="demo")


def test_other_settings_evaluate_as_a_new_run_would_and_compare(three, photos, tmp_path):
    other = ["--config.gate.budget=0.2", "--config.review.max_error=0.3"]
    run("--mode=evaluate", f"--workdir={three}", *other[:1], f"--output={tmp_path}/cheap")
    run(
        *THREE_STAGES,
        *other[:1],
        f"--data={photos}",
        f"--workdir={tmp_path}/new",
        f"--reuse={three}",
    )
    assert results(tmp_path / "cheap") == results(tmp_path / "new") != results(three)

    run("--mode=evaluate", f"--workdir={three}", *other, f"--output={tmp_path}/careful")
    folders = [three, tmp_path / "cheap", tmp_path / "careful"]
    run("--mode=compare", *folders, f"--output={tmp_path}/all.csv")
    rows = read_csv(tmp_path / "all.csv")
    assert [row["gate.budget"] for row in rows] == ["0.6", "0.2", "0.2"]
    for row, found in zip(rows, map(results, folders), strict=True):
        assert int(row["multiply_adds"]) == found["variants"][found["policy"]]["multiply_adds"]
        assert float(row["answered"]) == (found["review"] or {"answered": 100})["answered"]
    assert found["review"]["certified"] and "0.6" in (tmp_path / "all.svg").read_text()


def test_evaluating_new_photos_writes_a_report_and_probabilities(three, tmp_path):
    new = write_photos(tmp_path / "photos", 4, start=100)
    run("--mode=evaluate", f"--workdir={three}", f"--data={new}", f"--output={tmp_path}/out")
    stored = np.load(tmp_path / "out/probabilities.npz")
    predictions = cascade3wd.load(three).predict(new / path for path in stored["paths"])
    assert [p.label for p in predictions] == stored["classes"][
        stored["probabilities"].argmax(1)
    ].tolist()
    assert stored["last.probabilities"].shape == (16, 4)
    assert "on 16 test images" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("method", [cascade3wd, bovw])
def test_refitting_makes_a_run_whose_threshold_suits_the_new_photos(
    method, three, photos, tmp_path
):
    trained = three if method is cascade3wd else FIXTURES / "format_1/bovw"
    new = write_photos(tmp_path / "photos", 60, start=200)
    shutil.copytree(photos / "train", new, dirs_exist_ok=True)
    flags = ["--mode=evaluate", f"--data={new}"]
    run(
        *flags,
        f"--workdir={trained}",
        "--refit",
        "--config.review.max_error=0.25",
        f"--output={tmp_path}/run",
    )
    found, rows = results(tmp_path / "run"), read_csv(tmp_path / "run/data/splits.csv")
    assert found["review"]["certified"] and found["review"]["images"] == 120
    assert len(rows) == 240 and found["test"]["images"] == 120

    predictions = method.load(tmp_path / "run").predict(new / row["path"] for row in rows)
    answered, wrong, test = np.array(
        [
            (p.decision != "review", p.label != row["label"], row["split"] == "test")
            for p, row in zip(predictions, rows, strict=True)
        ]
    ).T
    assert 100 * answered[test].mean() == pytest.approx(found["review"]["answered"], abs=1e-3)
    assert answered.mean() < 1 and wrong[answered & ~test].mean() < 0.25
    # The new run knows both the first one's photos and its own.
    run(*flags, f"--workdir={tmp_path}/run", f"--output={tmp_path}/again")
    assert results(tmp_path / "again")["test"] == pytest.approx(found["test"], abs=1e-3)


def test_the_api_takes_a_source_and_a_config(three, photos):
    config = presets.complete(cascade3wd.load(three).decisions.config)
    assert cascade3wd.train(photos, workdir=three, config=config).classes == sorted(CONFUSABLE)
    with pytest.raises(UserError, match="BagOfWords"):
        cascade3wd.train(photos, workdir=three, config="bovw")
