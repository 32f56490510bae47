"""Finds photos on disk: those below a folder, and those that a manifest's cells mean."""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cascade3wd_core.data import decode
from cascade3wd_core.data.listing import class_name
from cascade3wd_core.store import buckets

# A file with one of these endings is meant as an image, so it is reported if it is not one.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".bmp", ".tif", ".tiff", ".gif"),
)
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_SEARCH_DEPTH = 4
_POINT_ZERO = re.compile(r"(?<=\d)\.0(?=\.\w+$|$)")  # pandas may save the id 12 as 12.0.


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this takes any cell's text, however long."""
    return path.is_file() if buckets.holds(path) else os.path.isfile(path)  # noqa: PTH113


def find_images(folder: Path) -> Iterator[str]:
    """The relative path of each image below `folder`, in a fixed order, through links."""
    if not buckets.holds(folder):
        return _find_on_disk(folder, "", ())
    found = sorted(name.split("/") for name in buckets.sizes_below(folder))
    names = ("/".join(parts) for parts in found if not any(map(_is_clutter, parts)))
    return (name for name in names if has_image_suffix(name) or _is_image(folder / name))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _find_on_disk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    for name, is_folder in entries:
        if _is_clutter(name):
            continue
        if is_folder:
            yield from _find_on_disk(folder / name, f"{prefix}{name}/", (*above, real))
        elif has_image_suffix(name) or _is_image(folder / name):
            yield prefix + name


def _is_image(path: Path) -> bool:
    return path.is_file() and decode.shown_size(path) is not None


def locator(root: Path) -> Callable[[str], Path]:
    """A function from a name to its file, which may spell accents otherwise or add an ending."""

    @functools.cache
    def spellings(folder: Path) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        with contextlib.suppress(OSError, ValueError):  # Reading the photo will say what is wrong.
            for entry in folder.iterdir():
                found[class_name(entry.name)].append(entry.name)
                if has_image_suffix(entry.name):
                    found[class_name(entry.stem)].append(entry.name)
        return found

    def locate(name: str) -> Path:
        if buckets.holds(name):
            return buckets.path(name)
        if buckets.holds(root) and name.startswith("/"):
            return Path(name)
        if buckets.holds(root) and ".." in name.split("/"):  # A bucket takes that for a name.
            return buckets.resolved(root / name)
        whole = _POINT_ZERO.sub("", name)
        if (name.isascii() and has_image_suffix(name) and whole == name) or is_file(root / name):
            return root / name
        path = root
        for part in Path(whole).parts:
            found = spellings(path).get(class_name(part), [])
            path /= found[0] if len(found) == 1 else part
        return path if is_file(path) else root / name

    return locate


def path_templates(manifest: Path, header: list[str], rows: Sequence[list[str]]) -> list[str]:
    """The templates that lead most of `rows` to photos of their own, the likeliest first."""
    photos = collections.defaultdict(list)
    for depth in range(1, _SEARCH_DEPTH + 1):
        for file in manifest.parent.glob("/".join(["[!.]*"] * depth)):
            if has_image_suffix(file.name):
                name = class_name(file.relative_to(manifest.parent).as_posix())
                for key in (file.name, file.stem):
                    photos[class_name(key)].append(name)
        reached = collections.defaultdict(set)
        for number, cells in enumerate(rows):
            for template, name in _templates_of_row(header, cells, photos):
                reached[template].add((number, name))
        # Numbered labels also name files, but the same few again and again.
        counts = {t: min(map(len, map(set, zip(*r, strict=True)))) for t, r in reached.items()}
        most = max(counts.values(), default=0)
        if most > len(rows) / 2:
            break
    best = [t for t in counts if counts[t] == most and len(reached[t]) > len(rows) / 2]
    exact = [template for template in best if has_image_suffix(template)] or best
    return sorted(exact, key=lambda t: (manifest.stem not in t, t.count("{"), t))


def _templates_of_row(
    header: list[str], cells: list[str], photos: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    named = [
        (class_name(cell).replace("\\", "/"), f"{{{heading}}}")
        for heading, cell in zip(header, cells, strict=False)
        if heading and cell
    ]
    field_of = dict(named)
    for cell, field in named:
        for name in photos.get(cell.rpartition("/")[2], [])[:100]:
            ending = "" if has_image_suffix(cell) else Path(name).suffix
            if f"/{name}".endswith(f"/{cell}{ending}"):
                folder = name.removesuffix(cell + ending)
                by_cells = "/".join(field_of.get(part, part) for part in folder.split("/"))
                for start in (folder, by_cells):
                    yield start + field + ending, name
                    yield start + field, name  # For photos with several endings.
