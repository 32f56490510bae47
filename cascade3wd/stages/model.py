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
from cascade3wd.heads import KernelHead, Readout, Scopes
from cascade3wd.registry import BACKBONES
from cascade3wd_core import batching
from cascade3wd_core.batching import Rows
from cascade3wd_core.data import prefetch
from cascade3wd_core.data.pixels import Pixels
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import code, files
from cascade3wd_core.store import rows as cached_rows
from cascade3wd_core.store.cache import Arrays, Cache

PLAIN_WEIGHTS = "weights.safetensors"
KERNEL_HEAD = "kernel_head.npz"


class Features(NamedTuple):
    """What a trunk made of some of a data set's images."""

    values: Rows
    rows: np.ndarray  # In the data set, ascending.

    def places(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.rows, rows)


class Heads(NamedTuple):
    """All that a network has above its trunk."""

    top: Variables
    scopes: Scopes
    kernel_head: KernelHead | None


@dataclasses.dataclass(frozen=True)
class _Read:
    """A function that compares equal for equal networks, which then share its compiled form."""

    top: Top
    solved: bool

    def __call__(self, above: Heads, features: jax.Array) -> Readout:
        logits, embeddings = self.top.apply(above.top, features)
        familiarity = None
        if head := above.kernel_head:
            readout = head(embeddings, above.scopes)
            if self.solved:
                return readout
            familiarity = readout.familiarity
        first_head = above.top["params"]["head"]["kernel"][:, : logits.shape[-1]]
        dissent = heads.dissent(logits[:, 0], embeddings, first_head)
        probabilities = heads.softmax_within(logits, above.scopes)
        return Readout(probabilities, dissent, familiarity, logits, embeddings)


@functools.cache
def _features(trunk: Trunk) -> Callable[[Variables, jax.Array], Any]:
    return lambda variables, pixels: trunk.apply(variables, pixels)


@functools.cache
def _embeddings(top: Top) -> Callable[[Heads, jax.Array], Any]:
    return lambda above, features: top.apply(above.top, features).embeddings


