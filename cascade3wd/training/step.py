"""One step of training, and a network's probabilities, as pure functions of one device's batch."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jaxtyping import Array, Float, Int

from cascade3wd.models.layers import DEVICES
from cascade3wd.models.network import Top, Variables
from cascade3wd.training.augment import augment

AUXILIARY_WEIGHT = 0.3

# Each head's grouping of the classes. A head's softmax runs within each group, so one head of full
# width serves as every group's head, and all experts share one compiled step.
Scopes = Int[Array | np.ndarray, "heads classes"]


class Recipe(NamedTuple):
    """The settings that are compiled into the step."""

    backbone_rate: float = 1.0
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    dropout: float = 0.0
    flip: bool = False
    shift: float = 0.0
    erase: float = 0.0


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


def _optimiser(recipe: Recipe) -> optax.GradientTransformation:
    """AdamW with clipping, before the learning rate."""

    def leaves(test: Any) -> Any:
        return functools.partial(traverse_util.path_aware_map, lambda path, _: test(path))

    return optax.chain(
        # On one flat vector this is a few kernels to compile and launch, not a few for each layer.
        optax.flatten(optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam())),
        optax.add_decayed_weights(recipe.weight_decay, leaves(lambda path: path[-1] == "kernel")),
        optax.masked(optax.scale(recipe.backbone_rate), leaves(lambda path: "head" not in path)),
    )


def initial_state(variables: Variables, recipe: Recipe) -> State:
    return State(jnp.int32(0), variables, _optimiser(recipe).init(variables["params"]))


def learning_rate(task: Task, step: Array) -> Array:
    """A linear warm-up, then a cosine decay to zero."""
    progress = (step + 0.5) / task.steps
    decay = optax.cosine_decay_schedule(1.0, 1)((progress - task.warmup) / (1 - task.warmup))
    return task.learning_rate * jnp.where(progress < task.warmup, progress / task.warmup, decay)


def cross_entropy(
    logits: Float[Array, "images heads classes"], labels: Array, scopes: Scopes, smoothing: float
) -> Array:
    """The mean loss over images, summed over heads, each within the true class's group."""
    rivals = scopes == scopes[:, labels].T[..., None]
    log_p = jnp.where(rivals, jax.nn.log_softmax(jnp.where(rivals, logits, -1e9)), 0)
    target = (1 - smoothing) * jax.nn.one_hot(labels, logits.shape[-1])[:, None]
    target += smoothing / rivals.sum(axis=-1, keepdims=True)
    return -jnp.sum(target * log_p) / len(labels)


def train_step(
    top: Top, recipe: Recipe, state: State, task: Task, inputs: Array, labels: Array
) -> tuple[State, Array]:
    # An image's key follows from its place in the global batch, whichever device holds it.
    places = jax.lax.axis_index(DEVICES) * len(labels) + jnp.arange(len(labels))
    step_key = jax.random.fold_in(jax.random.wrap_key_data(task.key), state.step)
    keys = jax.vmap(lambda place: jax.random.split(jax.random.fold_in(step_key, place)))(places)
    if not top.spec.frozen_blocks:
        vary = functools.partial(augment, flip=recipe.flip, shift=recipe.shift, erase=recipe.erase)
        inputs = jax.vmap(vary)(keys[:, 0], inputs)

    def loss_of(params: Any) -> tuple[Array, Variables]:
        variables = state.variables | {"params": params}
        logits, changed = top.apply(
            variables, inputs, keys[:, 1], recipe.dropout, mutable=["batch_stats", "auxiliary"]
        )
        loss = cross_entropy(logits, labels, task.scopes, recipe.label_smoothing)
        for extra in jax.tree.leaves(changed.get("auxiliary")):
            extra = extra[:, None].astype(jnp.float32)
            loss += AUXILIARY_WEIGHT * cross_entropy(
                extra, labels, task.scopes[:1], recipe.label_smoothing
            )
        return loss, {name: value for name, value in changed.items() if name in variables}

    params = state.variables["params"]
    (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
    loss, gradients = jax.lax.pmean((loss, gradients), DEVICES)
    directions, optimiser = _optimiser(recipe).update(gradients, state.optimiser, params)
    params = optax.apply_updates(
        params, optax.tree.scale(-learning_rate(task, state.step), directions)
    )
    return State(state.step + 1, statistics | {"params": params}, optimiser), loss


def softmax_within(logits: Float[Array, "images heads classes"], scopes: Scopes) -> Array:
    """Probabilities that sum to 1 within each of each head's groups."""

    def head(logits: Array, groups: Array) -> Array:
        peaks = jnp.full(logits.shape, -jnp.inf).at[:, groups].max(logits)
        odds = jnp.exp(logits - peaks[:, groups])
        return odds / jnp.matmul(odds, groups[:, None] == groups, precision="highest")

    return jax.vmap(head, in_axes=(1, 0), out_axes=1)(logits, jnp.asarray(scopes))
