"""Joins several sources, such as a catalogue and a corrected file of our own predictions."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import cast

from cascade3wd_core.data import paths, table
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.labels import refuse_near_twins
from cascade3wd_core.data.listing import Listing, class_name
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log
from cascade3wd_core.store import buckets

# The tables that we write, by the headings that tell them from a user's own manifest.
_OURS = {"predicted": {"confidence", "decision"}, "suspected": {"suggestion", "score"}}
_GUARD = re.compile(r"^'(?= *[=+\-@\t\r])")  # See `tables.write_csv`.


def list_corrections(path: Path, earlier: Sequence[tuple[Path, Listing]]) -> Listing | None:
    """The rows of one of our own tables, or None for any other source.

    Its paths are relative to the photos' source, which may be among the `earlier` ones.
    """
    if not (found := table.find_table(path, {"path", "label"})):
        return None
    headings = found.header
    origin = next((o for o, own in _OURS.items() if {*own, "path", "label"} <= {*headings}), None)
    if not origin:
        return None

    known = {
        name: listing.photo(row) for _, listing in earlier for row, name in enumerate(listing.names)
    }
    beside = paths.locator(path.parent)
    others = [paths.locator(source if source.is_dir() else source.parent) for source, _ in earlier]

    def photo(name: str, file: str) -> Photo:
        if file and paths.is_file(beside(file)):
            return beside(file)
        if name in known:
            return known[name]
        return next(filter(paths.is_file, (at(name) for at in (beside, *others))), beside(name))

    rows = [
        {h: _GUARD.sub("", cell) for h, cell in zip(headings, cells, strict=False)}
        for _, cells in found.rows
    ]
    rows = [row for row in rows if row["label"]]  # An unreadable photo has none.
    photos = [photo(row["path"], row.get("file", "")) for row in rows]
    lost = [
        row["path"]
        for row, at in zip(rows, photos, strict=True)
        if isinstance(at, PurePath) and not paths.is_file(cast(Path, at))
    ]
    if lost or not rows:
        raise UserError(
            f"{path} names photos that cannot be found: {some(lost) or 'it has no row'}. Move it "
            "back to where it was written, or into the folder of its photos."
        )
    names, labels = [row["path"] for row in rows], [class_name(row["label"]) for row in rows]
    refuse_near_twins(path, labels)
    return Listing(
        names, labels, [""] * len(rows), photos.__getitem__, origins=[origin] * len(rows)
    )


def merged(sources: Sequence[tuple[Path, Listing]]) -> Listing:
    """A file in several sources keeps its first split and product, and its last label."""
    if len(sources) == 1:
        return sources[0][1]
    entries: list[tuple[Listing, int]] = []
    names: dict[str, None] = {}
    labels: list[str] = []
    place_of: dict[Path | str, int] = {}
    for source, listing in sources:
        changed, before = 0, len(entries)
        for row, (name, label) in enumerate(zip(listing.names, listing.labels, strict=True)):
            photo, place = listing.photo(row), len(entries)
            if isinstance(photo, PurePath):
                place = place_of.setdefault(buckets.resolved(cast(Path, photo)), place)
            elif listing.origins or not before:  # An archive's photo has only its name.
                place = place_of.setdefault(name, place)
            if place < before:
                changed += bool(label) and label != labels[place]
                labels[place] = label or labels[place]
                continue
            while name in names:
                name = f"{source.name}/{name}"
            entries.append((listing, row))
            names[name] = None
            labels.append(label)
        if before:
            log.info(
                "%s adds %d photos, and changes %d labels.", source, len(entries) - before, changed
            )
    refuse_near_twins("--data", labels)

    def column(field: str) -> list[str]:
        return [(getattr(listing, field) or {row: ""})[row] for listing, row in entries]

    def photo_at(place: int) -> Photo:
        return entries[place][0].photo(entries[place][1])

    whole = Listing([*names], labels, column("splits"), photo_at, origins=column("origins"))
    has_products = any(listing.products is not None for _, listing in sources)
    return dataclasses.replace(whole, products=column("products") if has_products else None)


def with_classes(listing: Listing, names: Sequence[str], source: object) -> Listing:
    """With classes that exist whether or not they have photos."""
    names = [class_name(name.strip()) for name in names]
    if "" in names:
        raise UserError(f"{source} has an empty name, at place {names.index('') + 1}. Remove it.")
    if len(set(names)) < len(names):
        repeated = sorted({name for name in set(names) if names.count(name) > 1})
        raise UserError(
            f"{source} has {some(map(repr, repeated))} more than once. Keep one of each."
        )
    if not names:
        raise UserError(f"{source} has no names. Put one class on each line.")
    refuse_near_twins(f"{source}, with any --data,", [*names, *listing.labels])
    return dataclasses.replace(listing, classes=tuple(names))


def read_names(path: Path) -> list[str]:
    if not paths.is_file(path):
        raise UserError(f"--classes={path} is not a file. Name one with a class on each line.")
    text = "".join(table.read_lines(path)).strip()
    return text.split("\n") if text else []
