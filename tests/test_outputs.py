"""No job replaces a file of the user's, unless it is told to."""

import shutil

import pytest

from cascade3wd_core.errors import UserError
from tests.helpers import FIXTURES, TINY_BOVW, read_csv, run, write_photos

STORED = FIXTURES / "format_1/bovw"
WORKDIR = f"--workdir={STORED}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", 5, start=100)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (["--mode=compare", STORED, "--output=paper.csv"], "paper.tex"),
        (["--mode=compare", STORED, "--output=paper.csv"], "paper.csv"),
        (["--mode=predict", WORKDIR, "--data=photos", "--output=labels.csv"], "labels.csv"),
        (["--mode=evaluate", WORKDIR, "--output=out"], "out/results.json"),
        (["--mode=evaluate", WORKDIR, "--output=out"], "out/tables/classes.tex"),
        (["--mode=evaluate", WORKDIR, "--data=photos", "--output=out"], "out/problems.csv"),
    ],
)
def test_a_file_is_replaced_only_with_overwrite(folder, flags, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("path,label,confidence,decision,error\nmine")
    before = contents(folder)
    with pytest.raises(UserError, match=f"would replace {name}.*--overwrite"):
        run(*flags)
    assert contents(folder) == before
    run(*flags, "--overwrite")
    assert "mine" not in (folder / name).read_text()


@pytest.mark.parametrize("names", [["run.json"], ["run.json", "config.json"], ["config.json"]])
def test_training_leaves_another_programs_folder_alone(folder, names):
    (folder / "theirs").mkdir()
    for name in ("results.json", *names):
        (folder / "theirs" / name).write_text('{"accuracy": 0.9}')
    before = contents(folder)
    with pytest.raises(UserError, match="not a run folder"):
        run(*TINY_BOVW, "--data=photos", "--workdir=theirs")
    assert contents(folder) == before


def test_an_evaluation_leaves_nothing_of_the_one_that_it_replaces(folder):
    run("--mode=evaluate", WORKDIR, "--output=fresh")
    run("--mode=evaluate", WORKDIR, "--data=photos", "--output=out")
    for name in ("tables/mine.csv", "figures/mine.svg"):
        (folder / "out" / name).write_text("mine")
    run("--mode=evaluate", WORKDIR, "--output=out", "--overwrite")
    ours, fresh = ({path.name for path in contents(folder / name)} for name in ("out", "fresh"))
    assert ours == fresh | {"mine.csv", "mine.svg"}


def test_overwrite_never_replaces_the_input(folder):
    (folder / "list.csv").write_text("path\nphotos/Coat/100.png\n")
    with pytest.raises(UserError, match="also this job's input"):
        run("--mode=predict", WORKDIR, "--data=list.csv", "--output=./list.csv", "--overwrite")
    assert read_csv(folder / "list.csv") == [{"path": "photos/Coat/100.png"}]


def test_an_export_replaces_only_an_export_and_keeps_what_was_added(folder):
    for taken in ("photos", shutil.copytree(STORED, folder / "run")):
        with pytest.raises(UserError, match="replaces only an export"):
            run("--mode=export", WORKDIR, f"--output={taken}", "--overwrite")
    shutil.copytree(FIXTURES / "format_1/cascade.export", folder / "shop")
    for name in ("README", "base/notes.txt"):
        (folder / "shop" / name).write_text("mine")
    inside = shutil.copytree(STORED, folder / "shop/run")
    with pytest.raises(UserError, match="replaces only an export"):
        run("--mode=export", f"--workdir={inside}", "--output=shop", "--overwrite")
    shutil.rmtree(inside)
    with pytest.raises(UserError, match="or pass --overwrite"):
        run("--mode=export", WORKDIR, "--output=shop")
    run("--mode=export", WORKDIR, "--output=shop", "--overwrite")
    left = {path.name for path in (folder / "shop").iterdir()}
    assert left == {"README", "base", "model", "config.json", "run.json"}
    assert [path.name for path in (folder / "shop/base").iterdir()] == ["notes.txt"]
    with pytest.raises(UserError, match="is an export"):
        run(*TINY_BOVW, "--config.landmarks=8", "--data=photos", "--workdir=shop")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mode=export", WORKDIR, "--output=s3://bucket/shop"], "neither local nor in gs://"),
        (["--mode=export", WORKDIR, "--output=shop.onnx"], "Only a cascade"),
        (["--mode=evaluate", WORKDIR, "--output=scores.csv"], "no .csv file"),
        (["--mode=compare", STORED, "--output=table.xlsx"], "must end in .csv"),
        (["--mode=predict", WORKDIR, "--data=broken.jpg", "--output=a.csv"], "No image of"),
    ],
)
def test_an_output_that_would_not_be_what_it_seems_is_refused(folder, flags, message):
    (folder / "broken.jpg").write_text("404")
    before = set(folder.iterdir())
    with pytest.raises(UserError, match=message):
        run(*flags)
    assert set(folder.iterdir()) == before
