"""Keeps a second job out of a run folder: by a lock on a disk, and by a lease in a bucket."""

import contextlib
import dataclasses
import io
import json
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from cascade3wd_core.errors import UserError
from cascade3wd_core.progress import log
from cascade3wd_core.store import buckets

LEASES = ".claims"
RENEWALS = 10  # In the time after which a lease lapses.

_leases: list["_Lease"] = []


def _in_use(folder: Path) -> UserError:
    return UserError(f"Another job is using {folder}. Wait for it, or pick another --workdir.")


@contextlib.contextmanager
def held(folder: Path, patience: float) -> Iterator[None]:
    """`patience` is the seconds after which a silent job's lease may be taken."""
    with contextlib.ExitStack() as stack:
        if buckets.holds(folder):
            stack.enter_context(_Lease(folder, patience).kept())
        else:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
            except filelock.Timeout:
                raise _in_use(folder) from None
        yield


def confirm() -> None:
    """Before a write to a bucket: a job that was paused may have lost its folder meanwhile."""
    for lease in _leases:
        lease.renew(older_than=lease.patience / 2)


@dataclasses.dataclass
class _Lease:
    """Each job writes an object of its own, and only then looks for the others'.

    Of two jobs, at least one so sees the other. No two machines' clocks are ever compared.
    """

    folder: Path
    patience: float
    name: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    renewed: float | None = None
    turn: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(max(self.patience / RENEWALS, 1)):  # The most that GCS allows.
                with contextlib.suppress(UserError):  # The next write will report it.
                    self.renew()

        self.renew()
        (keeper := threading.Thread(target=keep, daemon=True)).start()
        _leases.append(self)
        try:
            self._outlast_others()
            yield
        finally:
            _leases.remove(self)
            ended.set()
            keeper.join()
            with contextlib.suppress(buckets.Unreachable):  # It will lapse.
                buckets.remove(self.folder / LEASES / self.name)

    def renew(self, older_than: float = 0) -> None:
        with self.turn:
            now = time.time()  # Unlike the monotonic clock, it runs while a machine is suspended.
            if self.renewed and abs(now - self.renewed) < older_than:
                return
            if self.renewed and self.name not in buckets.sizes_below(self.folder / LEASES):
                raise UserError(f"This job was silent so long that another took {self.folder}.")
            content = json.dumps({"patience": self.patience, "renewed": now}).encode()
            buckets.upload(io.BytesIO(content), self.folder / LEASES / self.name)
            self.renewed = now

    def _others(self) -> dict[str, dict[str, float]]:
        found = {}
        for name in buckets.sizes_below(self.folder / LEASES).keys() - {self.name}:
            with contextlib.suppress(FileNotFoundError):  # That job has just ended.
                found[name] = json.loads(buckets.read(self.folder / LEASES / name))
        return found

    def _outlast_others(self) -> None:
        if not (first := self._others()):
            return
        wait = max(lease["patience"] for lease in first.values())
        log.info("Waiting up to %g s to see if the job that claimed %s lives.", wait, self.folder)
        end = time.monotonic() + wait
        while others := {name: lease for name, lease in self._others().items() if name in first}:
            if any(lease != first[name] for name, lease in others.items()):
                raise _in_use(self.folder)
            if time.monotonic() > end:
                for name in others:
                    buckets.remove(self.folder / LEASES / name)
            time.sleep(0.5)
