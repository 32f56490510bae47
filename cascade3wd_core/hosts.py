"""Agreement between the hosts of a distributed job. With one host, all of it is free.

JAX is imported late here, so that a refused flag answers at once.
"""

import numpy as np

_index, _count = 0, 1


def connect(
    coordinator: str | None, processes: int | None, index: int | None, patience: int
) -> None:
    """Joins JAX's distributed runtime, which reads what is not given from Slurm or a TPU VM."""
    import jax

    global _index, _count
    # SIGTERM is ours to handle: the training loop saves on it.
    jax.config.update("jax_enable_preemption_service", False)
    explicit = None not in (coordinator, processes, index)
    local = coordinator is not None and coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator,
        processes,
        index,
        cluster_detection_method="deactivate" if explicit else None,
        coordinator_bind_address=coordinator if local else None,
        heartbeat_timeout_seconds=patience,
        shutdown_timeout_seconds=patience,
    )
    _index, _count = jax.process_index(), jax.process_count()


def count() -> int:
    return _count


def is_leader() -> bool:
    return _index == 0


def anywhere(conditions: np.ndarray) -> np.ndarray:
    """Whether each condition holds on any host. Every host must call this, and waits for all."""
    if _count == 1:
        return conditions
    from jax.experimental import multihost_utils

    return np.asarray(np.any(multihost_utils.process_allgather(conditions), axis=0))


def on_any(condition: bool) -> bool:
    return bool(anywhere(np.array(condition)))


def wait_for_all() -> None:
    on_any(False)


def share(rows: np.ndarray) -> np.ndarray:
    """This host's part of a global batch."""
    return np.split(rows, _count)[_index]
