"""A calibrated pool of the stages' opinions, behind any rule that ranks images for deferral."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cascade3wd import gate
from cascade3wd.gate import Groups, Probabilities
from cascade3wd.policies import Chances, Opinions, Said, Scalar
from cascade3wd_core.metrics import enough, fit_softmax_weights

NEVER, ALWAYS = 9.0, -9.0  # Thresholds beyond any priority.

Rows = Bool[np.ndarray, " images"]


def _log(probabilities: Probabilities) -> Array:
    return jnp.log(probabilities + 1e-8)


@jax.jit
def _evidence(opinions: Opinions, groups: Groups, trust: Any) -> Float[Array, "images classes 3"]:
    """The log-probabilities of the answer so far, the all-class head, and the group head in it."""
    inside = gate.in_top_group(opinions.base, groups)
    mass = jnp.sum(opinions.overall * inside, axis=-1, keepdims=True)
    refined = jnp.where(inside, mass * opinions.group, opinions.overall)
    so_far = trust * _log(opinions.base) + (1 - trust) * _log(opinions.overall)
    return jnp.stack([so_far, _log(opinions.overall), _log(refined)], axis=-1)


@jax.jit
def _sharpen(base: Probabilities, sharpness: Scalar) -> Array:
    return jax.nn.softmax(sharpness * _log(base))


@jax.jit
def _pool(opinions: Opinions, groups: Groups, weights: Array, trust: Any, skips: Array) -> Array:
    pooled = jax.nn.softmax(jnp.sum(_evidence(opinions, groups, trust) * weights, axis=-1))
    return jnp.where(skips, opinions.base, pooled)


@jax.jit
def _doubt(base: Probabilities, sharpness: Scalar) -> Array:
    return 1 - _sharpen(base, sharpness).max(axis=-1)


@jax.jit
def _passes(priority: Array, threshold: Scalar, familiarity: Array | None, limit: Scalar) -> Array:
    strange = False if familiarity is None else familiarity < limit
    return ((priority > threshold) | strange).astype(jnp.float32)


class Pooling(NamedTuple):
    """Defers the images of highest priority. A subclass gives `priority`, and may `learn` it."""

    groups: Groups
    sharpness: Scalar  # The inverse temperature of the answer so far.
    weights: Any  # Of the three opinions in the pool.
    rule: Any  # What `learn` found.
    threshold: Scalar
    limit: Any = -np.inf  # An image that is less familiar than this goes on too.
    skips: Any = False  # Whether the next stage is left out, having not earned its cost.
    trust: Any = (
        1.0  # For each class: how far the answer so far counts, rather than the next stage's.
    )

    def priority(self, base: Probabilities, said: Said) -> Float[Array, " images"]:
        raise NotImplementedError

    def learn(self, base: np.ndarray, net_repairs: np.ndarray, rows: Rows) -> np.ndarray:
        """The rule, from what deferring did to each of `rows`: 1 a repair, −1 a break."""
        return np.zeros(1)

    def doubt(self, base: Probabilities) -> Float[Array, " images"]:
        return _doubt(base, self.sharpness)

    def defer(self, base: Probabilities, said: Said = ()) -> Chances:
        familiarity = said[-1].familiarity if said else None
        return _passes(self.priority(base, said), self.threshold, familiarity, self.limit)

    def accept(self, base: Probabilities) -> Probabilities:
        return _sharpen(base, self.sharpness)

    def merge(self, opinions: Opinions) -> Probabilities:
        return _pool(opinions, self.groups, self.weights, self.trust, self.skips)

    @classmethod
    def pooled(
        cls,
        opinions: Opinions,
        labels: np.ndarray,
        groups: Groups,
        rows: Rows | slice = slice(None),
        trust: Any = 1.0,
    ) -> Self:
        """Calibrated on these images, and deferring none."""
        if (some := enough(len(labels), len(groups))).step > 1:
            rows = np.isin(np.arange(len(labels)), np.arange(len(labels))[rows])[some]
            opinions, labels = Opinions(*(np.asarray(p)[some] for p in opinions)), labels[some]
        evidence, truth = np.asarray(_evidence(opinions, groups, trust), float)[rows], labels[rows]
        so_far = np.asarray(_log(opinions.base), float)[rows, :, None]
        return cls(
            groups,
            sharpness=np.float32(fit_softmax_weights(so_far, truth, np.ones(1))[0]),
            weights=np.float32(fit_softmax_weights(evidence, truth, np.array([0.5, 0.4, 0.2]))),
            rule=np.zeros(1),
            threshold=np.float32(NEVER),
            trust=trust,
        )

    @classmethod
    def fit(
        cls,
        opinions: Opinions,
        labels: np.ndarray,
        groups: Groups,
        budget: float,
        said: Said = (),
        **_: Any,
    ) -> Self:
        """Defers at most `budget` of these images."""
        return cls.fit_rows(opinions, labels, groups, budget, said, np.ones(len(labels), bool))

    @classmethod
    def fit_rows(
        cls,
        opinions: Opinions,
        labels: np.ndarray,
        groups: Groups,
        budget: float,
        said: Said,
        rows: Rows,
    ) -> Self:
        """`fit` on some of the images. The arrays keep their shapes, so nothing compiles anew."""
        policy = cls.pooled(opinions, labels, groups, rows)
        base, merged = np.asarray(opinions.base), np.asarray(policy.merge(opinions))
        net = (merged.argmax(axis=-1) == labels).astype(float) - (base.argmax(axis=-1) == labels)
        policy = policy._replace(rule=np.float32(policy.learn(base, net, rows)))

        ranked = np.sort(np.asarray(policy.priority(base, said))[rows])[::-1]
        threshold = [*ranked, ALWAYS][int(budget * len(ranked))] if budget else NEVER
        return policy._replace(threshold=np.float32(threshold))
