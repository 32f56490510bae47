"""Folders that appear whole or not at all, on a disk or in a bucket."""

import contextlib
import fnmatch
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from cascade3wd_core import hosts
from cascade3wd_core.store import buckets, files

# Each says that the folder around it is complete, so it is copied last and removed first.
COMMITTED = "commit_success.txt"  # Orbax's.
_MARKERS = ("run.json", "done.json", COMMITTED)
_UNFINISHED = ".unfinished.json"  # In a bucket, the names that an upload has yet to settle.


@hosts.by_leader
def names(folder: Path) -> list[str]:
    """The relative path of every file below a folder, which need not exist."""
    if buckets.holds(folder):
        return [*buckets.sizes_below(folder)]
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


@hosts.by_leader
def entries(folder: Path) -> list[str]:
    """The names of what lies directly in a folder, which need not exist."""
    return sorted(path.name for path in folder.glob("*"))


def _markers_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (Path(name).name in _MARKERS, -name.count("/"), name))


@hosts.by_leader
def copy(source: Path, target: Path, leave_out: Collection[str] = ()) -> None:
    for name in _markers_last(names(source)):
        if Path(name).name not in leave_out:
            files.copy(source / name, target / name)


@hosts.by_leader
def remove(folder: Path) -> None:
    _remove_files(folder, names(folder))
    if not buckets.holds(folder):
        shutil.rmtree(folder, ignore_errors=True)


def _remove_files(folder: Path, names: Iterable[str]) -> None:
    for name in reversed(_markers_last(names)):
        files.remove(folder / name)


@hosts.by_leader
def remove_unfinished(folder: Path) -> None:
    """What an interrupted `atomic` left in a bucket, and nothing else."""
    if buckets.holds(folder) and files.exists(folder / _UNFINISHED):
        _remove_files(folder, files.read_json(folder / _UNFINISHED))
        files.remove(folder / _UNFINISHED)


@contextlib.contextmanager
def atomic(path: Path, replacing: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a local folder that becomes `path`, which must be absent or empty, once complete.

    With `replacing`, its files instead take the place of those in `path` that match a pattern.
    """
    if hosts.is_leader() and not buckets.holds(path):
        draft = files.draft_of(path := path.resolve())
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
    else:
        draft = Path(tempfile.mkdtemp())
    try:
        yield draft
        _put_in_place(draft, path, replacing)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@hosts.by_leader
def _put_in_place(draft: Path, path: Path, replacing: Sequence[str]) -> None:
    old = {name for pattern in replacing for name in fnmatch.filter(names(path), pattern)}
    if buckets.holds(path):
        files.write_json(path / _UNFINISHED, [*old, *names(draft)])
        _remove_files(path, old)
        copy(draft, path)
        files.remove(path / _UNFINISHED)
    elif not replacing:
        draft.replace(path)
    else:
        _remove_files(path, old)
        shutil.copytree(draft, path, dirs_exist_ok=True, copy_function=shutil.move)
        for folder in sorted(path.glob("*/**/"), reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()
