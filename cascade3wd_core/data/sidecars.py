"""Files beside the photos that label them, as Roboflow and Hugging Face export data sets."""

import posixpath
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from cascade3wd_core.data.labels import refuse_near_twins
from cascade3wd_core.data.listing import Listing, Templates, class_name
from cascade3wd_core.data.manifest import ONE_HOT_FILE, list_manifest
from cascade3wd_core.errors import UserError, some

NAMES = (ONE_HOT_FILE, "metadata.jsonl", "metadata.csv")


def find(root: Path, photos: list[str]) -> list[str]:
    """The relative paths of the sidecars in and above the photos' folders."""
    folders = {PurePosixPath(folder) for folder in {name.rpartition("/")[0] for name in photos}}
    folders |= {parent for folder in folders for parent in folder.parents}
    return sorted(str(f / name) for f in folders for name in NAMES if (root / f / name).is_file())


def apply(
    root: Path, sidecars: list[str], photos: Listing, templates: Templates, classes: Collection[str]
) -> Listing:
    """The sidecars' rows, with the splits of their folders, then the photos that no row names."""
    on_disk = {class_name(name): row for row, name in enumerate(photos.names)}
    named_by: dict[str, str] = {}
    rows = []
    for sidecar in sidecars:
        # A test set's file often has no labels.
        part = list_manifest(root / sidecar, templates, classes=classes, needs_labels=False)
        products = part.products or [""] * len(part)
        for at, (label, split) in enumerate(zip(part.labels, part.splits, strict=True)):
            name = posixpath.normpath(str(part.photo(at)).replace("\\", "/"))
            name = name.removeprefix(posixpath.normpath(str(root).replace("\\", "/")) + "/")
            if (other := named_by.setdefault(class_name(name), sidecar)) != sidecar:
                raise UserError(f"In {root}, {some([other, sidecar])} both list {name}. Keep one.")
            row = on_disk.get(class_name(name))
            split = split or ("" if row is None else photos.splits[row])
            rows.append((name, label, split, products[at]))
    if not any(label for _, label, _, _ in rows):
        list_manifest(root / sidecars[0], templates)  # This time it says which column is missing.
    rows += [
        (photos.names[row], "", "", "") for name, row in on_disk.items() if name not in named_by
    ]
    names, labels, splits, products = map(list, zip(*rows, strict=True))
    refuse_near_twins(root, labels)
    return Listing(
        names,
        labels,
        splits,
        lambda row: root / names[row],
        products if templates.product else None,
    )
