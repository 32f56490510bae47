"""Curves for TensorBoard.

tensorboardX's own writer works on a thread, which a full disk leaves running, to fail with a
traceback as the process ends. Here a failure to write is raised by the call that wrote.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tensorboardX import RecordWriter, summary
from tensorboardX.proto.event_pb2 import Event, SessionLog

from cascade3wd_core import hosts
from cascade3wd_core.store import buckets, files

FLUSH_SECONDS = 5  # A flush waits for the disk.
UPLOAD_SECONDS = 60


@contextlib.contextmanager
def recorder(folder: Path, first_step: int) -> Iterator[Callable[[str, float, int], None]]:
    """Yields a function that records a name's value at a step. Only the leading host keeps it."""
    if not hosts.is_leader():
        yield lambda *_: None
        return
    path = folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
    with contextlib.ExitStack() as stack:
        local, patience = path, FLUSH_SECONDS
        if buckets.holds(path):  # An object cannot grow, so it is sent whole each time.
            local = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
            patience = UPLOAD_SECONDS
        local.parent.mkdir(parents=True, exist_ok=True)
        records = stack.enter_context(contextlib.closing(RecordWriter(str(local))))
        flushed_at = 0.0

        @stack.callback
        def flush() -> None:
            records.flush()
            if local != path:
                files.write_bytes(path, local.read_bytes())

        def write(**fields: Any) -> None:
            nonlocal flushed_at
            now = time.time()
            records.write(Event(wall_time=now, **fields).SerializeToString())
            if now - flushed_at > patience:
                flush()
                flushed_at = now

        write(file_version="brain.Event:2")
        # Tells TensorBoard to forget what an interrupted run recorded past its last checkpoint.
        write(step=first_step, session_log=SessionLog(status=SessionLog.START))
        yield lambda name, value, step: write(step=step, summary=summary.scalar(name, value))