@dataclasses.dataclass(frozen=True)
class Model:
    spec: Spec
    weights: Weights
    scopes: np.ndarray  # [heads, classes]
    precision: str = "auto"
    origin: Any = None  # The name and revision of the checkpoint that it started from.
    kernel_head: KernelHead | None = None  # It says how familiar a photo is.
    solved: bool = False  # Whether that head answers too, in place of the top's.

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
        return devices.place(Heads(self.weights.top, self.scopes, self.kernel_head))

    @property
    def _read(self) -> _Read:
        return _Read(self.top, self.solved)

    @property
    def knows_strangers(self) -> bool:
        return bool(self.kernel_head and len(self.kernel_head.labels))

    @property
    def multiply_adds(self) -> int:
        head = self.kernel_head
        own = head.anchors.size + head.coefficients.size if head else 0
        return backbones.multiply_adds(self.spec) + own

    @property
    def code(self) -> str:
        """A digest of its backbone's source, wherever that is."""
        own = BACKBONES.digests.get(backbones.family_name(self.spec.backbone))
        return files.fingerprint(code.of("cascade3wd/backbones"), own)

    def with_top(self, variables: Variables) -> Model:
        return dataclasses.replace(self, weights=self.weights._replace(top=variables))

    def read(self, weights: Weights, pixels: jax.Array) -> Readout:
        """The whole network as one pure function of uint8 pixels."""
        above = jax.tree.map(jnp.asarray, Heads(weights.top, self.scopes, self.kernel_head))
        return self._read(above, _features(self.trunk)(weights.trunk, pixels))

    def forward(self, weights: Weights, pixels: jax.Array) -> jax.Array:
        return self.read(weights, pixels).probabilities

    def differentiable(self) -> tuple[Callable[[Any, jax.Array], Outputs], Any]:
        """The network as a function of its parameters and of pixels, and those parameters.

        Nothing is frozen or rounded for the cache, and batch statistics stay as they are.
        """
        flat = {k: v for part in self.weights for k, v in traverse_util.flatten_dict(part).items()}
        variables = jax.tree.map(jnp.asarray, traverse_util.unflatten_dict(flat))
        whole = Top(self.spec._replace(trained_blocks=-1), devices.dtype(self.precision))
        mean, std = jnp.array(self.spec.backbone.mean), jnp.array(self.spec.backbone.std)

        def apply(params: Any, pixels: jax.Array) -> Outputs:
            above = Heads(variables | {"params": params}, self.scopes, self.kernel_head)
            readout = _Read(whole, self.solved)(above, (pixels / 255 - mean) / std)
            return Outputs(readout.logits[:, 0], readout.embeddings)

        return apply, variables["params"]

    def from_features(
        self,
        features: Rows,
        rows: np.ndarray,
        batch_size: int | None = None,
        *,
        whole: bool = False,
    ) -> Readout:
        """From the trunk's outputs for at least one row. `whole` keeps logits and embeddings."""
        parts = devices.batches(self._read, self._placed_top, features, rows, batch_size)
        return batching.concatenate([part if whole else Readout(*part[:3]) for _, part in parts])

    def embeddings(self, features: Features, rows: np.ndarray) -> np.ndarray:
        """Of some rows of the data set, without the cost of a score for every class."""
        places = features.places(rows)
        parts = devices.batches(_embeddings(self.top), self._placed_top, features.values, places)
        return np.concatenate([part for _, part in parts])

    def from_pixels(self, pixels: Rows, rows: np.ndarray, *, whole: bool = False) -> Readout:
        """Through the same programs as cached features, and so with the same rounding."""
        if not self.spec.frozen_blocks:
            return self.from_features(pixels, rows, whole=whole)
        outputs = (batch for _, batch in self._trunk_outputs(pixels, rows))
        # The top is small, and would idle the cores if it took turns with the trunk at every batch.
        parts = map(np.concatenate, prefetch.chunks(outputs, 64))
        return batching.concatenate(
            [self.from_features(part, np.arange(len(part)), whole=whole) for part in parts]
        )

    def _trunk_outputs(self, pixels: Rows, rows: np.ndarray) -> Iterable[tuple[slice, Any]]:
        return devices.batches(_features(self.trunk), self._placed_trunk, pixels, rows)

    @functools.cached_property
    def _trunk_key(self) -> str:
        # Kernels differ in their rounding, so an entry holds only where the same ones would run.
        machine = [jax.__version__, jax.devices()[0].device_kind, os.environ.get("XLA_FLAGS")]
        return files.fingerprint(
            [self.spec._replace(classes=0, heads=0).to_json(), str(self.trunk.precision)],
            *jax.tree.leaves(self.weights.trunk),
            self.code,
            [*machine, devices.has_fast_products(self.precision)],
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        above = jax.tree.leaves((self.weights.top, self.scopes, self.kernel_head))
        return files.fingerprint(self._trunk_key, self.solved, *map(np.asarray, above))

    def cached_features(
        self, pixels: Pixels, rows: np.ndarray, cache: Cache, stage: str
    ) -> Features:
        """The trunk's output for some rows. Each photo's is computed once, and kept on disk."""
        images = pixels.at(self.spec.size)
        if not self.spec.frozen_blocks:
            return Features(images, np.arange(len(images)))

        def fill(places: np.ndarray, arrays: Arrays, bar: Any) -> None:
            for place, batch in self._trunk_outputs(images, rows[places]):
                arrays["features"][place] = batch
                bar.update(len(batch))

        one, title = backbones.outline(self.spec)[1], f"Running the trunk of {stage}"
        table = files.fingerprint(pixels.key, self._trunk_key)
        layout = {"features": (one.shape, one.dtype)}
        columns = cached_rows.fetch(cache, table, pixels.ids[rows], layout, fill, title)
        return Features(columns["features"], rows)

    @property
    def flat_weights(self) -> dict[str, Any]:
        return traverse_util.flatten_dict(self.weights._asdict(), sep="/")

    def save(self, folder: Path, *, plain: bool = False) -> None:
        """Writes an Orbax checkpoint, or with `plain` a safetensors file."""
        backbone = self.spec.backbone
        description = {
            "spec": self.spec.to_json(),
            "origin": self.origin,
            "digest": BACKBONES.digests.get(backbones.family_name(backbone)),
            "scopes": self.scopes,
            "normalisation": {"mean": backbone.mean, "std": backbone.std},
            "multiply_adds": self.multiply_adds,
            "has_kernel_head": self.kernel_head is not None,
            "solved": self.solved,
            "photos_of_named_classes": self.kernel_head and self.kernel_head.photos,
        }
        if self.kernel_head:
            arrays = {k: v for k, v in self.kernel_head._asdict().items() if v is not None}
            files.write_arrays(folder / KERNEL_HEAD, arrays)
        files.write_json(folder / "network.json", description)
        if plain:
            files.write_bytes(folder / PLAIN_WEIGHTS, safetensors.numpy.save(self.flat_weights))
        else:
            from cascade3wd_core.store import checkpoints

            checkpoints.save(folder / "weights", 0, self.weights._asdict())

    @classmethod
    def load(cls, folder: Path, precision: str = "auto") -> Model:
        with files.reading(folder / "network.json"):
            description = files.read_json(folder / "network.json")
            spec = Spec.from_json(description["spec"])
            scopes = np.array(description["scopes"], np.int32)
        BACKBONES.warn_if_edited(backbones.family_name(spec.backbone), description.get("digest"))
        if files.exists(folder / PLAIN_WEIGHTS):
            with files.reading(folder / PLAIN_WEIGHTS):
                flat = safetensors.numpy.load(files.read_bytes(folder / PLAIN_WEIGHTS))
            parts = traverse_util.unflatten_dict(flat, sep="/")
        else:
            from cascade3wd_core.store import checkpoints  # Orbax takes a second to import.

            parts = checkpoints.restore(folder / "weights")
        if parts is None:
            raise UserError(f"{folder} has lost its weights. Copy the run folder again, whole.")
        weights = Weights(parts.get("trunk", {}), parts["top"])
        model = cls(spec, weights, scopes, precision, description.get("origin"))
        if not description.get("has_kernel_head"):
            return model
        head = KernelHead(**files.read_arrays(folder / KERNEL_HEAD))
        return dataclasses.replace(model, kernel_head=head, solved=description["solved"])
