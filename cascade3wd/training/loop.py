"""The training loop: batches from the seed and the step, checkpoints, and progress."""

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import tensorboardX

from cascade3wd.models.network import Top, Variables
from cascade3wd.training import checkpoints, devices
from cascade3wd.training.step import Recipe, Task, initial_state
from workbench import hosts, progress
from workbench.data import prefetch
from workbench.errors import Interrupted, UserError

CHECK_EVERY = 10  # Steps between looks at the loss, the clock and signals.
VALIDATIONS = 20  # At most this many points on the validation curve.


class Examples(NamedTuple):
    inputs: np.ndarray  # Pixels or trunk outputs, perhaps on disk.
    labels: np.ndarray
    rows: np.ndarray  # Those to train on.
    batch_size: int


class Curves(NamedTuple):
    loss: np.ndarray  # At each step.
    validation_error: np.ndarray  # At each step; NaN where it was not measured.


def batch_rows(examples: Examples, key: np.ndarray, start: int, stop: int) -> Iterator[np.ndarray]:
    """The rows of each step's batch. Shuffled epochs run on without a gap, so none is ragged."""

    @functools.lru_cache(maxsize=2)
    def epoch(number: int) -> np.ndarray:
        return np.random.default_rng([*key, number]).permutation(examples.rows)

    for step in range(start, stop):
        places = step * examples.batch_size + np.arange(examples.batch_size)
        epochs, offsets = np.divmod(places, len(examples.rows))
        yield np.concatenate([epoch(int(n))[offsets[epochs == n]] for n in np.unique(epochs)])


def fine_tune(
    top: Top,
    variables: Variables,
    recipe: Recipe,
    task: Task,
    examples: Examples,
    validate: Callable[[Variables], float],
    folder: Path,
    checkpoint_seconds: float,
) -> tuple[Variables, Curves]:
    """Trains from `variables`, or from the last checkpoint in `folder`, to the task's last step."""
    state = jax.device_get(jax.jit(initial_state, static_argnums=1)(variables, recipe))
    curves = Curves(*np.full((2, task.steps), np.nan, np.float32))
    state, curves = checkpoints.restore(folder / "progress", (state, curves)) or (state, curves)
    curves, start, size = Curves(*map(np.array, curves)), int(state.step), examples.batch_size
    validate_every = max(math.ceil(len(examples.rows) / size), math.ceil(task.steps / VALIDATIONS))

    train_step = devices.parallel_step(top, recipe)
    feed = prefetch.ahead(
        (devices.shard(examples.inputs, rows), devices.shard(examples.labels, rows))
        for rows in batch_rows(examples, np.asarray(task.key), start, task.steps)
    )
    state, placed_task = devices.place((state, task))
    losses, saved_at = [], time.monotonic()
    with (
        progress.bar(f"Training {folder.name}", task.steps * size, start * size) as bar,
        _tensorboard(folder / "tensorboard", start) as board,
        _deferred_signals() as signals,
    ):
        for step, batch in enumerate(feed, start + 1):
            state, loss = train_step(state, placed_task, *batch)
            losses.append(loss)
            measuring = step % validate_every == 0 or step == task.steps
            if step % CHECK_EVERY and not measuring:
                continue

            recent = curves.loss[step - len(losses) : step] = np.array(jax.device_get(losses))
            _require_finite(recent, step)
            bar.set_postfix(loss=f"{recent.mean():.3f}", refresh=False)
            bar.update(len(losses) * size)
            board.add_scalar("loss", recent.mean(), step)
            losses.clear()
            if measuring:
                curves.validation_error[step - 1] = error = validate(state.variables)
                board.add_scalar("validation_error", error, step)

            stopping = hosts.on_any(bool(signals))
            if stopping or hosts.on_any(time.monotonic() - saved_at >= checkpoint_seconds):
                _require_finite(state.variables, step)
                checkpoints.save(folder / "progress", step, (state, curves))
                saved_at = time.monotonic()
            if stopping:
                raise Interrupted(signals[0] if signals else signal.SIGTERM)
    _require_finite(state.variables, task.steps)
    return jax.device_get(state.variables), curves


def _require_finite(tree: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(tree))):
        raise UserError(
            f"The loss or the weights stopped being finite by step {step}. The last good "
            "checkpoint is kept. Train again in a new --workdir, with a lower train.learning_rate."
        )


def _tensorboard(folder: Path, start: int) -> tensorboardX.SummaryWriter:
    return tensorboardX.SummaryWriter(
        str(folder), purge_step=start + 1, flush_secs=5, write_to_disk=hosts.is_leader()
    )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Holds SIGTERM and SIGINT back, so that the loop can save. A second Ctrl-C acts at once."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
    previous = {number: signal.getsignal(number) for number in numbers}

    def note(number: int, _: Any) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, previous[signal.SIGINT])

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:  # It came after the last look.
        signal.raise_signal(received[0])
