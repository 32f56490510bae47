"""Caches what is computed photo by photo, so that a job pays only for photos that it has not met.

The rows of a table lie in segments, which are ordinary entries of the cache.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cascade3wd_core import hosts, progress
from cascade3wd_core.store import files
from cascade3wd_core.store.cache import Arrays, Cache, Layout

ID = "S40"
SEGMENT_ROWS = 2048  # The work that an interruption may lose,
MOST_SEGMENTS = 16  # unless a job would hold too many files open.


@dataclasses.dataclass(frozen=True)
class Column:
    """Reads like an array whose rows lie in several files."""

    segments: list[np.ndarray]
    segment_of: np.ndarray
    place: np.ndarray

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: Any) -> np.ndarray:
        segment_of, place = self.segment_of[rows], self.place[rows]
        first = self.segments[0]
        values = np.empty((*place.shape, *first.shape[1:]), first.dtype)
        for segment in np.unique(segment_of):
            values[segment_of == segment] = self.segments[segment][place[segment_of == segment]]
        return values


def fetch(
    cache: Cache,
    table: str,
    ids: np.ndarray,
    layout: Layout,
    fill: Callable[[np.ndarray, Arrays, Any], bool | None],
    title: str,
) -> dict[str, Column]:
    """A column for each array of `layout`, with a row for each of `ids`.

    Args:
        cache: Where the table is kept.
        table: A fingerprint of how rows are computed.
        ids: For each row, a fingerprint of what it is computed from.
        layout: The shapes and dtypes of one row.
        fill: Writes the rows at some places of `ids` into empty arrays, and moves a progress bar.
            It returns False if they should not outlast this job.
        title: For that bar.
    """
    ids = ids.astype(ID)
    row_bytes = sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout.values())
    cache.require(len(ids) * row_bytes)
    empty = {name: np.empty(*form) for name, form in _of_segment(layout, 0).items()}
    stored = cache.by_keeper(lambda: dict(_stored(cache, table, ids, layout)))
    segments = [empty, *(cache.open(k, _of_segment(layout, n)).arrays for k, n in stored.items())]
    # Filling may need every host, so one host's miss is a miss for all.
    lacking = hosts.anywhere(~np.isin(ids, _ids_of(segments)))
    missing = np.sort(np.flatnonzero(lacking)[np.unique(ids[lacking], return_index=True)[1]])

    def write(places: np.ndarray, bar: Any, arrays: Arrays) -> bool | None:
        arrays["ids"][:] = ids[places]
        return fill(places, arrays, bar)

    size = max(SEGMENT_ROWS, math.ceil(len(missing) / MOST_SEGMENTS))
    with progress.bar(title, len(missing)) as bar:
        for start in range(0, len(missing), size):
            places = missing[start : start + size]
            key = f"{table}-{files.fingerprint(ids[places])}"
            entry = cache.fetch(
                key, _of_segment(layout, len(places)), functools.partial(write, places, bar)
            )
            segments.append(entry.arrays)
            if entry.notes is False:
                cache.forget(key)

    known, sizes = _ids_of(segments), [len(segment["ids"]) for segment in segments]
    order = np.argsort(known, kind="stable")
    found = order[np.searchsorted(known[order], ids)]
    segment_of = np.repeat(np.arange(len(sizes)), sizes)[found]
    place = found - np.cumsum([0, *sizes])[segment_of]
    return {name: Column([s[name] for s in segments], segment_of, place) for name in layout}


def _stored(cache: Cache, table: str, ids: np.ndarray, layout: Layout) -> Iterator[tuple[str, int]]:
    """The keys and lengths of intact segments, each with some of `ids` that those before lack."""
    wanted = set(ids.tolist())
    for key, held in cache.peek(f"{table}-*", "ids", ID):
        useful = wanted.intersection(held.tolist())
        if useful and cache.is_intact(key, _of_segment(layout, len(held))):
            wanted -= useful
            yield key, len(held)


def _of_segment(layout: Layout, rows: int) -> Layout:
    return {"ids": ((rows,), ID)} | {
        n: ((rows, *shape), kind) for n, (shape, kind) in layout.items()
    }


def _ids_of(segments: list[Arrays]) -> np.ndarray:
    return np.concatenate([segment["ids"] for segment in segments])
