"""A network with its weights: running it on many images, and keeping it on disk."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from cascade3wd import backbones, devices, heads
from cascade3wd.backbones import Outputs, Spec, Top, Trunk, Variables, Weights
from cascade3wd.heads import Scopes
from cascade3wd.registry import BACKBONES
from cascade3wd_core import batching, progress
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import code, files
from cascade3wd_core.store.cache import Arrays, Cache

PLAIN_WEIGHTS = "weights.safetensors"


class Features(NamedTuple):
    """What a trunk made of some of a data set's images."""

    values: np.ndarray
    rows: np.ndarray  # In the data set, ascending.

    def places(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.rows, rows)


class Readout(NamedTuple):
    """All that a network says of each image. The last two are kept only where asked for."""

    probabilities: Any  # [images, heads, classes]
    dissent: Any
    logits: Any = None
    embeddings: Any = None


@dataclasses.dataclass(frozen=True)
class _Read:
    """A function that compares equal for equal networks, which then share its compiled form."""

    top: Top

    def __call__(self, constants: tuple[Variables, Scopes], features: jax.Array) -> Readout:
        variables, scopes = constants
        logits, embeddings = self.top.apply(variables, features)
        first_head = variables["params"]["head"]["kernel"][:, : logits.shape[-1]]
        dissent = heads.dissent(logits[:, 0], embeddings, first_head)
        return Readout(heads.softmax_within(logits, scopes), dissent, logits, embeddings)


@functools.cache
def _features(trunk: Trunk) -> Callable[[Variables, jax.Array], Any]:
    return lambda variables, pixels: trunk.apply(variables, pixels)


