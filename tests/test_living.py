"""Starting from names, growing, searching and cleaning."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import bovw
import cascade3wd
from cascade3wd import naming, selection
from cascade3wd.stages.model import Model
from cascade3wd_core import search
from cascade3wd_core.data import identity
from cascade3wd_core.errors import UserError
from cascade3wd_core.source import Source
from cascade3wd_core.store import files
from tests import tiny_siglip
from tests.backbones.tools import skipping_without_the_hub
from tests.helpers import (
    FIXTURES,
    TINY,
    TINY_BOVW,
    TINY_DEFAULT,
    read_csv,
    results,
    run,
    sample_photos,
    write_photos,
)

SHOP = {"Wear/Trouser": "Trouser", "Wear/Pullover": "Pullover", "Feet/Sneaker": "Sneaker"}
TWO_STAGES = [flag for flag in TINY_DEFAULT if ".strong." not in flag]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """The default preset's flags, with a last stage that has a text tower."""
    folder = tiny_siglip.write(tmp_path_factory.mktemp("siglip"))
    return [*TWO_STAGES, f"--config.strong.backbone={folder}"]


@pytest.fixture(scope="module")
def shop(named, tmp_path_factory):
    """Runs of three kinds on photos of which every twentieth has a wrong label."""
    root = tmp_path_factory.mktemp("living")
    folders = [write_photos(root / "photos", 100, SHOP) / name for name in SHOP]
    for number, folder in enumerate(folders):
        for index in range(0, 100, 20):
            (folder / f"{index}.png").rename(folders[number - 1] / f"wrong_{index}.png")
    tuned = [*TINY, "--config.stages=base", "--config.groups.count=5"]
    tuned = [flag for flag in tuned if "experts" not in flag]
    for name, flags in {"solved": named, "tuned": tuned, "bovw": TINY_BOVW}.items():
        run(*flags, f"--data={root}/photos", f"--workdir={root}/{name}")
    return root


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # As a spreadsheet saves it.
        writer = csv.DictWriter(file, [*rows[0]], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_siglip_knows_classes_by_name_and_one_photo_each_adds_to_it(tmp_path):
    names = ["Bag", "Sneaker", "Trouser"]
    photos = np.concatenate([sample_photos(name, 8) for name in names])
    with skipping_without_the_hub():
        model = cascade3wd.train(classes=names, workdir=tmp_path / "names")
    predictions = model.predict(photos)
    assert np.mean([p.label for p in predictions] == np.repeat(names, 8)) > 0.85
    assert {p.reason for p in predictions} == {"uncertified"} and [*model.stages] == ["base"]
    hits = model.index(photos).search_text("a handbag", top_k=4)[0]
    assert all(int(hit.path) < 8 for hit in hits)


def test_names_alone_can_be_scored_refitted_and_exported(named, shop, tmp_path, capsys):
    (tmp_path / "names.txt").write_bytes(("\r\n".join(SHOP) + "\r\n\r\n").encode("utf-16"))
    workdir, data = f"--workdir={tmp_path}/run", f"--data={shop}/photos"
    for _ in range(2):
        run(*named, f"--classes={tmp_path}/names.txt", workdir)
        assert "Nothing is vouched for" in capsys.readouterr().out
    with pytest.raises(UserError, match="has no test photos"):
        run("--mode=evaluate", workdir)
    run("--mode=evaluate", workdir, data, f"--output={tmp_path}/scores")
    run("--mode=evaluate", workdir, data, "--refit", f"--output={tmp_path}/refitted")
    assert results(tmp_path / "scores")["review"]["answered"] == 0
    assert results(tmp_path / "refitted")["review"]["images"] > 100

    run("--mode=export", workdir, f"--output={tmp_path}/export")
    photos = sample_photos("Bag", 3)
    assert cascade3wd.load(tmp_path / "export").predict(photos) == cascade3wd.load(
        tmp_path / "run"
    ).predict(photos)


def test_a_class_without_photos_sends_every_photo_to_the_stage_that_reads_names(
    named, shop, tmp_path
):
    (tmp_path / "names.txt").write_text("Bag")
    run(
        *named,
        f"--classes={tmp_path}/names.txt",
        f"--data={shop}/photos",
        f"--workdir={tmp_path}/run",
    )
    names = cascade3wd.load(tmp_path / "run").models["stages/strong"].kernel_head.names
    assert results(tmp_path / "run")["variants"]["cascade"]["to_strong"] == 100 and len(names) == 4
    assert results(shop / "solved")["variants"]["cascade"]["to_strong"] < 60


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("Bag\n\nCoat", [], "empty name, at place 2"),
        ("Bag\nCoat\nBag", [], "'Bag' more than once"),
        ("Bag\nbag", [], "differ only in case"),
        ("\n", [], "has no names"),
        ("Bag", [], "at least two classes"),
        ("Bag\n007", [], "Nothing is known of the classes 007"),
        ("Bag\nCoat", ["--config.strong.names=false"], "need a last stage that reads names"),
        ("Bag\nCoat", [f"--reuse={FIXTURES}/format_1/bovw"], "holds a bovw model"),
    ],
)
def test_bad_names_start_no_run(text, flags, message, named, tmp_path):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        run(*named, *flags, f"--classes={tmp_path}/names.txt", f"--workdir={tmp_path}/run")
    assert not [*tmp_path.glob("run/[!.]*")]


