"""Agreement between the hosts of a distributed job. With one host, all of it is free.

Every host runs the same program, and must reach these calls in the same order, on its main thread.
JAX is imported late here, so that a refused flag answers at once.
"""

import contextvars
import functools
import pickle
from collections.abc import Callable
from typing import Any, cast

import numpy as np

Outcome = tuple[Any, Exception | None]

MESSAGE_BYTES = 1 << 26  # A longer broadcast goes in parts, since it passes through the devices.

_index, _count = 0, 1
_is_alone = contextvars.ContextVar("is_alone", default=False)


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
    return 1 if _is_alone.get() else _count


def index() -> int:
    return 0 if _is_alone.get() else _index


def is_leader() -> bool:
    return index() == 0


def share(rows: np.ndarray) -> np.ndarray:
    """This host's part of a global batch."""
    return np.array_split(rows, count())[index()]


def anywhere(conditions: np.ndarray) -> np.ndarray:
    """Whether each condition holds on any host."""
    return conditions if count() == 1 else np.asarray(_stacked(conditions).any(axis=0))


def on_any(condition: bool) -> bool:
    return bool(anywhere(np.array(condition)))


def wait_for_all() -> None:
    on_any(False)


def gather[Value](value: Value) -> list[Value]:
    """Every host's value, in the hosts' order."""
    if count() == 1:
        return [value]
    message = pickle.dumps(value)
    longest = int(_stacked(np.uint32(len(message))).max())
    return [pickle.loads(words.tobytes()) for words in _stacked(_words(message, longest))]


def by_leader[**Arguments, Value](
    function: Callable[Arguments, Value],
) -> Callable[Arguments, Value]:
    """Runs a function on the leader alone, and gives every host its result or its error.

    The others so need no sight of a file. They may share no disk with the leader, and NFS would
    go on denying for half a minute a file that they had once looked for in vain.
    """

    @functools.wraps(function)
    def led(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        call = functools.partial(function, *arguments, **keywords)
        if count() == 1:
            return call()
        result, error = _broadcast(_alone(call) if is_leader() else (None, None))
        if error:
            raise error
        return result

    return led


def by_host[Value](host: int, function: Callable[[], Value]) -> Value:
    """Like `by_leader` for small results, where each host names the one that it follows."""
    if count() == 1:
        return function()
    outcomes = gather(_alone(function) if host == index() else (None, None))
    for _, error in outcomes:
        if error:
            raise error
    return cast(Value, outcomes[host][0])


def _alone(function: Callable[[], Any]) -> Outcome:
    before = _is_alone.set(True)
    try:
        return function(), None
    except Exception as error:
        return None, error
    finally:
        _is_alone.reset(before)


def _stacked(array: Any) -> np.ndarray:
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(array))


def _broadcast(outcome: Outcome) -> Outcome:
    from jax.experimental.multihost_utils import broadcast_one_to_all

    message = pickle.dumps(outcome)
    length = int(np.array(broadcast_one_to_all(np.array([len(message)]).view("u4"))).view(int)[0])
    size = min(length, MESSAGE_BYTES)
    parts = [
        broadcast_one_to_all(_words(message[start : start + size], size)).tobytes()
        for start in range(0, length, size)
    ]
    return outcome if is_leader() else pickle.loads(b"".join(parts))


def _words(message: bytes, at_least: int) -> np.ndarray:
    """Padded to a power of two, so that few shapes are compiled. A pickle knows its own end."""
    size = max(1 << (at_least - 1).bit_length(), 4096)
    return np.frombuffer(message[:size].ljust(size, b"\0"), np.uint32)
