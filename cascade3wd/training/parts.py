"""The parts of training that a config names, and that outside code may add to.

- An optimiser is `f(learning_rate, weight_decay)`, and returns an optax transformation. It is
  called inside the compiled step, with that step's rate.
- A loss is `f(logits, targets)`, and returns one value for each image. Both have classes on their
  last axis; the targets are smoothed, and classes outside an expert's group have logits of −1e9.
- An augmentation is `f(key, image)` on one uint8 image, and returns one of the same shape.
"""

import functools
from typing import Any

import optax
from flax import traverse_util
from jax import Array
from ml_collections import ConfigDict

from cascade3wd.registry import AUGMENTATIONS, LOSSES, OPTIMISERS

register_optimiser = OPTIMISERS.register
register_loss = LOSSES.register
register_augmentation = AUGMENTATIONS.register


__all__ = ["AUGMENTATIONS", "LOSSES", "OPTIMISERS"]  # With the built-in parts registered.


def _where(test: Any) -> Any:
    return functools.partial(traverse_util.path_aware_map, lambda path, _: test(path))


@register_optimiser("adamw")
def adamw(learning_rate: Array, weight_decay: float) -> optax.GradientTransformation:
    """AdamW with clipping, which decays only kernels."""
    return optax.chain(
        # On one flat vector this is a few kernels to compile and launch, not a few for each layer.
        optax.flatten(optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam())),
        optax.add_decayed_weights(weight_decay, _where(lambda path: path[-1] == "kernel")),
        # The mask keeps the state's layout that of stored checkpoints.
        optax.masked(optax.scale(-learning_rate), _where(bool)),
    )


@register_loss("cross_entropy")
def cross_entropy(logits: Array, targets: Array) -> Any:
    return optax.softmax_cross_entropy(logits, targets)


def digests(training: ConfigDict) -> list[str | None]:
    """Of the outside code that some training settings name."""
    registries = {"optimiser": OPTIMISERS, "loss": LOSSES, "augmentation": AUGMENTATIONS}
    return [registry.digests.get(training[name]) for name, registry in registries.items()]
