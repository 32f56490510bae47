"""A stage's text tower, behind the cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cascade3wd import backbones
from cascade3wd.backbones import sources, text
from cascade3wd.backbones.checkpoint import WHOLE, Checkpoint
from cascade3wd_core.store import code, files, rows
from cascade3wd_core.store.cache import Arrays, Cache


def checkpoint_of(network: ConfigDict, origin: Any = None) -> Checkpoint | None:
    """The checkpoint that a network started from, if that has a text tower too."""
    if origin and "revision" in origin:
        checkpoint: Checkpoint | None = Checkpoint(origin["name"], origin["revision"])
    else:
        checkpoint = sources.resolve(network.backbone, network.weights).checkpoint
    return checkpoint if checkpoint and text.has_tower(checkpoint) else None


def tower(checkpoint: Checkpoint, cache: Cache) -> Callable[[Sequence[str]], np.ndarray]:
    """Its weights are over a gigabyte, and are read only for a text that is new."""
    loaded: list[Callable[[Sequence[str]], np.ndarray]] = []

    def embed(texts: Sequence[str]) -> np.ndarray:
        def fill(places: np.ndarray, arrays: Arrays, _: Any) -> None:
            if not loaded:
                loaded.append(backbones.text_tower(str(checkpoint)))
            arrays["embeddings"][:] = loaded[0]([texts[place] for place in places])

        # A folder has no revision, so its file's state stands for one.
        state = checkpoint.revision or [*checkpoint.file(WHOLE, sources.CONFIG).stat()[6:9:2]]
        table = files.fingerprint(str(checkpoint), state, code.of("cascade3wd/backbones"))
        ids = np.array([files.fingerprint(each) for each in texts])
        layout = {"embeddings": ((text.width(checkpoint),), "float32")}
        return rows.fetch(cache, table, ids, layout, fill, "Reading names")["embeddings"][:]

    return embed
