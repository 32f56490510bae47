"""What a training will download, and about how long it will take on this machine."""

import functools
import math
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cascade3wd import backbones, devices
from cascade3wd.backbones import Source, Spec, ops
from cascade3wd_core.data import decode, prefetch
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.progress import log

# From timings on a CPU: what a network does besides multiplying, in multiply-adds for each pixel.
PIXEL_COST = 30_000
TRAINING_STEP = 4  # Forward passes that a step is worth.
FIXED_SECONDS = 25  # Importing, compiling, fitting the gates and the report.


class Work(NamedTuple):
    """What one stage will go through."""

    source: Source
    spec: Spec
    photos: int  # Through its whole network, once.
    examples: int  # Through its training step.

    @property
    def multiply_adds(self) -> float:
        one = backbones.multiply_adds(self.spec) + PIXEL_COST * math.prod(self.spec.size)
        trained = 1 - self.spec.frozen_blocks / self.spec.blocks
        return one * (self.photos + TRAINING_STEP * trained * self.examples)


def announce(works: list[Work], listing: Listing, precision: str) -> None:
    checkpoints = dict.fromkeys(work.source.checkpoint for work in works if work.source.checkpoint)
    sizes = {checkpoint.name: checkpoint.bytes_to_download() for checkpoint in checkpoints}
    if downloads := [f"{name} ({size / 1e6:,.0f} MB)" for name, size in sizes.items() if size]:
        log.info("This run will download from Hugging Face: %s.", ", ".join(downloads))
    multiply_adds = sum(work.multiply_adds for work in works)
    if multiply_adds < 1e12:  # Seconds on any machine.
        return
    seconds = multiply_adds / _multiply_adds_a_second(precision) + FIXED_SECONDS
    seconds += len(listing) * _seconds_to_decode(listing, [work.spec.size for work in works])
    minutes = max(round(seconds / 60), 1)
    duration = (
        f"{minutes} minute{'s' * (minutes > 1)}" if minutes < 100 else f"{minutes / 60:.1f} hours"
    )
    log.info("From an empty cache, training takes about %s on this machine.", duration)


def seconds_to_label(multiply_adds: float, size: tuple[int, int], precision: str) -> float:
    """About what one photo takes, at a mean cost and with a first stage of this size."""
    return (multiply_adds + PIXEL_COST * math.prod(size)) / _multiply_adds_a_second(precision)


@functools.cache
def _multiply_adds_a_second(precision: str) -> float:
    """Over all devices, in a transformer's typical product."""
    dtype = devices.dtype(precision)
    rows = jnp.ones((200 * devices.inference_batch() // devices.count(), 768), dtype)
    kernel = jnp.ones((768, 3072), jnp.bfloat16 if devices.has_fast_products(precision) else dtype)
    product, times = jax.jit(ops.dense), []
    for _ in range(4):
        start = time.perf_counter()
        product(rows, kernel).block_until_ready()
        times.append(time.perf_counter() - start)
    return devices.count() * len(rows) * kernel.size / min(times)


def _seconds_to_decode(listing: Listing, sizes: list[tuple[int, int]]) -> float:
    rows, start = range(0, len(listing), 1 + len(listing) // 32), time.perf_counter()
    list(prefetch.threaded(lambda row: decode.attempt(listing.photo(row), sizes), rows, chunk=1))
    return (time.perf_counter() - start) / len(rows)
