"""The photos of one split, for the peers."""

import csv
from pathlib import Path


def list_split(source: Path, split: str) -> list[tuple[Path, str]]:
    if source.is_dir():
        return [(path, path.parent.name) for path in sorted((source / split).glob("*/*"))]
    with source.open() as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["split"] == split]
    return [(source.parent / row["path"], row["label"]) for row in rows]
