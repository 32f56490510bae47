"""What a run on grown data keeps of an earlier one: its fine-tuned tops, and its selections."""

import jax
import numpy as np
from ml_collections import ConfigDict

from cascade3wd.settings import network_of, networks
from cascade3wd.stages.model import Model
from cascade3wd_core.growth import Earlier
from cascade3wd_core.store import files

LEAST_EFFORT = 1 / 3  # Of a cold training's steps.


def resumed(
    earlier: Earlier, config: ConfigDict, stage: str, folder: str, start: Model
) -> Model | None:
    """`start` with the earlier run's top, if that began as it does and was trained alike."""
    then, path = earlier.run.config, earlier.run.path / folder
    if stage not in networks(config) or not files.exists(path / "curves.npz"):
        return None

    def recipe(of: ConfigDict) -> list:
        return [of.seed, of.precision, of[stage].train.to_dict(), network_of(of, stage).to_dict()]

    if stage not in networks(then) or recipe(then) != recipe(config):
        return None
    old = Model.load(earlier.run.finished(folder), config.precision)
    trunks = [files.fingerprint(*jax.tree.leaves(model.weights.trunk)) for model in (old, start)]
    if old.spec._replace(classes=start.spec.classes) != start.spec or trunks[0] != trunks[1]:
        return None

    known = earlier.classes >= 0

    def carried(fresh: np.ndarray, trained: np.ndarray, path: str) -> np.ndarray:
        """A head's columns follow their classes, and a new class starts as the average one."""
        if "head" not in path.split("'"):
            return trained if trained.shape == fresh.shape else fresh
        by_class = trained.reshape(*trained.shape[:-1], old.spec.heads, -1)
        columns = np.where(known, by_class[..., earlier.classes], by_class.mean(-1, keepdims=True))
        return columns.reshape(fresh.shape)

    top = jax.tree.map_with_path(
        lambda path, fresh, trained: carried(
            fresh, np.asarray(trained), jax.tree_util.keystr(path)
        ),
        start.weights.top,
        old.weights.top,
    )
    return start.with_top(top)


def effort(earlier: Earlier) -> float:
    """The share of a cold training's steps that going on takes."""
    return float(np.clip(2 * np.mean(earlier.places < 0), LEAST_EFFORT, 1))


def selected(earlier: Earlier, step: str) -> np.ndarray | None:
    """Which of today's training photos the earlier run's selection had, if it made one."""
    if earlier.run.inputs_of(step) is None:
        return None
    return np.isin(
        earlier.places, files.read_arrays(earlier.run.path / step / "selection.npz")["places"]
    )