def test_names_that_the_photos_belie_get_no_weight():
    generator = np.random.default_rng(0)
    names, labels = generator.normal(size=(12, 64)), np.arange(60) % 12
    embeddings = names[labels] + generator.normal(size=(60, 64))
    assert (naming.borne_out(names, embeddings, labels) == names).all()
    assert not naming.borne_out(generator.normal(size=(12, 64)), embeddings, labels).any()
    names[3] *= -1
    assert np.flatnonzero(~naming.borne_out(names, embeddings, labels).any(axis=1)).tolist() == [3]

    embedded = naming.embed(["007", "Hats", "Men/Shoes", "Women/Shoes"], lambda t: names[: len(t)])
    assert embedded.any(axis=1).tolist() == [False, True, True, True]


def test_growing_reads_only_new_photos_and_equals_a_cold_run(
    named, shop, tmp_path, monkeypatch, capsys
):
    more = write_photos(tmp_path / "more", 12, {"Bag": "Bag", "Wear/Trouser": "Trouser"}, start=300)
    flags = [*named, f"--data={shop}/photos", f"--data={more}"]
    before = {path: path.read_bytes() for path in (shop / "solved").rglob("*") if path.is_file()}
    decoded, embedded, originals = [], [], (identity.identify, Model._trunk_outputs)
    monkeypatch.setattr(identity, "identify", lambda *a: decoded.append(1) or originals[0](*a))
    monkeypatch.setattr(
        Model, "_trunk_outputs", lambda *a: embedded.extend(a[2]) or originals[1](*a)
    )
    run(*flags, f"--workdir={tmp_path}/grown", f"--reuse={shop}/solved")
    assert len(decoded) == 24 and len(embedded) == 3 * 24
    assert "test photos that it shares with" in capsys.readouterr().out
    assert all(path.read_bytes() == content for path, content in before.items())
    run(*flags, f"--workdir={tmp_path}/cold", f"--cache_dir={tmp_path}/cache")
    assert results(tmp_path / "grown") == results(tmp_path / "cold")


def test_a_fine_tuned_stage_goes_on_and_is_never_tested_on_what_it_learnt(
    named, shop, tmp_path, monkeypatch
):
    monkeypatch.setattr(selection, "FEWEST", 100)
    monkeypatch.setattr(selection, "FEWEST_PER_CLASS", 0)
    flags = [*named, "--config.base.trained_blocks=-1", "--config.base.train.epochs=15"]
    flags += ["--config.base.train.learning_rate=0.005", f"--data={shop}/photos"]
    more = write_photos(tmp_path / "more", 40, {"Bag": "Bag", "Wear/Trouser": "Trouser"}, start=300)
    run(*flags, f"--workdir={tmp_path}/old")
    run(*flags, f"--data={more}", f"--workdir={tmp_path}/new", f"--reuse={tmp_path}/old")

    old, new = (np.load(tmp_path / name / "base/curves.npz")["loss"] for name in ("old", "new"))
    assert (
        len(new) < 0.7 * len(old)
        and results(tmp_path / "new")["variants"]["base"]["top1_error"] < 15
    )

    def photos(name, step=None):
        rows = read_csv(tmp_path / name / "data/splits.csv")
        trained = np.array([row["pixels"] for row in rows if row["split"] == "train"])
        return {*(trained[np.load(tmp_path / name / step)["places"]] if step else trained)}

    chosen = "selection_strong/selection.npz"
    assert photos("old") < photos("new") and photos("old", chosen) < photos("new", chosen)
    assert not (photos("new", chosen) - photos("old", chosen)) & photos("old")

    # A smaller set is no growth, so a learning curve borrows nothing from a larger run.
    part = write_photos(tmp_path / "part", 20, SHOP, start=1)
    for name, reuse in {"reused": [f"--reuse={tmp_path}/old"], "fresh": []}.items():
        run(*flags[:-1], f"--data={part}", f"--workdir={tmp_path}/{name}", *reuse)
    assert results(tmp_path / "reused") == results(tmp_path / "fresh")


