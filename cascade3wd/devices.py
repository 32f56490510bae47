"""Spreads pure functions over every device of every host. The only module that uses `pmap`."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cascade3wd.backbones import DEVICES, ops
from cascade3wd_core import batching, hosts
from cascade3wd_core.batching import Rows
from cascade3wd_core.data import prefetch

_CPU_INFO = Path("/proc/cpuinfo")


def dtype(precision: str) -> Any:
    if precision in ("auto", "mixed"):
        return jnp.bfloat16 if ops.is_accelerator() else jnp.float32
    return jnp.dtype(precision).type


def has_fast_products(precision: str) -> bool:
    """Whether a frozen trunk should multiply in bfloat16, which a CPU without it only emulates."""
    if precision != "mixed" or jax.default_backend() != "cpu":
        return precision == "mixed"
    return _CPU_INFO.exists() and "bf16" in _CPU_INFO.read_text()


def count() -> int:
    """Of the devices that share a batch. A host that works alone has only its own."""
    return hosts.count() * jax.local_device_count()


def inference_batch() -> int:
    """Images in a global batch. A CPU is fastest on batches that stay in its cache."""
    return count() * (8 if jax.default_backend() == "cpu" else 256)


def shard(array: Rows, rows: np.ndarray) -> np.ndarray:
    """This host's part of `array[rows]`, with a leading axis for its devices."""
    return np.asarray(array[hosts.share(rows).reshape(jax.local_device_count(), -1)])


@functools.cache
def parallel_step(function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """`function(*settings, state, task, inputs, labels)` over sharded inputs and labels.

    The state has no device axis, and is donated.
    """
    step = functools.partial(function, *settings)
    return jax.pmap(step, DEVICES, in_axes=(None, None, 0, 0), out_axes=None, donate_argnums=0)


@functools.cache
def _parallel(function: Callable[[Any, Any], Any], alone: bool) -> Callable[..., Any]:
    def gathered(constants: Any, inputs: Any) -> Any:
        return jax.lax.all_gather(function(constants, inputs), DEVICES, tiled=True)

    own = jax.local_devices() if alone else None
    return jax.pmap(gathered, DEVICES, in_axes=(None, 0), out_axes=None, devices=own)


def place(constants: Any) -> Any:
    """Copies arrays to every local device once, rather than with each batch."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (DEVICES,))
    return jax.device_put(constants, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def batches(
    function: Callable[[Any, Any], Any],
    constants: Any,
    inputs: Rows,
    rows: np.ndarray,
    batch_size: int | None = None,
) -> Iterator[tuple[slice, Any]]:
    """`function(constants, inputs[rows])` batch by batch, with each batch's place in `rows`.

    The last batch is padded to the same shape, so it compiles nothing new, and the padding is cut
    from its output, so every image counts once. Every host gets all outputs.
    """
    size = batch_size or inference_batch()
    places = batching.places(len(rows), size)
    shards = prefetch.ahead(shard(inputs, batching.pad(rows[place], size)) for place in places)
    running: collections.deque[tuple[slice, Any]] = collections.deque()

    def finish() -> tuple[slice, Any]:
        place, outputs = running.popleft()
        return place, jax.tree.map(lambda x: np.asarray(x)[: place.stop - place.start], outputs)

    def start(batch: np.ndarray) -> Any:
        return _parallel(function, count() < jax.device_count())(constants, batch)

    started: Iterator[Any] = map(start, shards)
    if jax.default_backend() == "cpu" and count() == 1:
        # A second batch fills the cores while the first is in a step that only one can do.
        first = [*itertools.islice(started, 1)]  # Alone, since it compiles.
        rest = prefetch.in_order(lambda batch: jax.block_until_ready(start(batch)), shards, 2, 2)
        started = itertools.chain(first, rest)
    for place, outputs in zip(places, started, strict=True):
        running.append((place, outputs))
        if len(running) > 2:  # The devices work on while the host copies an earlier result.
            yield finish()
    while running:
        yield finish()
