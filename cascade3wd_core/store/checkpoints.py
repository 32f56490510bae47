"""Orbax checkpoints, which restore on any number of devices and from a moved folder.

Every device holds the whole state, so the leading host saves and reads it alone. A bucket's
checkpoints pass through a local folder, which leaves one client and one set of credentials.
"""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from cascade3wd_core import hosts, signals
from cascade3wd_core.store import buckets, files, folders


def _report_unraisable(failure: Any, report: Any = sys.unraisablehook) -> None:
    """When one array fails, Orbax closes its event loop, and each of the others would complain."""
    if (failure.exc_type, str(failure.exc_value)) != (RuntimeError, "Event loop is closed"):
        report(failure)


sys.unraisablehook = _report_unraisable  # For good, since they may finish at any later time.


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Orbax would ask JAX's service, which is off since the training loop handles SIGTERM."""
        return False


@contextlib.contextmanager
def _manager(folder: Path, *, read_only: bool) -> Iterator[ocp.CheckpointManager]:
    this = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=this, active_processes={this})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=None if read_only else 1,
        create=False,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
        multiprocessing_options=alone,
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    # Interrupted, Orbax abandons its threads and tasks, which then fail aloud.
    with (
        signals.deferred(),
        _Manager(folder.resolve(), options=options, item_handlers=handler) as manager,
    ):
        yield manager


def _latest_in_bucket(folder: Path) -> int | None:
    found = (name.partition("/") for name in folders.names(folder))
    return max((int(step) for step, _, rest in found if rest == folders.COMMITTED), default=None)


@hosts.by_leader
def save(folder: Path, step: int, tree: Any) -> None:
    """Adds a checkpoint, and only then removes the one before."""
    if not buckets.holds(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _manager(folder, read_only=False) as manager:
            if manager.latest_step() != step:
                manager.save(step, args=ocp.args.StandardSave(jax.device_get(tree)), force=True)
    elif _latest_in_bucket(folder) != step:
        with signals.deferred(), tempfile.TemporaryDirectory() as staged:
            save(Path(staged), step, tree)
            Path(staged, str(step), folders.COMMITTED).touch()
            folders.remove(folder / str(step))
            folders.copy(Path(staged), folder)
            for other in {*folders.entries(folder)} - {str(step)}:
                folders.remove(folder / other)


@hosts.by_leader
def restore(folder: Path, like: Any = None, advice: str = files.COPY_AGAIN) -> Any | None:
    """The latest checkpoint as NumPy arrays, or None. It is shaped as `like`, or as plain dicts."""
    with files.reading(folder, advice), contextlib.ExitStack() as stack:
        local = folder
        if buckets.holds(folder):
            local = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if (latest := _latest_in_bucket(folder)) is not None:
                folders.copy(folder / str(latest), local / str(latest))
        if not local.exists():
            return None
        manager = stack.enter_context(_manager(local, read_only=True))
        if (step := manager.latest_step()) is None:
            return None
        target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
        return manager.restore(step, args=ocp.args.StandardRestore(target))
