"""Runs compiled functions on any number of rows, always at one shape."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax
import numpy as np


class Rows(Protocol):
    """An array, or something too large to be one that gives arrays when it is indexed by row."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


def places(total: int, size: int) -> list[slice]:
    """Consecutive parts of at most `size` rows. There is at least one."""
    return [slice(start, min(start + size, total)) for start in range(0, max(total, 1), size)]


def pad(array: np.ndarray, size: int) -> np.ndarray:
    """With rows of zeros added, up to `size` rows."""
    missing = [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array, missing) if len(array) < size else np.asarray(array)


def padded_chunks(arrays: Any, size: int) -> Iterator[tuple[Any, int]]:
    """Padded chunks of every array in a tree, and how many of their rows are real."""
    for place in places(len(jax.tree.leaves(arrays)[0]), size):
        chunk = jax.tree.map(lambda array, place=place: pad(array[place], size), arrays)
        yield chunk, place.stop - place.start


def concatenate(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def map_rows(function: Callable[[Any], Any], arrays: Any, size: int) -> Any:
    """`function(arrays)` as NumPy arrays, for a function that treats each row on its own."""
    running = [(function(chunk), count) for chunk, count in padded_chunks(arrays, size)]
    return concatenate(
        [jax.tree.map(lambda x, n=count: np.asarray(x)[:n], out) for out, count in running]
    )
