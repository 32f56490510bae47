"""A bounded store on disk for arrays that can be rebuilt: decoded images and trunk outputs."""

import contextlib
import dataclasses
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import numpy as np
import platformdirs

from cascade3wd_core import hosts
from cascade3wd_core.errors import UserError
from cascade3wd_core.progress import log
from cascade3wd_core.store import files

DEFAULT_FOLDER = platformdirs.user_cache_path("cascade3wd")
DEFAULT_GIGABYTES = 100.0

Arrays = dict[str, np.ndarray]
Layout = Mapping[str, tuple[tuple[int, ...], Any]]  # Each array's shape and dtype, by name.


class Entry(NamedTuple):
    arrays: Arrays  # Mapped from disk, so they may be larger than memory.
    notes: Any


@dataclasses.dataclass(frozen=True)
class Cache:
    folder: Path = DEFAULT_FOLDER
    gigabytes: float = DEFAULT_GIGABYTES

    def fetch(self, key: str, layout: Layout, fill: Callable[[Arrays], Any]) -> Entry:
        """The entry under `key`, made by `fill` if it is missing or damaged.

        `fill` writes into empty arrays of the given layout, and returns notes that JSON can hold.
        """
        path = self.folder / "arrays" / key
        entry = _open(path, layout)
        # Filling may need every host, so one host's miss is a miss for all.
        if hosts.on_any(entry is None) or entry is None:
            return self._build(path, layout, fill)
        return entry

    def find(self, key: str, layout: Layout) -> Entry | None:
        return _open(self.folder / "arrays" / key, layout)

    def peek(self, pattern: str, name: str, dtype: Any) -> Iterator[tuple[str, np.ndarray]]:
        """The keys that match, each with one of its flat arrays, which is not checked."""
        for path in sorted(self.folder.glob(f"arrays/{pattern}/{name}.bin")):
            with contextlib.suppress(FileNotFoundError):  # Another job may have evicted it.
                yield path.parent.name, np.fromfile(path, dtype)

    def forget(self, key: str) -> None:
        """Removes an entry. Arrays that are already open stay readable."""
        shutil.rmtree(self.folder / "arrays" / key, ignore_errors=True)

    def _build(self, path: Path, layout: Layout, fill: Callable[[Arrays], Any]) -> Entry:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._make_room(sum(math.prod(s) * np.dtype(d).itemsize for s, d in layout.values()))
        draft = Path(tempfile.mkdtemp(dir=path.parent, prefix="partial-"))
        try:
            with filelock.FileLock(draft / "lock"):
                arrays = {name: _allocate(draft / f"{name}.bin", *layout[name]) for name in layout}
                notes = fill(arrays)
                checksum = files.fingerprint(*arrays.values(), notes)
                record = files.to_json({"checksum": checksum, "notes": notes})
                (draft / "entry.json").write_text(record, "utf-8", "backslashreplace")
                try:
                    draft.rename(path)
                except OSError:
                    if not path.exists():  # Otherwise another job made the same entry first.
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Entry(arrays, notes)

    def require(self, needed: int) -> int:
        """The bytes that the arrays may take, which must be at least `needed`."""
        limit = int(self.gigabytes * 1e9)
        if needed > limit:
            raise UserError(
                f"This run needs {needed / 1e9:.3g} GB of cache, above --cache_gb="
                f"{self.gigabytes:g}. Raise that flag, or lower the input size."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        self._remove_abandoned_drafts()
        available = shutil.disk_usage(self.folder).free + sum(self._sizes().values())
        if needed > available:
            raise UserError(
                f"This run needs {needed / 1e9:.3g} GB of cache, but {self.folder} has room for "
                f"{available / 1e9:.3g} GB. Point --cache_dir at a larger disk, or lower the "
                "input size."
            )
        return min(limit, available)

    def _make_room(self, needed: int) -> None:
        room, sizes = self.require(needed), self._sizes()
        used = sum(sizes.values())
        for entry, size in sizes.items():
            if used + needed <= room:
                break
            shutil.rmtree(entry, ignore_errors=True)
            used -= size

    def _sizes(self) -> dict[Path, int]:
        """Each entry's bytes, from the least recently used."""
        records = sorted(self.folder.glob("arrays/*/entry.json"), key=lambda r: r.stat().st_mtime)
        return {r.parent: sum(f.stat().st_size for f in r.parent.iterdir()) for r in records}

    def _remove_abandoned_drafts(self) -> None:
        for lock in self.folder.glob("arrays/partial-*/lock"):
            with contextlib.suppress(filelock.Timeout), filelock.FileLock(lock, blocking=False):
                shutil.rmtree(lock.parent, ignore_errors=True)


def _map(path: Path, mode: Literal["r", "w+"], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, mode, shape=shape))


def _allocate(path: Path, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = _map(path, "w+", shape, dtype)
    if hasattr(os, "posix_fallocate"):
        # A full disk is an error here, where it would be a crash on writing to the mapping.
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array


def _open(path: Path, layout: Layout) -> Entry | None:
    if not path.exists():
        return None
    try:
        record = files.read_json(path / "entry.json")
        arrays = {name: _map(path / f"{name}.bin", "r", *layout[name]) for name in layout}
        if files.fingerprint(*arrays.values(), record["notes"]) == record["checksum"]:
            (path / "entry.json").touch()
            return Entry(arrays, record["notes"])
    except (OSError, ValueError, KeyError):
        pass
    log.warning("Rebuilding the damaged cache entry %s.", path)
    shutil.rmtree(path, ignore_errors=True)
    return None
