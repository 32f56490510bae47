"""The one evaluator: seeded trials of any policy (Section 3.4)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from cascade3wd import crl
from cascade3wd.crl import Labels
from cascade3wd.policies import Opinions, Policy, ThreeWay
from workbench.metrics import label_rank


class Trials(NamedTuple):
    top1_error: Float[Array, "*thresholds trials"]  # Percent.
    top5_error: Float[Array, "*thresholds trials"]
    wrong: Float[Array, "*thresholds images"]  # The share of trials that got each image wrong.
    deferred: Float[Array, "*thresholds images"]  # The share of trials that deferred it.


@functools.partial(jax.jit, static_argnames="count")
def run(
    key: Key[Array, ""], policy: Policy, opinions: Opinions, labels: Labels, count: int = 30
) -> Trials:
    """Scores `count` trials. Trial t draws from `fold_in(key, t)`, whatever the count."""
    # An image has only two outcomes, so both are ranked once and each trial just picks.
    if_accepted = label_rank(policy.accept(opinions.base), labels)
    if_deferred = label_rank(policy.merge(opinions), labels)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))
    deferred = jax.vmap(crl.draw, (0, None))(keys, policy.defer(opinions.base))
    rank = jnp.where(deferred, if_deferred, if_accepted)
    return Trials(
        top1_error=100 * (rank >= 1).sum(axis=1) / len(labels),
        top5_error=100 * (rank >= 5).sum(axis=1) / len(labels),
        wrong=(rank >= 1).sum(axis=0) / count,
        deferred=deferred.sum(axis=0) / count,
    )


@functools.partial(jax.jit, static_argnames="count")
def over_thresholds(
    key: Key[Array, ""],
    policy: ThreeWay,
    opinions: Opinions,
    labels: Labels,
    thresholds: Sequence[float] | Float[Array, " thresholds"],
    count: int = 30,
) -> Trials:
    """`run` at each Th-pos, with one CRL table and the same draws."""
    return jax.vmap(
        lambda threshold: run(key, policy._replace(threshold=threshold), opinions, labels, count)
    )(jnp.asarray(thresholds))
