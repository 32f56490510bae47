"""The run folder: one config for good, and stages that are skipped once done."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from workbench import files, hosts, settings
from workbench.cache import Cache
from workbench.errors import UserError, some
from workbench.progress import log

FORMAT = 1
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

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            raise UserError(
                f"{self.path} is not a run folder: it has no run.json. "
                "Name the --workdir of a training run, or an export."
            )
        record: dict[str, Any] = files.read_json(self.path / "run.json")
        if record["format"] > FORMAT:
            raise UserError(
                f"{self.path} has format {record['format']}, and this version reads up to "
                f"{FORMAT}. Upgrade cascade3wd to open it."
            )
        return record

    @functools.cached_property
    def config(self) -> ConfigDict:
        _ = self.record  # Refuses a folder that is not ours to read.
        return settings.from_json(files.read_json(self.path / "config.json"))

    @property
    def classes(self) -> list[str]:
        return list(self.record["classes"])

    def require_method(self, method: str) -> None:
        if (actual := self.config.method) != method:
            raise UserError(f"{self.path} holds a {actual} model. Open it with {actual}.load.")

    def finished(self, stage: str) -> Path:
        """The folder of a stage that must be done by now."""
        if self.inputs_of(stage) is None:
            raise UserError(
                f"{self.path} has no finished stage '{stage}'. If its training was interrupted, "
                "run the same training command again. An export has only what predicting needs."
            )
        return self.path / stage

    @contextlib.contextmanager
    def claim(self, config: ConfigDict) -> Iterator[None]:
        """Holds the folder for training with `config`, unless it belongs to something else."""
        with contextlib.ExitStack() as stack:
            if hosts.is_leader():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
                except filelock.Timeout:
                    raise UserError(
                        f"Another job is using {self.path}. Wait for it, or pick another --workdir."
                    ) from None
            self._refuse_other_owner(config)
            hosts.wait_for_all()
            yield

    def _refuse_other_owner(self, config: ConfigDict) -> None:
        if (self.path / "config.json").exists() and (self.path / "run.json").exists():
            if changes := settings.differences(self.config, config):
                raise UserError(
                    f"{self.path} holds a run with other settings: {some(changes, 8, '; ')}.\n"
                    f"Pick another --workdir, with --reuse={self.path} to take over what matches."
                )
        elif not (self.path / "run.json").exists():
            # A scheduler may have put its log here already.
            logs = (".log", ".out", ".err")
            strangers = [f.name for f in self.path.glob("[!.]*") if f.suffix not in logs]
            if strangers:
                raise UserError(
                    f"{self.path} is not a run folder, and holds {some(sorted(strangers))}. "
                    "Pick a new or empty --workdir."
                )

    def begin(self, config: ConfigDict, classes: list[str]) -> None:
        if not (self.path / "config.json").exists():
            versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
            versions["python"] = platform.python_version()
            record = {"format": FORMAT, "classes": classes, "versions": versions}
            files.write_json(self.path / "run.json", record)
            files.write_json(self.path / "config.json", config.to_dict())
        hosts.wait_for_all()

    def inputs_of(self, stage: str) -> str | None:
        """The fingerprint that a stage was finished with, or None if it is not finished."""
        marker = self.path / stage / "done.json"
        return files.read_json(marker)["inputs"] if marker.exists() else None

    def stage(
        self, name: str, inputs: str, build: Callable[[Path], None], *, reusable: bool = True
    ) -> Path:
        """The folder of a stage, filled by `build` unless this run or the reused one has done it.

        `inputs` is a fingerprint of all that the stage's result depends on.
        """
        folder = self.path / name
        started = folder / "started.json"  # An unfinished stage's checkpoints are bound too.
        if started.exists() and files.read_json(started) != inputs:
            raise UserError(
                f"{folder} was started from other inputs, such as another weights file. "
                "Restore them, or pick another --workdir."
            )
        if not hosts.on_any(self.inputs_of(name) is None):
            return folder
        start = time.perf_counter()
        if reusable and self.reuse and Run(self.reuse).inputs_of(name) == inputs:
            log.info("Taking the stage '%s' from %s.", name, self.reuse)
            if hosts.is_leader():
                shutil.rmtree(folder, ignore_errors=True)
                with files.atomic_folder(folder) as draft:
                    shutil.copytree(self.reuse / name, draft, dirs_exist_ok=True)
        else:
            files.write_json(started, inputs)
            build(folder)
            done = {"inputs": inputs, "seconds": round(time.perf_counter() - start, 2)}
            files.write_json(folder / "done.json", done)
        hosts.wait_for_all()
        return folder
