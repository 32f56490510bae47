"""A folder tree as a source: one class for each folder of images, under optional splits."""

import os
from collections.abc import Iterator
from pathlib import Path

from workbench.data import decode
from workbench.data.listing import Listing, class_name, split_called
from workbench.errors import UserError, some

# A file with one of these endings is meant as an image, so it is reported if it is not one.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".bmp", ".tif", ".tiff", ".gif"),
)
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def find_images(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The relative path of each image below `folder`, in a fixed order, through links."""
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    for name, is_folder in entries:
        if name.startswith(".") or name in _CLUTTER:
            continue
        if is_folder:
            yield from find_images(folder / name, f"{prefix}{name}/", (*above, real))
        elif name.lower().endswith(IMAGE_SUFFIXES) or _is_image(folder / name):
            yield prefix + name


def _is_image(path: Path) -> bool:
    return path.is_file() and decode.shown_size(path) is not None


def list_unlabelled(root: Path) -> Listing:
    names = list(find_images(root))
    return Listing(names, [""] * len(names), [""] * len(names), lambda index: root / names[index])


def list_labelled(root: Path) -> Listing:
    listing = list_unlabelled(root)
    folders = [name.rpartition("/")[0] for name in listing.names]
    distinct = set(folders)
    # A folder called `train` that holds images itself, and no classes, is a class of toys.
    has_splits = any("/" in folder and split_called(folder.split("/")[0]) for folder in distinct)
    if not has_splits:
        return Listing(listing.names, [*map(class_name, folders)], listing.splits, listing.photo)

    tops = {folder.split("/")[0] for folder in distinct if folder}
    if strangers := sorted(top for top in tops if not split_called(top)):
        raise UserError(
            f"{root} holds split folders, and beside them images in {some(strangers)}. "
            "Move those into train, validation or test, or out of the folder."
        )
    labels = [class_name(folder.partition("/")[2]) for folder in folders]
    splits = [split_called(folder.partition("/")[0]) for folder in folders]
    return Listing(listing.names, labels, splits, listing.photo)
