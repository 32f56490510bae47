import shutil

import numpy as np
import pytest
from PIL import Image

from cascade3wd_core.data.dataset import Splitting, load_for_scoring, load_for_training
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from cascade3wd_core.errors import UserError
from tests.helpers import CONFUSABLE, sample_photos, write_photos

SIZES = [(8, 8)]
TWO = {"a": "Coat", "b": "Bag"}


def load(root, cache, seed=0, **options):
    return load_for_training(list_source(root), SIZES, cache, Splitting(seed, **options))


def counts(dataset):
    return [
        np.bincount(dataset.labels[dataset.rows(s)], minlength=len(dataset.classes)).tolist()
        for s in (TRAIN, VALIDATION, TEST)
    ]


def test_missing_splits_are_seeded_and_stratified(tmp_path, cache):
    root = write_photos(write_photos(tmp_path / "data", 50, {"a": "Coat"}), 20, {"b": "Bag"})
    dataset = load(root, cache)
    assert counts(dataset) == [[40, 16], [5, 2], [5, 2]]
    assert (load(root, cache).splits == dataset.splits).all()
    assert (load(root, cache, seed=1).splits != dataset.splits).any()


def test_a_missing_validation_split_comes_out_of_train(tmp_path, cache):
    write_photos(tmp_path / "data/train", 18, TWO)
    write_photos(tmp_path / "data/test", 3, TWO, start=18)
    assert counts(load(tmp_path / "data", cache)) == [[16, 16], [2, 2], [3, 3]]


def test_names_that_look_like_values_stay_names(tmp_path, cache):
    names = ["1", "2", "007", "10", "NA", "None"]
    sources = [*CONFUSABLE, "Bag", "Dress"]
    dataset = load(
        write_photos(tmp_path / "data", 3, dict(zip(names, sources, strict=True))), cache
    )
    assert dataset.classes == names
    assert [dataset.classes[label] for label in dataset.labels] == [
        n.split("/")[0] for n in dataset.names
    ]


def test_tiny_classes_train_with_their_own_labels(tmp_path, cache):
    for name, source, count in [("a", "Coat", 1), ("b", "Bag", 2), ("c", "Dress", 10)]:
        write_photos(tmp_path / "data", count, {name: source})
    train, validation, test = counts(load(tmp_path / "data", cache))
    assert train[0] == 1 and train[1] >= 1 and (train[2], validation[2], test[2]) == (8, 1, 1)


def test_a_class_of_the_test_split_alone_is_named_and_not_scored(tmp_path, cache, caplog):
    write_photos(tmp_path / "data/train", 9, {"a": "Coat", "c": "Bag"})
    write_photos(tmp_path / "data/test", 2, {"b_new": "Dress", "c": "Bag"}, start=9)
    dataset = load(tmp_path / "data", cache)
    assert dataset.classes == ["a", "c"] and counts(dataset)[2] == [0, 2]
    assert "b_new" in caplog.text


def test_a_copy_across_a_users_split_is_reported_and_not_scored(tmp_path, cache):
    root = tmp_path / "data"
    for index, split in enumerate(("train", "validation", "test")):
        write_photos(root / split, 3, TWO, start=3 * index)
    Image.open(root / "train/a/0.png").convert("RGB").save(root / "test/a/copy.bmp")
    # Large enough to be decoded at a reduced size, unlike its twin.
    Image.fromarray(sample_photos("Dress", 1)[0]).resize((400, 400)).save(root / "train/b/big.jpg")
    Image.open(root / "train/b/big.jpg").save(root / "test/b/big.png")
    dataset = load(root, cache)
    assert counts(dataset)[2] == [3, 3]
    assert set(dataset.problems) == {
        ("test/a/copy.bmp", "duplicate, not scored", "same pixels as train/a/0.png"),
        ("test/b/big.png", "duplicate, not scored", "near copy of train/b/big.jpg"),
    }


def test_unreadable_files_are_listed_until_they_are_too_many(tmp_path, cache):
    root = write_photos(tmp_path / "data", 30, TWO)
    bad = {
        "a/cut.png": (root / "a/0.png").read_bytes()[:90],
        "a/empty.jpg": b"",
        "b/page.jpg": b"<html>",
    }
    for name, content in bad.items():
        (root / name).write_bytes(content)
    dataset = load(root, cache)
    assert [problem.path for problem in dataset.problems] == list(bad)
    assert [dataset.names[row] for row in dataset.rows(UNUSED)] == list(bad)

    (root / "b/link.jpg").symlink_to("nowhere")
    with pytest.raises(UserError, match="4 of 64 images cannot be read"):
        load(root, cache)


def test_one_class_is_refused(tmp_path, cache):
    with pytest.raises(UserError, match="at least two classes"):
        load(write_photos(tmp_path / "data", 5, {"a": "Coat"}), cache)


def test_the_cache_follows_content_and_not_names(tmp_path, cache):
    root = write_photos(tmp_path / "data", 5, TWO)
    load(root, cache)
    load(shutil.copytree(root, tmp_path / "moved"), cache)
    Image.new("L", (9, 9), 77).save(root / "a/0.png")
    assert (load(root, cache).pixels.arrays[0][0] == 77).all()
    assert sorted(len(ids) for _, ids in cache.peek("*", "ids", "S40")) == [1, 10]


def test_scoring_matches_classes_by_name_and_skips_fitted_photos(tmp_path, cache):
    seen = load(write_photos(tmp_path / "old", 3, TWO), cache).photos
    listing = list_source(write_photos(tmp_path / "new", 5, {"b": "Bag", "z": "Dress"}))
    dataset = load_for_scoring(listing, load_pixels(listing, SIZES, cache), ["a", "b"], seen, True)
    assert [(dataset.names[r], dataset.labels[r]) for r in dataset.rows(TEST)] == [
        ("b/3.png", 1),
        ("b/4.png", 1),
    ]
