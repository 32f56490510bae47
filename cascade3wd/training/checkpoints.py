"""Orbax checkpoints, which restore on any number of devices and from a moved folder."""

import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from workbench import hosts


def _manager(folder: Path, *, read_only: bool) -> ocp.CheckpointManager:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=None if read_only else 1,
        create=not read_only,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
    )
    return ocp.CheckpointManager(folder.resolve(), options=options)


def save(folder: Path, step: int, tree: Any) -> None:
    """Adds a checkpoint, and only then removes the one before. All hosts save together."""
    with _manager(folder, read_only=False) as manager:
        if manager.latest_step() != step:
            manager.save(step, args=ocp.args.StandardSave(jax.device_get(tree)), force=True)


def restore(folder: Path, like: Any = None) -> Any | None:
    """The latest checkpoint as NumPy arrays, or None. It is shaped as `like`, or as plain dicts."""
    if not folder.exists():
        return None
    with _manager(folder, read_only=True) as manager:
        if (step := manager.latest_step()) is None:
            return None
        target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
        return manager.restore(step, args=ocp.args.StandardRestore(target))


def discard(folder: Path) -> None:
    if hosts.is_leader():
        shutil.rmtree(folder, ignore_errors=True)
