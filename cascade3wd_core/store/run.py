"""The run folder: one config for good, and steps that are skipped once done."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cascade3wd_core import hosts, settings
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log
from cascade3wd_core.store import claims, code, files, folders, migrations
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.store.migrations import FORMAT

LIBRARIES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "pillow",
    "scikit-learn",
)


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder or an export, and the launch options that change no result."""

    path: Path
    cache: Cache = dataclasses.field(default_factory=Cache)
    reuse: Path | None = None
    checkpoint_seconds: float = 120.0
    complete: Callable[[ConfigDict], ConfigDict] = ConfigDict.lock  # Adds any newer settings.
    patience: float = 100.0  # The seconds after which a silent job loses its claim on a bucket.

    def has(self, name: str) -> bool:
        return files.exists(self.path / name)

    @property
    def exists(self) -> bool:
        """Whether a training has begun here."""
        return self.has("run.json") and self.has("config.json")

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        if not self.has("run.json"):
            raise UserError(
                f"{self.path} is not a run folder: it has no run.json. "
                "Name the --workdir of a training run, or an export."
            )
        record = files.read_json(self.path / "run.json")
        if not isinstance(record, dict) or not record.keys() >= {"format", "classes", "versions"}:
            raise UserError(
                f"{self.path} is not a run folder: its run.json is another program's. "
                "Pick another --workdir."
            )
        if record["format"] > FORMAT:
            raise UserError(
                f"{self.path} has format {record['format']}, and this version reads up to "
                f"{FORMAT}. Upgrade cascade3wd to open it."
            )
        return record

    def read(self, name: str) -> dict[str, Any]:
        """A .json or .npz file of the folder, as today's format would hold it."""
        stored_format = self.record["format"]
        read = files.read_arrays if name.endswith(".npz") else files.read_json
        return migrations.upgrade(name, read(self.path / name), stored_format)

    @functools.cached_property
    def config(self) -> ConfigDict:
        return self.complete(settings.from_json(self.read("config.json")))

    @property
    def newer_settings(self) -> dict[str, Any]:
        """Those that did not exist when the run began, with the values that it runs under."""
        if not self.exists:
            return {}
        now = settings.flatten(self.config)
        then = settings.flatten(settings.from_json(files.read_json(self.path / "config.json")))
        return {name: value for name, value in now.items() if name not in then}

    @property
    def classes(self) -> list[str]:
        return list(self.record["classes"])

    def require_method(self, method: str) -> None:
        if (actual := self.read("config.json")["method"]) != method:
            raise UserError(f"{self.path} holds a {actual} model. Open it with {actual}.load.")

    def finished(self, step: str) -> Path:
        """The folder of a step that must be done by now."""
        if self.inputs_of(step) is None:
            raise UserError(
                f"{self.path} has no finished step '{step}'. If its training was interrupted, "
                "run the same training command again. An export has only what predicting needs."
            )
        return self.path / step

    @contextlib.contextmanager
    def claim(self, config: ConfigDict) -> Iterator[None]:
        """Holds the folder for training with `config`, unless it belongs to something else."""
        self._refuse_other_owner(config)  # Before even a lock file goes into a stranger's folder.
        with contextlib.ExitStack() as stack:
            hosts.by_leader(lambda: stack.enter_context(claims.held(self.path, self.patience)))()
            self._refuse_other_owner(config)
            yield

    @property
    def is_export(self) -> bool:
        """Training records its data before any other step, and an export leaves that out."""
        if not self.exists or self.has("data"):
            return False
        return any(name.endswith("/done.json") for name in folders.names(self.path))

    def _refuse_other_owner(self, config: ConfigDict) -> None:
        if self.has("run.json"):
            _ = self.record
        else:
            # A scheduler may have put its log here already.
            logs = (".log", ".out", ".err")
            found = folders.entries(self.path)
            if strangers := [n for n in found if not (n.startswith(".") or n.endswith(logs))]:
                raise UserError(
                    f"{self.path} is not a run folder, and holds {some(strangers)}. "
                    "Pick a new or empty --workdir."
                )
        if self.is_export:
            raise UserError(
                f"{self.path} is an export, which cannot train. Pick another --workdir."
            )
        if self.exists and (changes := settings.differences(self.config, config)):
            raise UserError(
                f"{self.path} holds a run with other settings: {some(changes, 8, '; ')}.\n"
                f"Pick another --workdir, with --reuse={self.path} to take over what matches."
            )

    def begin(self, config: ConfigDict, classes: list[str]) -> None:
        """Until its data is on record, a folder holds nothing that binds it to an older format."""
        if self.inputs_of("data") is None:
            vars(self).pop("record", None)
            versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
            versions["python"] = platform.python_version()
            record = {"format": FORMAT, "classes": classes, "versions": versions}
            files.write_json(self.path / "run.json", record)
            files.write_json(self.path / "config.json", config.to_dict())

    @hosts.by_leader
    def _done(self, step: str) -> dict[str, Any]:
        marker = self.path / step / "done.json"
        return files.read_json(marker) if marker.exists() else {}

    def inputs_of(self, step: str) -> str | None:
        """The fingerprint that a step was finished with, or None if it is not finished."""
        return self._done(step).get("inputs")

    def code_after(self, *steps: str) -> str | None:
        """The `made_by` of a step that follows from these: all of our code, and what made them."""
        earlier = [self._done(step).get("code") for step in steps]
        return files.fingerprint(code.of_all(), earlier) if all(earlier) else None

    def step(
        self, name: str, inputs: str, build: Callable[[Path], None], made_by: str | None = None
    ) -> Path:
        """The folder of a step, filled by `build` unless this run or the reused one has done it.

        `inputs` is a fingerprint of the data and settings that the result depends on, and `made_by`
        one of the code. Without that, the step is never reused.
        """
        folder = self.path / name
        marker, started = folder / "started.json", {"inputs": inputs, "code": made_by}
        if files.exists(marker):  # An unfinished step's checkpoints are bound too.
            before = files.read_json(marker)
            # An older format's fingerprints are of another kind, and cannot be compared.
            comparable = self.record["format"] == FORMAT
            if comparable and before["inputs"] != inputs:
                raise UserError(
                    f"{folder} was started from other inputs, such as another weights file. "
                    "Restore them, or pick another --workdir."
                )
            if before != started:  # The work of two versions of the code is lent to no one.
                started["code"] = None
        if self.inputs_of(name) is not None:
            return folder
        start = time.perf_counter()
        if not (self.reuse and made_by and self._take_over(self.reuse, name, inputs, made_by)):
            files.write_json(marker, started)
            build(folder)
            seconds = round(time.perf_counter() - start, 2)
            files.write_json(folder / "done.json", started | {"seconds": seconds})
        return folder

    def _take_over(self, other: Path, name: str, inputs: str, source: str) -> bool:
        theirs = Run(other)._done(name)
        if theirs.get("inputs") != inputs:
            return False
        if theirs.get("code") != source:
            log.info("Not taking the step '%s' from %s, which other code made.", name, other)
            return False
        log.info("Taking the step '%s' from %s.", name, other)
        folders.remove(self.path / name)
        with folders.atomic(self.path / name) as draft:
            folders.copy(other / name, draft)
        return True
