"""Runs compiled functions on any number of rows, always at one shape."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np


def padded_chunks(arrays: Any, size: int) -> Iterator[tuple[Any, int]]:
    """Chunks of `size` rows, padded with zeros, and how many are real. There is at least one."""
    total = len(jax.tree.leaves(arrays)[0])
    for start in range(0, max(total, 1), size):
        count = min(size, total - start)

        def cut(array: np.ndarray, start: int = start, count: int = count) -> np.ndarray:
            rows = np.asarray(array[start : start + count])
            return (
                rows
                if count == size
                else np.pad(rows, [(0, size - count)] + [(0, 0)] * (rows.ndim - 1))
            )

        yield jax.tree.map(cut, arrays), count


def concatenate(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def map_rows(function: Callable[[Any], Any], arrays: Any, size: int) -> Any:
    """`function(arrays)` as NumPy arrays, for a function that treats each row on its own."""
    running = [(function(chunk), count) for chunk, count in padded_chunks(arrays, size)]
    return concatenate(
        [jax.tree.map(lambda x, n=count: np.asarray(x)[:n], out) for out, count in running]
    )
