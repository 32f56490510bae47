"""The presets, each of which changes a few of a method's defaults, and users' own config files."""

import contextlib
import importlib
import importlib.util
import pkgutil
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from cascade3wd_core import settings
from cascade3wd_core.errors import UserError
from cascade3wd_core.store.run import Run

if TYPE_CHECKING:
    from cascade3wd_core.jobs import Method

METHODS = ("cascade3wd", "bovw")
PRESETS = tuple(module.name for module in pkgutil.iter_modules(__path__))


def method_of(config: ConfigDict) -> "Method":
    """The method that a config is for. Each of its parts is imported on first use."""
    if (name := config.get("method")) not in METHODS:
        raise UserError(f"The config's method must be one of {', '.join(METHODS)}, not {name!r}.")
    method: Any = importlib.import_module(f"{name}.method")
    return method


def defaults(method: str) -> ConfigDict:
    return method_of(ConfigDict({"method": method})).schema.defaults()


def complete(config: ConfigDict) -> ConfigDict:
    return method_of(config).schema.complete(config)


def load(name: str) -> ConfigDict:
    """A preset by name, or the config that a Python file's `get_config()` returns."""
    if name in PRESETS:
        return importlib.import_module(f"cascade3wd.presets.{name}").get_config()
    if not (name.endswith(".py") and Path(name).is_file()):
        raise UserError(f"--config={name} is not a Python file, nor one of {', '.join(PRESETS)}.")
    with known_as_configs():
        get_config = run_file(Path(name)).get("get_config")
        if get_config is None:
            raise UserError(f"--config={name} must define get_config().")
        try:
            return complete(get_config())
        except (AttributeError, KeyError, TypeError) as error:  # How a locked config refuses.
            raise UserError(f"--config={name}: {error}") from None


def run_file(path: Path) -> dict[str, Any]:
    """Runs a user's file, which may import those beside it."""
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    return runpy.run_path(str(path))


def for_training(loaded: ConfigDict, overrides: Mapping[str, Any], run: Run) -> ConfigDict:
    """The checked config with which `run` begins or goes on."""
    schema = method_of(loaded).schema
    preset = min(map(load, PRESETS), key=lambda preset: len(settings.differences(preset, loaded)))
    usual, values = settings.flatten(preset), settings.flatten(loaded)
    chosen = {name: v for name, v in values.items() if v != usual.get(name)} | dict(overrides)
    # The command that began a run still goes on with it, once presets have newer settings.
    newer = run.newer_settings if run.exists and run.config.method == loaded.method else {}
    unchosen = {n: v for n, v in (newer | schema.implied(chosen)).items() if n not in chosen}
    config = schema.override(loaded, dict(overrides) | unchosen)
    if not run.exists:
        schema.refuse_inert_changes(config, preset)
    return config


def for_trained(run: Run, overrides: Mapping[str, Any]) -> ConfigDict:
    """A run's own config, with what an evaluation changes."""
    schema = method_of(run.config).schema
    config = schema.override(run.config, overrides)
    if overrides:
        schema.refuse_inert_changes(config, run.config)
    return config


@contextlib.contextmanager
def known_as_configs() -> Iterator[None]:
    """Lets a config file say `from configs import cascade`, unless the user has that package."""
    borrowed = "configs" not in sys.modules and not _is_package("configs")
    if borrowed:
        sys.modules["configs"] = sys.modules[__name__]
    try:
        yield
    finally:
        for name in [name for name in sys.modules if borrowed and name.split(".")[0] == "configs"]:
            del sys.modules[name]


def _is_package(name: str) -> bool:
    """A bare folder of that name, which Python would import as a namespace, does not count."""
    spec = importlib.util.find_spec(name)
    return bool(spec and spec.origin)
