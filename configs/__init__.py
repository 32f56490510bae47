"""The presets, and the checks that a config passes before any work starts."""

import runpy
from pathlib import Path

from ml_collections import ConfigDict

from configs import bovw, bovw_paper, cascade, cascade_paper, demo, rules
from workbench import settings
from workbench.errors import UserError, some

PRESETS = {
    "demo": demo.get_config,
    "cascade": cascade.get_config,
    "cascade_paper": cascade_paper.get_config,
    "bovw": bovw.get_config,
    "bovw_paper": bovw_paper.get_config,
}


def load(name: str) -> ConfigDict:
    """A preset by name, or the config that a Python file's `get_config()` returns."""
    if name in PRESETS:
        return PRESETS[name]()
    if name.endswith(".py") and Path(name).is_file():
        get_config = runpy.run_path(name).get("get_config")
        if get_config is None:
            raise UserError(f"--config={name} must define get_config().")
        try:
            return get_config()
        except (AttributeError, KeyError, TypeError) as error:  # How a locked config refuses.
            raise UserError(f"--config={name}: {error}") from None
    raise UserError(f"--config={name} is not a Python file, nor one of {', '.join(PRESETS)}.")


def check(config: ConfigDict) -> None:
    """Refuses misspelt, missing and out-of-range settings."""
    is_bovw = config.get("method") == "bovw"
    known = settings.flatten(bovw.get_config() if is_bovw else cascade_paper.get_config())
    if odd := sorted(known.keys() ^ settings.flatten(config).keys()):
        raise UserError(f"The config adds or lacks {some(odd)}. Start it from a preset.")
    (rules.check_bovw if is_bovw else rules.check_cascade)(config)
