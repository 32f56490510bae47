"""The manual's snippets run, from a folder outside the checkout, on the tiny backbone."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import cascade3wd
from cascade3wd import backbones, cli, presets, registry
from cascade3wd.serving import export  # noqa: F401  (Before the bundled sample is replaced.)
from cascade3wd_core import settings
from cascade3wd_core.data import sources
from cascade3wd_core.errors import UserError
from cascade3wd_core.tables import write_csv
from scripts import settings_page
from tests import tiny, tiny_siglip  # noqa: F401
from tests.helpers import (
    CONFUSABLE,
    ROOT,
    read_csv,
    results,
    run,
    sample_photos,
    start,
    write_photos,
)

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?```(python|sh)\n(.*?)```", re.S)
REGISTRIES = [value for value in vars(registry).values() if isinstance(value, registry.Registry)]
QUICK = {"epochs": 4, "batch_size": 16, "learning_rate": 0.005}
SMALL = {
    **{f"{stage}.train.{name}": v for stage in ("base", "experts") for name, v in QUICK.items()},
    **{f"{place}.size": (16, 16) for place in ("base", "experts.network", "strong")},
    **{f"{place}.weights": "random" for place in ("base", "experts.network", "strong")},
    **{f"{place}.trained_blocks": -1 for place in ("base", "experts.network")},
    "size": (32, 32),
    "words": 8,
    "study.runs": 0,
}


def blocks(page):
    return BLOCK.findall(page.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the files that the manual speaks of. Every config is checked as given, then shrunk."""
    root, checked = tmp_path_factory.mktemp("manual"), presets.for_training
    write_photos(root / "photos", 50)
    write_photos(root / "new_photos", 5, start=100)
    for name in ("a.jpg", "b.heic", "new_photos/a.jpg"):
        Image.fromarray(sample_photos("Coat", 1, 200)[0]).save(root / name)

    write_photos(root / "unsorted", 12, start=110)
    (root / "names.txt").write_text("\n".join(CONFUSABLE))
    siglip = tiny_siglip.write(tmp_path_factory.mktemp("siglip"))

    def shrunk(*arguments):
        values = settings.flatten(checked(*arguments))
        ours = [n for n, v in values.items() if n.endswith("backbone") and v != "plain"]
        small = SMALL | dict.fromkeys(ours, "tiny")
        if values.get("strong.names"):
            small |= {
                "strong.backbone": str(siglip),
                "strong.weights": "hub",
                "strong.size": (0, 0),
            }
        return settings.nest({name: small.get(name, value) for name, value in values.items()})

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setattr(presets, "for_training", shrunk)
        patch.setattr(sources, "SAMPLE", root / "photos")
        run("--config=cascade_small", "--data=photos", "--workdir=runs/shop")
        run("--mode=export", "--workdir=runs/shop", "--output=shop_model")
        run("--config=cascade", "--classes=names.txt", "--workdir=runs/named")
        yield root


@pytest.fixture
def here(folder, tmp_path, monkeypatch):
    """A copy for one page, whose own parts are forgotten afterwards."""
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "page"))
    before = [(table, dict(table)) for r in REGISTRIES for table in (r.parts, r.origins, r.digests)]
    yield tmp_path / "page"
    for table, content in before:
        table.clear()
        table.update(content)


def commands(script):
    """The arguments of each of our commands in a shell script, with a loop's first round."""
    for line in script.replace("\\\n", "").replace("$seed", "0").splitlines():
        if (words := shlex.split(line, comments=True))[:1] == ["cascade3wd"]:
            yield words[1:]


def given_names(here):
    """What the snippets take for granted."""
    paths = sorted(here.glob("photos/*/*"))
    names = {"train_paths": paths[::2], "test_paths": paths[1::2]}
    names["train_labels"] = [path.parent.name for path in paths[::2]]
    for split in ("validation", "test"):
        stored = cascade3wd.probabilities("runs/shop", split)
        names |= {
            f"cheap_{split}": stored.stages["base"],
            f"strong_{split}": stored.stages["experts"],
        }
        names[f"{split}_labels"] = stored.labels
    return names


def follow(page, here):
    """Saves each file, and runs each snippet and command, in the page's order."""
    given = given_names(here)
    for name, language, text in blocks(page):
        if name:
            (here / name).write_text(text)
        elif "text_tower" in text:
            continue  # It loads a large model, so tests/backbones runs it.
        elif language == "python":
            exec(text, dict(given))
        for words in commands(text) if language == "sh" else ():
            for word in words:  # The page makes this afresh.
                trains = not any(w.startswith("--mode") for w in words)
                if word == "--output=shop_model" or (word == "--workdir=runs/shop" and trains):
                    shutil.rmtree(word.partition("=")[2])
            run(*(m for w in words for m in (sorted(here.glob(w)) if "*" in w else [w])))
            if "--output=checked.csv" in words:  # The page asks a person to correct it.
                rows = [
                    r | {"label": r["path"].split("/")[0]} for r in read_csv(here / "checked.csv")
                ]
                write_csv(here / "checked.csv", [*rows[0]], rows)


@pytest.mark.parametrize(
    "name", ["README.md", "usage.md", "api.md", "bovw.md", "cascade.md", "catalogue.md"]
)
def test_a_page_can_be_followed(name, here):
    page, before = next(page for page in PAGES if page.name == name), set(here.rglob("*"))
    follow(page, here)
    assert set(here.rglob("*")) - before
    if name == "README.md":
        grown = read_csv(here / "runs/second/data/splits.csv")
        assert len(grown) == 248 and results(here / "runs/second")["test"]["top1_error"] < 40


