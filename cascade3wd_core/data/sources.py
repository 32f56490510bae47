"""Turns the text of `--data` into a listing."""

import re
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from cascade3wd_core.data import decode, folders, manifest, table
from cascade3wd_core.data.listing import Listing, Templates, class_name, split_called
from cascade3wd_core.data.templates import fields, flag, plain
from cascade3wd_core.data.tfds import list_tfds
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log
from cascade3wd_core.store import buckets, files

SAMPLE = Path(__file__).parent / "sample" / "fashion_mnist.npz"


def list_source(
    source: str | Path | None,
    templates: Templates = Templates(),  # noqa: B008
    *,
    labelled: bool = True,
    classes: Collection[str] = (),
) -> Listing:
    """Lists a folder, a manifest, an .npz archive, `tfds:NAME`, or by default the bundled sample.

    Where no labels are needed, one image is a source too. Where a layout has several readings,
    the one that gives a trained model's `classes` wins. A photo without a class has the label "".
    """
    text = str(source or SAMPLE)
    path = buckets.path(text)
    is_tfds = text.startswith("tfds:")
    if not is_tfds and not path.exists():
        raise UserError(
            f"--data={text} does not exist. Name a folder, a CSV manifest or tfds:NAME."
        )
    is_folder = not is_tfds and path.is_dir()
    is_manifest = not is_tfds and not is_folder and path.suffix.lower() in table.SUFFIXES
    given = {role: flag(role, value) for role, value in templates._asdict().items() if value}
    if is_folder and templates.path:
        raise UserError(
            f"{given['path']} needs a manifest, and {text} is a folder. "
            + (folders.manifest_advice(path) or "Leave the flag out.")
        )
    if given and not (is_folder or is_manifest or is_tfds):
        raise UserError(
            f"{source or 'The bundled sample'} has no columns or folders to fill a template "
            f"from. Leave out {some(given.values())}."
        )
    if not labelled and (idle := [given[role] for role in given if role != "path"]):
        log.warning("Predicting reads no labels or products, so it has no use for %s.", some(idle))
        templates = Templates(templates.path)

    if is_tfds:
        listing = list_tfds(text.removeprefix("tfds:"), templates, labelled=labelled)
    elif is_folder and labelled:
        listing = folders.list_labelled(path, templates, classes)
    elif is_folder:
        listing = folders.list_unlabelled(path)
    elif is_manifest:
        listing = manifest.list_manifest(path, templates, labelled=labelled, classes=classes)
    elif path.suffix.lower() == ".npz":
        listing = _list_archive(path)
    elif not labelled:
        listing = Listing([path.name], [""], [""], lambda _: path)
    else:
        raise UserError(
            f"{path} has no labels. Name a folder of classes, or a manifest saved as one of "
            f"{some(table.SUFFIXES)}."
        )
    if not len(listing):
        raise UserError(f"Found no images in {text}. Check --data.")
    if labelled and not any(listing.labels):
        advice = "Put each class in a folder of its own." if is_folder else "Fill in its labels."
        advice = (is_folder and folders.manifest_advice(path)) or advice
        raise UserError(f"No image in {text} has a class. {advice}")
    return listing


def has_fields(path: Path, templates: Templates) -> bool:
    """Whether a source offers every name that the templates have in braces."""
    wanted = {plain(name) for template in templates for name in fields(template)}
    if str(path).startswith("tfds:"):
        return True
    if path.is_dir():
        return not templates.path and all(re.fullmatch(r"folder\d*|name", name) for name in wanted)
    found = table.find_table(path, {*wanted, "path"})
    return found is not None and wanted <= {*found.header}


def _list_archive(path: Path) -> Listing:
    arrays = files.read_arrays(path)
    try:
        images, labels = arrays["images"], [class_name(str(name)) for name in arrays["labels"]]
        splits = [split_called(name) for name in arrays.get("splits", [""] * len(labels))]
        if not len(images) == len(labels) == len(splits):
            raise ValueError
    except KeyError, ValueError:
        raise UserError(f"{path} must hold arrays 'images' and 'labels' of one length.") from None
    return Listing([str(row) for row in range(len(labels))], labels, splits, images.__getitem__)


def list_in_memory(photos: Any, labels: Any, splits: Any = None, products: Any = None) -> Listing:
    """Photos that a program holds, as paths, images or arrays, with a value each in the columns."""
    if labels is None:
        raise UserError("A list of photos needs `labels`.")
    photos = [buckets.path(photo) if isinstance(photo, str) else photo for photo in photos]
    columns = {"labels": labels, "splits": splits, "products": products}
    texts = {name: [""] * len(photos) for name in columns}
    for name, column in columns.items():
        if column is not None:
            # NaN, which is how a data frame says that a cell is empty, differs from itself.
            texts[name] = ["" if cell is None or cell != cell else str(cell) for cell in column]
        if len(texts[name]) != len(photos):
            raise UserError(f"There are {len(photos):,} photos, but {len(texts[name]):,} {name}.")
    if strangers := {split for split in texts["splits"] if split and not split_called(split)}:
        raise UserError(f"Splits are train, validation or test, not {some(sorted(strangers))}.")
    return Listing(
        [str(photo if isinstance(photo, PurePath) else row) for row, photo in enumerate(photos)],
        [*map(class_name, texts["labels"])],
        [*map(split_called, texts["splits"])],
        photos.__getitem__,
        texts["products"],
    )


def typical_size(listing: Listing, sample: int = 200) -> decode.Size:
    """The median height and width, from the headers of evenly spaced images outside the test."""
    rows = [row for row, split in enumerate(listing.splits) if split != "test"]
    sizes = [decode.shown_size(listing.photo(row)) for row in rows[:: len(rows) // sample + 1]]
    # With nothing readable any size will do: loading the images then says what is wrong.
    height, width = np.median([size for size in sizes if size] or [(1, 1)], axis=0)
    return round(height), round(width)
