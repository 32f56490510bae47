"""One step of training, as a pure function of one device's batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from cascade3wd.backbones import DEVICES, Top, Variables
from cascade3wd.heads import Scopes
from cascade3wd.training.augment import augment
from cascade3wd.training.parts import AUGMENTATIONS, LOSSES, OPTIMISERS

AUXILIARY_WEIGHT = 0.3


class Recipe(NamedTuple):
    """The settings that are compiled into the step. See `parts` for the first three."""

    optimiser: Callable[[Array, float], optax.GradientTransformation]
    loss: Callable[[Array, Array], Array]
    augmentation: Callable[[Array, Array], Array] | None
    backbone_rate: float
    weight_decay: float
    label_smoothing: float
    dropout: float
    flip: bool
    shift: float
    erase: float

    @classmethod
    def of(cls, settings: ConfigDict) -> Recipe:
        return cls(
            OPTIMISERS.find(settings.optimiser),
            LOSSES.find(settings.loss),
            AUGMENTATIONS.find(settings.augmentation) if settings.augmentation else None,
            *(settings[name] for name in cls._fields[3:]),
        )


class Task(NamedTuple):
    """What may differ between runs of one compiled step."""

    key: Any  # As key data, which crosses hosts like any array.
    scopes: Scopes
    steps: int
    warmup: float
    learning_rate: float


class State(NamedTuple):
    step: Array
    variables: Variables
    optimiser: optax.OptState


def initial_state(variables: Variables, recipe: Recipe) -> State:
    optimiser = recipe.optimiser(jnp.float32(1), recipe.weight_decay)
    return State(jnp.int32(0), variables, optimiser.init(variables["params"]))


def learning_rate(task: Task, step: Array) -> Array:
    """A linear warm-up, then a cosine decay to zero."""
    progress = (step + 0.5) / task.steps
    decay = optax.cosine_decay_schedule(1.0, 1)((progress - task.warmup) / (1 - task.warmup))
    return task.learning_rate * jnp.where(progress < task.warmup, progress / task.warmup, decay)


def mean_loss(
    logits: Float[Array, "images heads classes"], labels: Array, scopes: Scopes, recipe: Recipe
) -> Array:
    """The mean over images, summed over heads, each within the true class's group."""
    rivals, smoothing = scopes == scopes[:, labels].T[..., None], recipe.label_smoothing
    targets = (1 - smoothing) * jax.nn.one_hot(labels, logits.shape[-1])[:, None]
    targets += smoothing * rivals / rivals.sum(axis=-1, keepdims=True)
    per_head = jax.vmap(recipe.loss, in_axes=1)(jnp.where(rivals, logits, -1e9), targets)
    return per_head.reshape(len(scopes), -1).mean(axis=1).sum()


def _augmented(recipe: Recipe, key: Array, image: Array) -> Array:
    image = augment(key, image, flip=recipe.flip, shift=recipe.shift, erase=recipe.erase)
    if recipe.augmentation is None:
        return image
    # Any other type would pass for pixels that are normalised already.
    return recipe.augmentation(jax.random.fold_in(key, 3), image).clip(0, 255).astype(image.dtype)


def train_step(
    top: Top, recipe: Recipe, state: State, task: Task, inputs: Array, labels: Array
) -> tuple[State, Array]:
    # An image's key follows from its place in the global batch, whichever device holds it.
    places = jax.lax.axis_index(DEVICES) * len(labels) + jnp.arange(len(labels))
    step_key = jax.random.fold_in(jax.random.wrap_key_data(task.key), state.step)
    keys = jax.vmap(lambda place: jax.random.split(jax.random.fold_in(step_key, place)))(places)
    if not top.spec.frozen_blocks:
        inputs = jax.vmap(functools.partial(_augmented, recipe))(keys[:, 0], inputs)

    def loss_of(params: Any) -> tuple[Array, Variables]:
        variables = state.variables | {"params": params}
        outputs, changed = top.apply(
            variables, inputs, keys[:, 1], recipe.dropout, mutable=["batch_stats", "auxiliary"]
        )
        loss = mean_loss(outputs.logits, labels, task.scopes, recipe)
        for extra in jax.tree.leaves(changed.get("auxiliary")):
            extra = extra[:, None].astype(jnp.float32)
            loss += AUXILIARY_WEIGHT * mean_loss(extra, labels, task.scopes[:1], recipe)
        return loss, {name: value for name, value in changed.items() if name in variables}

    params = state.variables["params"]
    (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
    loss, gradients = jax.lax.pmean((loss, gradients), DEVICES)
    optimiser = recipe.optimiser(learning_rate(task, state.step), recipe.weight_decay)
    updates, optimiser_state = optimiser.update(gradients, state.optimiser, params)
    updates = traverse_util.path_aware_map(
        lambda path, update: update if "head" in path else recipe.backbone_rate * update, updates
    )
    variables = state.variables | statistics | {"params": optax.apply_updates(params, updates)}
    return State(state.step + 1, variables, optimiser_state), loss
