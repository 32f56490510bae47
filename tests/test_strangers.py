"""The default preset's rules on tiny networks, and what both methods do with strangers."""

import numpy as np
import pytest
from PIL import Image

import bovw
import cascade3wd
from cascade3wd import selection
from cascade3wd.stages.model import Model
from tests.backbones.tools import skipping_without_the_hub
from tests.helpers import (
    TINY_BOVW,
    TINY_DEFAULT,
    read_csv,
    results,
    run,
    sample_photos,
    write_photos,
)

KNOWN = {name: name for name in ("Trouser", "Pullover", "Sneaker", "Dress")}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("strangers")
    write_photos(root / "photos", 120, KNOWN)
    for name, flags in {"cascade3wd": TINY_DEFAULT, "bovw": TINY_BOVW}.items():
        run(*flags, f"--data={root}/photos", f"--workdir={root}/{name}")
    return root


def odd_images():
    noise = np.random.default_rng(0).integers(256, size=(4, 60, 60, 3), dtype=np.uint8)
    return [*noise, *(np.full((60, 60, 3), level, np.uint8) for level in (0, 128, 255))]


@pytest.mark.parametrize("method", [cascade3wd, bovw])
def test_strangers_go_to_review_with_their_reason_and_a_warning(method, shop, caplog):
    model = method.load(shop / method.__name__)
    known = model.predict(np.concatenate([sample_photos(name, 40, 200) for name in KNOWN]))
    assert np.mean([p.decision == "review" for p in known]) < 0.2 and not caplog.text
    assert all((p.decision == "review") == bool(p.reason) for p in known)

    bags = model.predict(255 - sample_photos("Bag", 100))  # On black, for features this weak.
    # Random features see less than `bovw`'s, but ten times the 5% of known photos is no chance.
    assert np.mean([p.reason == "unfamiliar" for p in bags]) > (0.8 if method is bovw else 0.5)
    assert "unlike the validation set" in caplog.text


def test_blanks_and_noise_are_unfamiliar(shop, tmp_path):
    """Random features take noise for a pullover, so the cascade has its real base here."""
    with skipping_without_the_hub():
        settings = {"stages": ["base"]}
        pretrained = cascade3wd.train(shop / "photos", workdir=tmp_path, settings=settings)
    for model in (pretrained, bovw.load(shop / "bovw")):
        assert {p.reason for p in model.predict(odd_images())} == {"unfamiliar"}


@pytest.mark.parametrize("method", ["cascade3wd", "bovw"])
def test_the_reported_review_is_that_of_the_whole_rule(method, shop, tmp_path):
    workdir = f"--workdir={shop / method}"
    new = write_photos(tmp_path / "new", 25, KNOWN, start=200)
    for index, photo in enumerate(255 - sample_photos("Bag", 20)):
        Image.fromarray(photo).save(new / f"Dress/bag_{index}.png")
    run("--mode=evaluate", workdir, f"--data={new}", f"--output={tmp_path}/scores")
    run("--mode=predict", workdir, f"--data={new}", f"--output={tmp_path}/labels.csv")
    scored = set(np.load(tmp_path / "scores/probabilities.npz")["paths"])
    reasons = [row["reason"] for row in read_csv(tmp_path / "labels.csv") if row["path"] in scored]
    assert reasons.count("unfamiliar") > 10
    answered = results(tmp_path / "scores")["review"]["answered"]
    assert 100 * reasons.count("") / len(reasons) == pytest.approx(answered, abs=1e-3)


def test_training_photos_help_to_certify_and_strangers_reach_the_last_stage(shop, monkeypatch):
    found = results(shop / "cascade3wd")
    assert found["review"]["certified"] and found["review"]["images"] > 400
    assert found["variants"]["cascade"]["to_strong"] < 40

    model, counts, original = cascade3wd.load(shop / "cascade3wd"), {}, Model.from_pixels

    def counted(network, pixels, rows):
        counts[network.spec.size] = len(rows)
        return original(network, pixels, rows)

    monkeypatch.setattr(Model, "from_pixels", counted)
    model.predict(sample_photos("Bag", 100))
    assert counts[model.sizes[-1]] > 80


def test_a_large_set_fine_tunes_the_base_and_spares_the_later_stages(
    photos, tmp_path, monkeypatch, cache
):
    monkeypatch.setattr(selection, "FEWEST", 60)
    monkeypatch.setattr(selection, "FEWEST_PER_CLASS", 0)
    large = ["--config.base.trained_blocks=-1", "--config.base.train.fewest_photos=160"]
    large += ["--config.strong.anchors=40", f"--cache_dir={cache.folder}"]
    run(*TINY_DEFAULT, *large, f"--data={photos}", f"--workdir={tmp_path}/run")
    assert [path.parent.name for path in tmp_path.glob("run/**/curves.npz")] == ["base"]
    assert [path.name for path in cache.folder.glob("arrays/*/*x*.bin")] == ["16x16.bin"]
    features = sum(path.stat().st_size for path in cache.folder.glob("arrays/*/features.bin"))
    assert features == (60 + 140) * 2 * 8 * (5 * 5 + 7 * 7)

    stored, model = cascade3wd.probabilities(tmp_path / "run"), cascade3wd.load(tmp_path / "run")
    predictions = model.predict(photos / path for path in stored.paths)
    assert [p.confidence for p in predictions] == pytest.approx(stored.final.max(axis=1), abs=1e-4)
    assert np.mean(stored.final.argmax(axis=1) != stored.labels) < 0.3