def test_corrected_predictions_feed_back_as_they_are(shop, tmp_path):
    new = write_photos(tmp_path / "new", 30, {".": "Bag"}, start=300)
    (new / "broken.png").write_text("no photo")
    flags = ["--mode=predict", f"--workdir={shop}/bovw"]
    run(*flags, f"--data={new}", f"--output={tmp_path}/out/labels.csv")
    rows = [r | {"label": r["label"] and "'=Bag"} for r in read_csv(tmp_path / "out/labels.csv")]
    write_table(tmp_path / "out/labels.csv", rows)
    suspects = read_csv(shop / "bovw/tables/suspect_labels.csv")[:5]
    write_table(tmp_path / "mended.csv", [row | {"label": row["suggestion"]} for row in suspects])

    sources = [shop / "photos", tmp_path / "out/labels.csv", tmp_path / "mended.csv"]
    run(*TINY_BOVW, *(f"--data={source}" for source in sources), f"--workdir={tmp_path}/run")
    used = {row["path"]: row for row in read_csv(tmp_path / "run/data/splits.csv")}
    assert all(used[row["path"]]["label"] == row["suggestion"] for row in suspects)
    # Nobody may have checked those rows, so they teach but never test.
    assert [row["split"] for row in used.values() if row["label"] == "'=Bag"] == ["train"] * 30
    assert "=Bag" in bovw.load(tmp_path / "run").classes

    moved = shutil.move(tmp_path / "out/labels.csv", tmp_path / "labels.csv")
    with pytest.raises(UserError, match="cannot be found"):
        Source(str(moved)).listing()
    assert len(Source(shutil.move(moved, new / "labels.csv")).listing()) == 30


@pytest.mark.parametrize("name", ["solved", "tuned", "bovw"])
def test_planted_labels_lead_the_suspects_and_levels_are_scored(name, shop):
    suspects = read_csv(shop / name / "tables/suspect_labels.csv")
    scores = [float(row["score"]) for row in suspects]
    assert [*suspects[0]] == ["path", "label", "suggestion", "score"] and scores == sorted(scores)[
        ::-1
    ]
    assert sum("wrong" in row["path"] for row in suspects[:15]) >= 13

    found = results(shop / name)
    upper, lower = found["tables"]["levels"]
    assert (upper["classes"], lower["classes"]) == (2, 3)
    assert upper["error"] <= lower["error"] == found["test"]["top1_error"]
    page = (shop / name / "report.html").read_text()
    assert (
        page.index("What to do next")
        < page.index("Your label →")
        < page.index("Settings and v", 3000)
    )


@pytest.mark.parametrize("name", ["solved", "tuned", "bovw"])
def test_search_finds_a_copy_first_and_then_its_kind(name, shop, tmp_path):
    Image.open(shop / "photos/Feet/Sneaker/7.png").save(tmp_path / "<b>.jpg", quality=95)
    flags = ["--mode=search", f"--workdir={shop / name}", f"--data={shop}/photos"]
    for output in ("hits.csv", "hits.html"):
        run(*flags, f"--query={tmp_path}/<b>.jpg", f"--output={tmp_path / output}", "--top_k=4")
    hits = read_csv(tmp_path / "hits.csv")
    assert [(hit["query"], hit["rank"]) for hit in hits] == [("<b>.jpg", rank) for rank in "1234"]
    assert hits[0]["path"] == "Feet/Sneaker/7.png" and float(hits[0]["score"]) > 0.9
    assert all("Sneaker" in hit["path"] or "wrong" in hit["path"] for hit in hits)
    page = (tmp_path / "hits.html").read_text()
    assert page.count("<figure") == 5 and "<b>" not in page

    model = (bovw if name == "bovw" else cascade3wd).load(shop / name)
    [found] = model.index(shop / "photos").search(tmp_path / "<b>.jpg", top_k=4)
    assert [hit.path for hit in found] == [hit["path"] for hit in hits]


def test_a_catalogue_is_embedded_once(shop, tmp_path, monkeypatch):
    flags = ["--mode=search", f"--workdir={shop}/solved", f"--data={shop}/photos", "--text=a shoe"]
    run(*flags, f"--output={tmp_path}/first.csv")
    monkeypatch.setattr(Model, "from_features", pytest.fail)
    run(*flags, f"--output={tmp_path}/again.csv")
    assert len(read_csv(tmp_path / "first.csv")) == 5
    assert files.fingerprint(read_csv(tmp_path / "first.csv")) == files.fingerprint(
        read_csv(tmp_path / "again.csv")
    )


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("bovw", "--text=shoe", "no text tower"),
        ("tuned", "--text=shoe", "no text tower"),
        ("solved", f"--query={__file__}", "not an image"),
        ("solved", "--query=nowhere", "--query=nowhere does not exist"),
        ("solved", "--text= ", "needs one of --query"),
    ],
)
def test_a_bad_search_writes_nothing(name, flag, message, shop, tmp_path):
    flags = [f"--workdir={shop / name}", f"--data={shop}/photos", f"--output={tmp_path}/hits.csv"]
    with pytest.raises(UserError, match=message):
        run("--mode=search", *flags, flag)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("count", [1, 7, 500])
def test_the_nearest_keys_are_those_of_a_full_sort(count, monkeypatch):
    monkeypatch.setattr(search, "SCORES_AT_ONCE", 1000)
    keys, queries = np.split(np.random.default_rng(0).normal(size=(330, 8)), [300])
    places, _ = search.nearest(keys, queries, count)
    np.testing.assert_array_equal(places, np.argsort(-queries @ keys.T, axis=1)[:, :count])
