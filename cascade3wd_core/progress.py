"""Progress bars and notes, on the leading host's standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from cascade3wd_core import hosts

log = logging.getLogger("cascade3wd")


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For a trial run of what will warn again."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def bar(description: str, total: int | None, initial: int = 0) -> Any:
    """A bar that counts images. In a log file it updates rarely, and quick jobs show none."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=" images",
        disable=not hosts.is_leader(),
        mininterval=0.2 if terminal else 15,
        maxinterval=30,
        delay=1,
        dynamic_ncols=True,
    )
