"""Turns the text of `--data` into a listing."""

from pathlib import Path

import numpy as np

from workbench import files
from workbench.data import decode, folders, manifest
from workbench.data.listing import Listing, class_name, split_called
from workbench.data.tfds import list_tfds
from workbench.errors import UserError

SAMPLE = Path(__file__).parent / "sample" / "fashion_mnist.npz"


def list_source(source: str | Path | None, *, labelled: bool = True) -> Listing:
    """Lists a folder, a manifest, an .npz archive, `tfds:NAME`, or by default the bundled sample.

    Where no labels are needed, one image is a source too.
    """
    text = str(source or SAMPLE)
    path = Path(text).expanduser()
    if text.startswith("tfds:"):
        listing = list_tfds(text.removeprefix("tfds:"))
    elif not path.exists():
        raise UserError(
            f"--data={text} does not exist. Name a folder, a CSV manifest or tfds:NAME."
        )
    elif path.is_dir():
        listing = folders.list_labelled(path) if labelled else folders.list_unlabelled(path)
    elif path.suffix.lower() in manifest.SUFFIXES:
        listing = manifest.list_manifest(path, labelled=labelled)
    elif path.suffix.lower() == ".npz":
        listing = _list_archive(path)
    elif not labelled:
        listing = Listing([path.name], [""], [""], lambda _: path)
    else:
        raise UserError(f"{path} has no labels. Name a folder of classes, or a CSV manifest.")
    if not len(listing):
        raise UserError(f"Found no images in {text}. Check --data.")
    if labelled and not any(listing.labels):
        raise UserError(f"No image in {text} has a class. Put each class in a folder of its own.")
    return listing


def _list_archive(path: Path) -> Listing:
    try:
        arrays = files.read_arrays(path)
        images, labels = arrays["images"], [class_name(str(name)) for name in arrays["labels"]]
        splits = [split_called(name) for name in arrays.get("splits", [""] * len(labels))]
        if not len(images) == len(labels) == len(splits):
            raise ValueError
    except (KeyError, ValueError):
        raise UserError(f"{path} must hold arrays 'images' and 'labels' of one length.") from None
    return Listing([str(row) for row in range(len(labels))], labels, splits, images.__getitem__)


def typical_size(listing: Listing, sample: int = 200) -> decode.Size:
    """The median height and width, from the headers of evenly spaced images outside the test."""
    rows = [row for row, split in enumerate(listing.splits) if split != "test"]
    sizes = [decode.shown_size(listing.photo(row)) for row in rows[:: len(rows) // sample + 1]]
    # With nothing readable any size will do: loading the images then says what is wrong.
    height, width = np.median([size for size in sizes if size] or [(1, 1)], axis=0)
    return round(height), round(width)
