import unicodedata

import numpy as np
import pytest

from cascade3wd_core.data.listing import Templates
from cascade3wd_core.data.sources import SAMPLE, list_source
from cascade3wd_core.errors import UserError
from tests.core.listings import described, tree


def test_odd_names_are_read_and_clutter_is_not(tmp_path):
    images = ["a/1.JPG", "a/no_ending", "café au lait/图 片.jpg"]
    clutter = [
        ".ipynb_checkpoints/1.png",
        "a/.ipynb_checkpoints/1.png",
        "__MACOSX/a/1.png",
        "a/._1.jpg",
    ]
    root = tree(tmp_path, *images, *clutter)
    for name in (".DS_Store", "a/Thumbs.db", "a/notes.txt", "README"):
        (root / name).write_text("text")
    (root / "empty").mkdir()
    assert described(root) == [(name, name.split("/")[0], "") for name in images]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    root = tree(tmp_path / "data", "a/1.png")
    (root / "b").symlink_to(tree(tmp_path / "elsewhere", "2.png"))
    (root / "a/loop").symlink_to(root)
    assert list_source(root).names == ["a/1.png", "b/2.png"]


def test_each_folder_of_images_is_a_class(tmp_path):
    classes = ["Hats", "Men/Boots", "Shoes", "Shoes/Boots", "train"]
    root = tree(tmp_path, *(f"{name}/1.png" for name in classes))
    assert list_source(root).labels == classes


def test_accents_spelt_two_ways_are_one_class(tmp_path):
    root = tree(tmp_path, "train/café/1.png", unicodedata.normalize("NFD", "test/café/2.png"))
    assert set(list_source(root).labels) == {"café"}


@pytest.mark.parametrize("validation", ["val", "valid", "Validation"])
def test_splits_go_by_several_names(tmp_path, validation):
    root = tree(tmp_path, "train/a/1.png", f"{validation}/a/2.png", "Test/a/3.png")
    assert sorted((split, label) for _, label, split in described(root)) == [
        ("test", "a"),
        ("train", "a"),
        ("validation", "a"),
    ]


def test_images_beside_the_splits_are_not_guessed_at(tmp_path):
    with pytest.raises(UserError, match="extra"):
        list_source(tree(tmp_path, "train/a/1.png", "extra/a/2.png"))


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\nx/1.png,007,train\nx/2.png,NA,test\n",
        "\ufeffpath,label,split\r\nx/1.png,007,train\r\nx/2.png,NA,test\r\n",
        "path;label;split\nx/1.png;007;train\nx/2.png;NA;test",
        "path\tlabel\tsplit\nx/1.png\t007\ttrain\nx/2.png\tNA\ttest\n",
        ' Path , LABEL , Split \n x/1.png , "007" , Train \n\n,,\nx/2.png, NA, TEST\n',
        "Our photos, 2027\n\npath,label,split\nx\\1.png,007,train\nx\\2.png,NA,test\n",
        'id,Category,note,File Name,set\n1,007,"a;b,c",x/1.png,train\n2,NA,,x/2.png,test\n',
        "path,category,label,split\nx/1.png,z,007,train\nx/2.png,z,NA,test\n",
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert described(tmp_path / "labels.csv") == [
        ("x/1.png", "007", "train"),
        ("x/2.png", "NA", "test"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header"),
        (b"1.png\n2.png\n", "Add a column 'label'"),
        (b"path,kind\n1.png,a\n", "Call one of them 'label'"),
        (b"path,class,category\n1.png,a,b\n", "class, category could be the label"),
        (b"path,label\n1.png,a\n2.png,\n", "line 3 needs a label"),
        (b"path,label\n1.png,Shoes, flat\n", "line 2 has more cells"),
        (b'path,label\n1.png,"a\n2.png,b\n', "on one line"),
        (b"path,label,split\n1.png,a,holdout\n", "'holdout'"),
        (b"path,label\n1.png,Shoes\n2.png,shoes\n", "'Shoes' and 'shoes'"),
        (b"path,label\n", "no images"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        list_source(tmp_path / "labels.csv")


def test_the_bundled_sample_is_small_and_balanced():
    listing = list_source(None)
    assert SAMPLE.stat().st_size <= 8e6
    test_labels = np.array(listing.labels)[np.array(listing.splits) == "test"]
    assert np.unique(test_labels, return_counts=True)[1].tolist() == [200] * 10


@pytest.mark.parametrize("role", Templates._fields)
def test_a_template_that_cannot_be_used_is_refused(role):
    with pytest.raises(UserError, match=f"Leave out --{role}_from"):
        list_source(None, Templates(**{role: "{id}"}))
