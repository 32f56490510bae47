"""The one evaluator: seeded trials of any policy (Section 3.4)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from cascade3wd import crl
from cascade3wd.chain import Route, junction_key
from cascade3wd.crl import Labels
from cascade3wd.policies import Opinions, PapersGate, Policy
from cascade3wd_core.metrics import label_rank


class Trials(NamedTuple):
    top1_error: Float[Array, "*thresholds trials"]  # Percent.
    top5_error: Float[Array, "*thresholds trials"]
    wrong: Float[Array, "*thresholds images"]  # The share of trials that got each image wrong.
    deferred: Float[Array, "*thresholds images"]  # The share of trials that deferred it at all.
    reached: Float[Array, "*thresholds stages images"]  # The share in which each stage ran on it.


@functools.partial(jax.jit, static_argnames="count")
def score(key: Key[Array, ""], route: Route, labels: Labels, count: int = 30) -> Trials:
    """Scores `count` trials. Trial t draws from `fold_in(key, t)`, whatever the count."""
    # An image has one outcome for each stage, so they are ranked once and each trial just picks.
    first, *later = (label_rank(scores, labels) for scores in route.exits)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))
    reached = [jnp.ones((count, len(labels)), bool)]
    rank = jnp.broadcast_to(first, reached[0].shape)
    for junction, (chance, if_passed) in enumerate(zip(route.chances, later, strict=True)):
        own_keys = jax.vmap(functools.partial(junction_key, junction=junction))(keys)
        reached.append(reached[-1] & jax.vmap(crl.draw, (0, None))(own_keys, chance))
        rank = jnp.where(reached[-1], if_passed, rank)
    shares = jnp.stack([stage.sum(axis=0) / count for stage in reached])
    return Trials(
        top1_error=100 * (rank >= 1).sum(axis=1) / len(labels),
        top5_error=100 * (rank >= 5).sum(axis=1) / len(labels),
        wrong=(rank >= 1).sum(axis=0) / count,
        deferred=shares[1:2].sum(axis=0),
        reached=shares.at[jnp.array(route.skipped, int)].set(0),
    )


@functools.partial(jax.jit, static_argnames="count")
def run(
    key: Key[Array, ""], policy: Policy, opinions: Opinions, labels: Labels, count: int = 30
) -> Trials:
    """`score` for one policy between two models."""
    exits = policy.accept(opinions.base), policy.merge(opinions)
    return score(key, Route(exits, (policy.defer(opinions.base),)), labels, count)


@functools.partial(jax.jit, static_argnames="count")
def over_thresholds(
    key: Key[Array, ""],
    policy: PapersGate,
    opinions: Opinions,
    labels: Labels,
    thresholds: Sequence[float] | Float[Array, " thresholds"],
    count: int = 30,
) -> Trials:
    """`run` at each Th-pos, with one CRL table and the same draws."""
    return jax.vmap(
        lambda threshold: run(key, policy._replace(threshold=threshold), opinions, labels, count)
    )(jnp.asarray(thresholds))
