"""The cascade's part of an export: its gate, and each network as weights and as a program."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
from flax import traverse_util

from cascade3wd.backbones import Weights, ops
from cascade3wd.stages.cascade import Cascade
from cascade3wd.stages.model import Model
from cascade3wd_core.store import files, folders
from cascade3wd_core.store.run import Run

PLATFORMS = ("cpu", "cuda", "tpu")
EMBEDDED_BYTES = 1_900_000_000  # A program's file holds 2 GB. Larger weights are its argument.
_TRACEBACK_LIMIT = "jax_traceback_in_locations_limit"


def export(run: Run, folder: Path) -> None:
    cascade = Cascade(run)
    for stage in ("groups", "decisions"):
        folders.copy(run.finished(stage), folder / stage)
    for stage, model in cascade.models.items():
        model.save(folder / stage, plain=True)
        files.write_bytes(folder / stage / "network.jaxexport", bytes(program(model).serialize()))
        files.copy(run.path / stage / "done.json", folder / stage / "done.json")


def program(model: Model) -> jax.export.Exported:
    """From uint8 [batch, height, width, 3] to probabilities [batch, heads, classes].

    Each platform gets the kernels and the precision that predicting would use there.
    """

    def built_for(platform: str, weights: Weights, pixels: jax.Array) -> jax.Array:
        with ops.built_for(platform):
            return model.forward(weights, pixels)

    def forward(flat: dict[str, Any], pixels: jax.Array) -> jax.Array:
        parts = traverse_util.unflatten_dict(jax.tree.map(jnp.asarray, flat), sep="/")
        cpu, accelerator = (functools.partial(built_for, name) for name in ("cpu", "tpu"))
        weights = Weights(parts.get("trunk", {}), parts["top"])
        return jax.lax.platform_dependent(weights, pixels, cpu=cpu, default=accelerator)

    (batch,) = jax.export.symbolic_shape("batch")
    flat, pixels = model.flat_weights, jax.ShapeDtypeStruct((batch, *model.spec.size, 3), jnp.uint8)
    function, arguments = forward, [flat, pixels]
    if sum(x.nbytes for x in jax.tree.leaves((flat, model.kernel_head))) < EMBEDDED_BYTES:
        function, arguments = functools.partial(forward, flat), [pixels]
    # Tracebacks would put this machine's paths into a file that is meant to be passed on.
    previous = jax.config.values[_TRACEBACK_LIMIT]
    jax.config.update(_TRACEBACK_LIMIT, 0)
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
    finally:
        jax.config.update(_TRACEBACK_LIMIT, previous)
