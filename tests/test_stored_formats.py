"""Run folders and exports of every format so far open whole, and answer as they did."""

import shutil

import numpy as np
import pytest
from PIL import Image

import bovw.settings
from cascade3wd import presets
from cascade3wd_core.data import format_1
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.errors import UserError
from cascade3wd_core.settings import Setting
from cascade3wd_core.store import files
from cascade3wd_core.store.migrations import FORMAT
from cascade3wd_core.store.run import Run
from scripts import record_runs
from tests import tiny  # noqa: F401  (The backbone of one stored run.)
from tests.helpers import (
    FIXTURES,
    read_csv,
    results,
    run,
    sample_photos,
    write_photos,
    write_unseen_photos,
)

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
    now, then = results(tmp_path / "scores"), results(folder)
    assert {name: now["test"][name] for name in then["test"]} == pytest.approx(
        then["test"], abs=1e-3
    )
    for name, row in then["variants"].items():
        assert now["variants"][name] == pytest.approx(row, abs=1e-3)
    if then.get("review"):
        assert {name: now["review"][name] for name in then["review"]} == then["review"]


@pytest.mark.parametrize("folder", RUNS, ids=name)
def test_its_command_goes_on_with_its_split(folder, tmp_path):
    workdir = shutil.copytree(folder, tmp_path / "run")
    # The paper's words are hard choices, so its probabilities vary with a machine's rounding.
    shutil.rmtree(workdir / ("study/run_1" if folder.name == "bovw_paper" else "probabilities"))
    shutil.rmtree(workdir / "decisions", ignore_errors=True)
    photos = record_runs.write_source(tmp_path / "photos")
    command = [*record_runs.RUNS[folder.name], f"--data={photos}", f"--workdir={workdir}"]
    run(*command)
    assert (workdir / "data/splits.csv").read_bytes() == (folder / "data/splits.csv").read_bytes()
    now, then = results(workdir)["test"], results(folder)["test"]
    assert (now["images"], now["top1_error"]) == (then["images"], then["top1_error"])

    write_photos(photos / "train", 1, {"Coat": "Coat"}, start=99)
    with pytest.raises(UserError, match=r"Added: train/Coat/99\.png"):
        run(*command)


@pytest.mark.parametrize("folder", RUNS, ids=name)
def test_it_still_knows_the_photos_that_it_was_fitted_on(folder, tmp_path):
    fitted = {row["path"] for row in read_csv(folder / "data/splits.csv") if row["split"] != "test"}
    photos = record_runs.write_source(tmp_path / "photos") / "train"
    write_photos(photos, 1, start=99)
    run("--mode=evaluate", f"--workdir={folder}", f"--data={photos}", f"--output={tmp_path}/out")
    trained_on = sum(path.startswith("train") for path in fitted)
    assert results(tmp_path / "out")["test"]["images"] == 164 - trained_on


@pytest.mark.parametrize("folder", [f for f in STORED if f.name == "bovw.export"], ids=name)
def test_a_setting_added_later_takes_its_default(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(bovw.settings._DECLARED, "novelty", Setting(3, "A later setting."))
    photos = write_unseen_photos(tmp_path / "photos")
    run("--mode=predict", f"--workdir={folder}", f"--data={photos}", f"--output={tmp_path}/a.csv")
    assert len(read_csv(tmp_path / "a.csv")) == 24
    assert Run(folder, complete=presets.complete).config.novelty == 3


@pytest.mark.parametrize("side", [56, None])
def test_a_format_1_digest_is_recognised_at_either_size_that_it_was_taken(side, tmp_path, cache):
    Image.fromarray(sample_photos("Bag", 1)[0]).resize((900, 900)).save(tmp_path / "big.jpg")
    with Image.open(tmp_path / "big.jpg") as image:
        image.draft(None, side and (side, side))
        stored = files.fingerprint(image.size, image.convert("RGB").tobytes())
    listing = list_source(tmp_path, labelled=False)
    pixels = load_pixels(listing, [(28, 28)], cache)
    assert pixels.digests[0] != format_1.digests(listing, pixels, [stored])[0] == stored.encode()
