"""Training from Python, and reading a run's stored probabilities."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from cascade3wd import presets
from cascade3wd.settings import schema
from cascade3wd.stages.cascade import Cascade
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.observations import Observations
from cascade3wd_core import jobs, runtime
from cascade3wd_core.data import merging, record, sources
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.errors import UserError
from cascade3wd_core.source import Source
from cascade3wd_core.store import buckets
from cascade3wd_core.store.cache import DEFAULT_FOLDER, Cache
from cascade3wd_core.store.run import Run

Place = str | os.PathLike[str]


def train(
    photos: Place | Sequence[Photo] | np.ndarray | None = None,
    labels: Sequence[Any] | np.ndarray | None = None,
    *,
    workdir: Place,
    config: Place | ConfigDict = "cascade",
    settings: Mapping[str, Any] | None = None,
    splits: Sequence[str] | None = None,
    products: Sequence[Any] | None = None,
    classes: Sequence[str] | None = None,
    reuse: Place | None = None,
    cache_dir: Place = DEFAULT_FOLDER,
) -> Cascade:
    """Does what the command line's training does, report included, and returns the model.

    Args:
        photos: Anything that `--data` takes; or, with `labels`, a list of paths, PIL images or
            uint8 arrays, or one uint8 array [photos, height, width, ...].
        labels: Each photo's class. They become text.
        workdir: The run folder. Calling again goes on where it stopped.
        config: A preset's name, a config file, or a config.
        settings: Values to change in it, such as `{"base.train.epochs": 3}`.
        splits: Each photo's split: train, validation or test. Missing splits are made.
        products: Each photo's product, whose photos then stay in one split.
        classes: Names of classes that need no photos. With these, `photos` may be left out.
        reuse: Another run folder, whose matching steps are taken over, or go on if data grew.
        cache_dir: Where to keep what can be rebuilt.
    """
    cache = Cache(buckets.local(cache_dir, "`cache_dir`"))
    earlier = buckets.path(reuse) if reuse else None
    run = Run(buckets.path(workdir), cache, earlier, complete=presets.complete)
    loaded = config if isinstance(config, ConfigDict) else presets.load(os.fspath(config))
    if loaded.get("method") != "cascade3wd":
        raise UserError("That config is not a cascade's. For `bovw`, use bovw.BagOfWords.")
    checked = presets.for_training(schema.complete(loaded), settings or {}, run)
    runtime.configure(cache.folder, deterministic=checked.deterministic)

    if isinstance(classes, str | os.PathLike) or photos is classes is None:
        raise UserError("Give `photos`, or a list of names as `classes`, or both.")
    if isinstance(photos, str | os.PathLike) and not labels is splits is products is None:
        raise UserError(
            f"{photos} has its own labels, splits and products. Or pass a list of photos."
        )

    def listing(known: list[str]) -> Listing:
        if isinstance(photos, str | os.PathLike):
            listed = Source(os.fspath(photos)).listing(known)
        elif photos is None:
            listed = merging.merged([])
        else:
            listed = sources.list_in_memory(photos, labels, splits, products)
        return listed if classes is None else merging.with_classes(listed, classes, "`classes`")

    jobs.train(presets.method_of(checked), run, checked, listing)
    return Cascade(run)


class Probabilities(NamedTuple):
    """What a run stored of one split. Each array has a row for each of `paths`."""

    paths: list[str]
    classes: list[str]
    labels: np.ndarray  # Indices into `classes`.
    stages: dict[str, np.ndarray]  # Each stage's [photos, classes], had it seen every photo.
    final: np.ndarray  # The [photos, classes] that `predict` gives.


def probabilities(workdir: Place, split: str = "test") -> Probabilities:
    """A run's stored probabilities. It needs neither the photos nor the weights.

    Args:
        workdir: The run folder.
        split: `test` or `validation`.
    """
    if split not in ("validation", "test"):
        raise UserError(f"A run stores probabilities for validation and test, not for {split!r}.")
    run = Run(buckets.path(workdir), complete=schema.complete)
    run.require_method("cascade3wd")
    seen = Observations.stored(run, split)
    stages = zip(run.config.stages, seen.verdicts, strict=True)
    return Probabilities(
        record.paths(run, split),
        run.classes,
        seen.labels,
        {name: np.asarray(verdict.probabilities) for name, verdict in stages},
        Decisions.load(run).answer(seen),
    )
