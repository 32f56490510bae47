"""The training loop: batches from the seed and the step, checkpoints, and progress."""

import functools
import math
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cascade3wd import devices
from cascade3wd.backbones import Top, Variables
from cascade3wd.training import events
from cascade3wd.training.step import Recipe, Task, initial_state, train_step
from cascade3wd_core import hosts, progress, signals
from cascade3wd_core.batching import Rows
from cascade3wd_core.data import prefetch
from cascade3wd_core.errors import Interrupted, UserError
from cascade3wd_core.store import checkpoints

CHECK_EVERY = 10  # Steps between looks at the loss, the clock and signals.
VALIDATIONS = 20  # At most this many points on the validation curve.
SPARE_SECONDS = 10  # More unsaved training than this gets a checkpoint at the last step, too.


class Examples(NamedTuple):
    inputs: Rows  # Pixels or trunk outputs, perhaps on disk.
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
    advice = "Delete that folder and run the same command again, to train this stage afresh."
    restored = checkpoints.restore(folder / "progress", (state, curves), advice)
    state, curves = restored or (state, curves)
    curves, start, size = Curves(*map(np.array, curves)), int(state.step), examples.batch_size
    validate_every = max(math.ceil(len(examples.rows) / size), math.ceil(task.steps / VALIDATIONS))

    advance = devices.parallel_step(train_step, top, recipe)
    feed = prefetch.ahead(
        (devices.shard(examples.inputs, rows), devices.shard(examples.labels, rows))
        for rows in batch_rows(examples, np.asarray(task.key), start, task.steps)
    )
    state, placed_task = devices.place((state, task))
    losses, saved_at = [], time.monotonic()
    with (
        progress.bar(f"Training {folder.name}", task.steps * size, start * size) as bar,
        signals.deferred(only_first=True) as received,
        events.recorder(folder / "tensorboard", start + 1) as record,
    ):
        for step, batch in enumerate(feed, start + 1):
            state, loss = advance(state, placed_task, *batch)
            losses.append(loss)
            measuring = step % validate_every == 0 or step == task.steps
            if step % CHECK_EVERY and not measuring:
                continue

            recent = curves.loss[step - len(losses) : step] = np.array(jax.device_get(losses))
            _require_finite(recent, step)
            bar.set_postfix(loss=f"{recent.mean():.3f}", refresh=False)
            bar.update(len(losses) * size)
            record("loss", recent.mean(), step)
            losses.clear()
            if measuring:
                curves.validation_error[step - 1] = error = validate(state.variables)
                record("validation_error", error, step)

            stopping, patience = hosts.on_any(bool(received)), checkpoint_seconds
            if step == task.steps:  # The caller may yet be stopped while it stores the result.
                patience = min(patience, SPARE_SECONDS)
            if stopping or hosts.on_any(time.monotonic() - saved_at >= patience):
                _require_finite(state.variables, step)
                checkpoints.save(folder / "progress", step, (state, curves))
                saved_at = time.monotonic()
            if stopping:
                raise Interrupted(received[0] if received else signal.SIGTERM)
    _require_finite(state.variables, task.steps)
    return jax.device_get(state.variables), curves


def _require_finite(tree: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(tree))):
        raise UserError(
            f"The loss or the weights stopped being finite by step {step}. The last good "
            "checkpoint is kept. Train again in a new --workdir, with a lower train.learning_rate."
        )