def test_the_onnx_file_serves_without_jax_or_our_code(here):
    follow(ROOT / "docs/serving.md", here)
    assert len([*filter(None, (here / "label.py").read_text().splitlines())]) <= 10
    blocked = ["jax", "flax", "onnx", "scipy", "cascade3wd", "cascade3wd_core"]
    script = f"import sys; sys.modules |= dict.fromkeys({blocked}); exec(open('label.py').read())"
    paths = sorted(map(str, here.glob("new_photos/*/*")))
    printed = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    expected = [[each.label, each.decision] for each in cascade3wd.load("runs/shop").predict(paths)]
    assert [line.split()[1::2] for line in printed.splitlines()] == expected


def test_the_other_pages_name_commands_that_exist():
    for page in PAGES:
        for _, _, text in blocks(page):
            for module in re.findall(r"python -m ((?:benchmarks|scripts)\S+)", text):
                assert importlib.util.find_spec(module)
            for config in re.findall(r"--config=(benchmarks\S+)", text):
                presets.load(str(ROOT / config))


def test_own_parts_from_files_outside_the_checkout(here, caplog):
    page = ROOT / "docs/extending.md"
    lengths = {name: len(text.splitlines()) for name, _, text in blocks(page) if name}
    assert lengths["margin.py"] <= 30 and lengths["plain.py"] <= 40
    follow(page, here)

    found = results(here / "runs/margin")
    assert found["policy"] == "margin" and 10 < found["variants"]["margin"]["deferred"] < 60
    for table in ("tables/variants.csv", "tables/frontier.csv", "trials.csv"):
        assert "margin" in (here / "runs/margin" / table).read_text()
    stored = cascade3wd.probabilities("runs/margin")
    deferred = np.abs(stored.final - stored.stages["base"]).max(axis=1) > 1e-6
    mean = (stored.stages["base"] + stored.stages["experts"]) / 2
    np.testing.assert_allclose(stored.final[deferred], mean[deferred], atol=1e-6)
    assert {row["decision"] for row in read_csv(here / "margin.csv")} == {"review"}  # Few photos.
    assert results(here / "runs/plain")["test"]["top1_error"] < 40

    # An edited gate is fitted anew for an evaluation, and predicting with it warns.
    source = (here / "margin.py").read_text()
    (here / "margin.py").write_text(
        source.replace("np.quantile(margin(opinions.base), budget)", "np.inf")
    )
    run("--mode=evaluate", "--workdir=runs/margin", "--plugins=margin.py", "--output=edited")
    assert results(here / "edited")["variants"]["margin"]["deferred"] == 100
    cascade3wd.load("runs/margin")
    assert "'margin' may have been edited" in caplog.text
    for old, new, message in [
        (
            "(opinions.base + opinions.overall) / 2",
            "np.log(opinions.base)",
            "negative or not finite",
        ),
        ("base, said)", "base)", "ByMargin is no policy"),
    ]:
        (here / "margin.py").write_text(source.replace(old, new))
        with pytest.raises(UserError, match=message):
            run("--mode=evaluate", "--workdir=runs/shop", "--plugins=margin.py")

    # A new process runs no code from a run folder, and says what it needs.
    for name, kind in [("margin", "policy"), ("plain", "backbone")]:
        flags = [f"--workdir=runs/{name}", "--data=a.jpg", "--output=a.csv", "--plugins=tests.tiny"]
        message = start("--mode=predict", *flags, cwd=here).communicate()[1]
        assert f"needs the {kind} '{name}', which came from {name}.py. Pass --plugins" in message


@pytest.mark.parametrize("part", ["optimiser", "loss", "augmentation"])
def test_each_own_part_of_training_has_an_effect(part, here):
    text = next(text for name, _, text in blocks(ROOT / "docs/extending.md") if name == "recipe.py")
    (here / "recipe.py").write_text(text)
    name = re.search(f'{part}="(\\w+)"', text)[1]
    flags = ["--config=cascade_small", "--config.stages=base", "--config.base.trained_blocks=-1"]
    run(
        *flags,
        "--plugins=recipe.py",
        f"--config.base.train.{part}={name}",
        "--data=photos",
        "--workdir=own",
    )
    ours, usual = (np.load(f"{run}/base/curves.npz")["loss"] for run in ("own", "runs/shop"))
    assert ours[-5:].mean() < 0.8 * ours[0] and np.abs(ours - usual).max() > 1e-3


def test_two_files_may_use_one_class_name_and_import_their_neighbours(here):
    text = next(text for name, _, text in blocks(ROOT / "docs/extending.md") if name == "plain.py")
    (here / "parts").mkdir()
    (here / "parts/twin_names.py").write_text("FIRST, SECOND = 'first', 'second'")
    for name in ("FIRST", "SECOND"):
        own = text.replace('("plain")', f"(twin_names.{name})")
        (here / f"parts/{name}.py").write_text(f"import twin_names\n{own}")
        cli.import_plugin(f"parts/{name}.py")
    assert backbones.family_name(registry.BACKBONES["second"]()) == "second"


def test_a_built_in_name_cannot_be_taken(here):
    with pytest.raises(UserError, match="'cascade' is built in"):
        cascade3wd.register_policy("cascade")(test_a_built_in_name_cannot_be_taken)


def test_the_reference_is_current():
    assert settings_page.PAGE.read_text() == settings_page.page()
    reference = (ROOT / "docs/api.md").read_text()
    assert all(name in reference for name in cascade3wd.__all__) and "configs" not in sys.modules
