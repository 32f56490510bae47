"""A bounded store on disk for arrays that can be rebuilt: decoded images and trunk outputs.

Of the hosts that see one folder, only the first checks and writes it. The others map its files.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import math
import os
import shutil
import tempfile
import uuid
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
        It runs on every host, and must not read back what it writes.
        """
        with self._turn(key):
            # Filling may need every host, so one folder's miss is a miss for all.
            if not hosts.on_any(not self.by_keeper(lambda: self.is_intact(key, layout))):
                return self.open(key, layout)
            self.by_keeper(lambda: self._make_room(_bytes(layout)))
            if _keeper(self.folder, hosts.count()) != hosts.index():
                fill({name: _sink(*form) for name, form in layout.items()})
                hosts.wait_for_all()
                return self.open(key, layout)
            entry = self._build(self.folder / "arrays" / key, layout, fill)
            hosts.wait_for_all()
            return entry

    def by_keeper[Value](self, function: Callable[[], Value]) -> Value:
        """What a function gives on the host that keeps this folder."""
        return hosts.by_host(_keeper(self.folder, hosts.count()), function)

    def open(self, key: str, layout: Layout) -> Entry:
        path = self.folder / "arrays" / key
        arrays = {name: _map(path / f"{name}.bin", "r", *layout[name]) for name in layout}
        return Entry(arrays, json.loads((path / "entry.json").read_bytes())["notes"])

    def is_intact(self, key: str, layout: Layout) -> bool:
        """An entry that is gets marked as used, and a damaged one is removed."""
        if not (path := self.folder / "arrays" / key).exists():
            return False
        with contextlib.suppress(OSError, ValueError, KeyError):
            (arrays, notes), record = self.open(key, layout), path / "entry.json"
            if files.fingerprint(*arrays.values(), notes) == files.read_json(record)["checksum"]:
                record.touch()
                return True
        log.warning("Rebuilding the damaged cache entry %s.", path)
        shutil.rmtree(path, ignore_errors=True)
        return False

    def peek(self, pattern: str, name: str, dtype: Any) -> Iterator[tuple[str, np.ndarray]]:
        """The keys that match, each with one of its flat arrays, which is not checked."""
        for path in sorted(self.folder.glob(f"arrays/{pattern}/{name}.bin")):
            with contextlib.suppress(FileNotFoundError):  # Another job may have evicted it.
                yield path.parent.name, np.fromfile(path, dtype)

    def forget(self, key: str) -> None:
        """Removes an entry. Arrays that are already open stay readable."""
        hosts.wait_for_all()
        self.by_keeper(lambda: shutil.rmtree(self.folder / "arrays" / key, ignore_errors=True))

    @contextlib.contextmanager
    def _turn(self, key: str) -> Iterator[None]:
        """Makes the jobs of a sweep wait for one another, rather than each build the same entry."""
        if hosts.count() > 1:  # Two such jobs could each hold what the other waits for.
            yield
            return
        with filelock.FileLock(lock := self.folder / "turns" / key):
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)

    def _build(self, path: Path, layout: Layout, fill: Callable[[Arrays], Any]) -> Entry:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=path.parent, prefix="partial-"))
        try:
            with filelock.FileLock(draft / "lock"):
                arrays = {name: _allocate(draft / f"{name}.bin", *layout[name]) for name in layout}
                notes = fill(arrays)
                checksum = files.fingerprint(*arrays.values(), notes)
                record = files.to_json({"checksum": checksum, "notes": notes})
                (draft / "entry.json").write_text(record, "utf-8", "backslashreplace")
                for name in layout if hosts.count() > 1 else ():  # Others may read it over NFS.
                    with (draft / f"{name}.bin").open("rb") as file:
                        os.fsync(file.fileno())
                try:
                    draft.rename(path)
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Made by another job.
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Entry(arrays, notes)

    def require(self, needed: int) -> int:
        """The bytes that the arrays may take, which must be at least `needed`."""
        return self.by_keeper(lambda: self._room(needed))

    def _room(self, needed: int) -> int:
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
        room, sizes = self._room(needed), self._sizes()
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


def _sink(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array whose rows are all one row."""
    row = np.zeros(shape[1:], dtype)
    return np.lib.stride_tricks.as_strided(row, shape, (0, *row.strides))


def _bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


@functools.cache
def _keeper(folder: Path, host_count: int) -> int:
    """The first host that sees the same folder, be it on this node's disk or on a shared one."""
    if host_count == 1:
        return 0
    job = hosts.by_leader(uuid.uuid4)().hex
    marks = [folder / f".{job}-{host}" for host in range(host_count)]
    folder.mkdir(parents=True, exist_ok=True)
    marks[hosts.index()].touch()
    hosts.wait_for_all()
    keeper = next(host for host, mark in enumerate(marks) if mark.exists())
    hosts.wait_for_all()
    marks[hosts.index()].unlink()
    return keeper