@dataclasses.dataclass(frozen=True)
class Model:
    spec: Spec
    weights: Weights
    scopes: np.ndarray  # [heads, classes]
    precision: str = "auto"
    origin: Any = None  # The name and revision of the checkpoint that it started from.

    @property
    def top(self) -> Top:
        return Top(self.spec, devices.dtype(self.precision))

    @property
    def trunk(self) -> Trunk:
        return Trunk(self.spec, devices.dtype(self.precision))

    @functools.cached_property
    def _placed_trunk(self) -> Any:
        trunk, fast = self.weights.trunk, devices.has_fast_products(self.precision)
        return devices.place(backbones.with_fast_products(trunk) if fast else trunk)

    @functools.cached_property
    def _placed_top(self) -> Any:
        return devices.place((self.weights.top, self.scopes))

    @property
    def code(self) -> str:
        """A digest of its backbone's source, wherever that is."""
        own = BACKBONES.digests.get(backbones.family_name(self.spec.backbone))
        return files.fingerprint(code.of("cascade3wd/backbones"), own)

    def with_top(self, variables: Variables) -> "Model":
        return dataclasses.replace(self, weights=self.weights._replace(top=variables))

    def forward(self, weights: Weights, pixels: jax.Array) -> jax.Array:
        """The whole network as one pure function, from uint8 pixels to probabilities."""
        features = _features(self.trunk)(weights.trunk, pixels)
        return _Read(self.top)((weights.top, self.scopes), features).probabilities

    def differentiable(self) -> tuple[Callable[[Any, jax.Array], Outputs], Any]:
        """The network as a function of its parameters and of pixels, and those parameters.

        Nothing is frozen or rounded for the cache, and batch statistics stay as they are.
        """
        flat = {k: v for part in self.weights for k, v in traverse_util.flatten_dict(part).items()}
        variables = jax.tree.map(jnp.asarray, traverse_util.unflatten_dict(flat))
        whole = Top(self.spec._replace(trained_blocks=-1), devices.dtype(self.precision))
        mean, std = jnp.array(self.spec.backbone.mean), jnp.array(self.spec.backbone.std)

        def apply(params: Any, pixels: jax.Array) -> Outputs:
            outputs: Any = whole.apply(variables | {"params": params}, (pixels / 255 - mean) / std)
            return outputs._replace(logits=outputs.logits[:, 0])

        return apply, variables["params"]

    def from_features(
        self,
        features: np.ndarray,
        rows: np.ndarray,
        batch_size: int | None = None,
        *,
        whole: bool = False,
    ) -> Readout:
        """From the trunk's outputs for at least one row. `whole` keeps logits and embeddings."""
        parts = devices.batches(_Read(self.top), self._placed_top, features, rows, batch_size)
        return batching.concatenate([part if whole else Readout(*part[:2]) for _, part in parts])

    def from_pixels(self, pixels: np.ndarray, rows: np.ndarray, *, whole: bool = False) -> Readout:
        """Through the same programs as cached features, and so with the same rounding."""
        if not self.spec.frozen_blocks:
            return self.from_features(pixels, rows, whole=whole)
        parts = (batch for _, batch in self._trunk_outputs(pixels, rows))
        return batching.concatenate(
            [self.from_features(part, np.arange(len(part)), whole=whole) for part in parts]
        )

    def _trunk_outputs(self, pixels: np.ndarray, rows: np.ndarray) -> Iterable[tuple[slice, Any]]:
        return devices.batches(_features(self.trunk), self._placed_trunk, pixels, rows)

    def cached_features(
        self, pixels: np.ndarray, rows: np.ndarray, pixels_key: str, cache: Cache, title: str
    ) -> Features:
        """The trunk's output for `pixels[rows]`, computed once and kept on disk."""
        if not self.spec.frozen_blocks:
            return Features(pixels, np.arange(len(pixels)))

        def fill(arrays: Arrays) -> None:
            with progress.bar(f"Running the trunk of {title}", len(rows)) as bar:
                for place, batch in self._trunk_outputs(pixels, rows):
                    arrays["features"][place] = batch
                    bar.update(len(batch))

        # Kernels differ in their rounding, so an entry holds only where the same ones would run.
        machine = [jax.__version__, jax.devices()[0].device_kind, os.environ.get("XLA_FLAGS")]
        key = files.fingerprint(
            pixels_key,
            rows,
            [self.spec._replace(classes=0, heads=0).to_json(), str(self.trunk.precision)],
            *jax.tree.leaves(self.weights.trunk),
            self.code,
            [*machine, devices.has_fast_products(self.precision)],
        )
        one = backbones.outline(self.spec)[1]
        layout = {"features": ((len(rows), *one.shape), one.dtype)}
        return Features(cache.fetch(key, layout, fill).arrays["features"], rows)

    def save(self, folder: Path, *, plain: bool = False) -> None:
        """Writes an Orbax checkpoint, or with `plain` a safetensors file."""
        backbone = self.spec.backbone
        description = {
            "spec": self.spec.to_json(),
            "origin": self.origin,
            "digest": BACKBONES.digests.get(backbones.family_name(backbone)),
            "scopes": self.scopes,
            "normalisation": {"mean": backbone.mean, "std": backbone.std},
            "multiply_adds": backbones.multiply_adds(self.spec),
        }
        files.write_json(folder / "network.json", description)
        if plain:
            flat = traverse_util.flatten_dict(self.weights._asdict(), sep="/")
            files.write_bytes(folder / PLAIN_WEIGHTS, safetensors.numpy.save(flat))
        else:
            from cascade3wd_core.store import checkpoints

            checkpoints.save(folder / "weights", 0, self.weights._asdict())

    @classmethod
    def load(cls, folder: Path, precision: str = "auto") -> "Model":
        with files.reading(folder / "network.json"):
            description = files.read_json(folder / "network.json")
            spec = Spec.from_json(description["spec"])
            scopes = np.array(description["scopes"], np.int32)
        BACKBONES.warn_if_edited(backbones.family_name(spec.backbone), description.get("digest"))
        if (folder / PLAIN_WEIGHTS).exists():
            with files.reading(folder / PLAIN_WEIGHTS):
                flat = safetensors.numpy.load_file(folder / PLAIN_WEIGHTS)
            parts = traverse_util.unflatten_dict(flat, sep="/")
        else:
            from cascade3wd_core.store import checkpoints  # Orbax takes a second to import.

            parts = checkpoints.restore(folder / "weights")
        if parts is None:
            raise UserError(f"{folder} has lost its weights. Copy the run folder again, whole.")
        weights = Weights(parts.get("trunk", {}), parts["top"])
        return cls(spec, weights, scopes, precision, description.get("origin"))
