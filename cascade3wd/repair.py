"""The default policy: defer where a repair is expected, and pool the opinions with calibration."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cascade3wd import gate
from cascade3wd.gate import Groups, Probabilities
from cascade3wd.policies import Chances, Opinions
from workbench.metrics import fit_softmax_weights

FOLDS = 5
PRIOR_DOUBT = 20.0  # A class needs about this much summed doubt to earn a repair rate of its own.
NEVER = 2.0  # Above any expected repair.


def _log(probabilities: Probabilities) -> Array:
    return jnp.log(probabilities + 1e-8)


@jax.jit
def _evidence(opinions: Opinions, groups: Groups) -> Float[Array, "images classes 3"]:
    """The log-probabilities of the base, the all-class head, and the group head within it."""
    inside = gate.in_top_group(opinions.base, groups)
    mass = jnp.sum(opinions.overall * inside, axis=-1, keepdims=True)
    refined = jnp.where(inside, mass * opinions.group, opinions.overall)
    return _log(jnp.stack([opinions.base, opinions.overall, refined], axis=-1))


class ExpectedRepair(NamedTuple):
    """Defers an image when its doubt, times its class's net repairs per doubt, is high enough."""

    groups: Groups
    sharpness: Float[Array, ""]  # The base's inverse temperature.
    weights: Float[Array, " 3"]
    repair_rate: Float[Array, " classes"]
    threshold: Float[Array, ""]

    @classmethod
    def fit(cls, opinions: Opinions, labels: np.ndarray, groups: Groups, budget: float) -> Self:
        """Defers at most `budget` of these images, and none unless cross-fitting shows a gain."""
        policy = cls._fit_rows(opinions, labels, groups, budget, np.ones(len(labels), bool))
        if cls._helps(opinions, labels, groups, budget):
            return policy
        return policy._replace(threshold=jnp.float32(NEVER))

    @jax.jit
    def expected_repair(self, base: Probabilities) -> Float[Array, " images"]:
        doubt = 1 - self.accept(base).max(axis=-1)
        return doubt * self.repair_rate[base.argmax(axis=-1)]

    @jax.jit
    def defer(self, base: Probabilities) -> Chances:
        return (self.expected_repair(base) > self.threshold).astype(jnp.float32)

    @jax.jit
    def accept(self, base: Probabilities) -> Probabilities:
        return jax.nn.softmax(self.sharpness * _log(base))

    @jax.jit
    def merge(self, opinions: Opinions) -> Probabilities:
        return jax.nn.softmax(jnp.sum(_evidence(opinions, self.groups) * self.weights, axis=-1))

    @classmethod
    def _fit_rows(
        cls, opinions: Opinions, labels: np.ndarray, groups: Groups, budget: float, rows: np.ndarray
    ) -> Self:
        evidence, truth = np.asarray(_evidence(opinions, groups), float)[rows], labels[rows]
        policy = cls(
            jnp.asarray(groups),
            sharpness=jnp.float32(fit_softmax_weights(evidence[..., :1], truth, np.ones(1))[0]),
            weights=jnp.float32(fit_softmax_weights(evidence, truth, np.array([0.5, 0.4, 0.2]))),
            repair_rate=jnp.ones(len(groups)),
            threshold=jnp.float32(0),
        )
        before = np.argmax(np.asarray(opinions.base), axis=-1)[rows]
        after = np.argmax(np.asarray(policy.merge(opinions)), axis=-1)[rows]
        doubt = np.asarray(policy.expected_repair(opinions.base))[rows]
        net = (after == truth).astype(float) - (before == truth)
        # Each class's rate is shrunk towards the overall one, which stays positive: whether
        # deferring helps at all is for `_helps` to judge.
        overall = max(net.sum() / (doubt.sum() + 1), 0.1)
        repairs, doubts = (np.bincount(before, values, len(groups)) for values in (net, doubt))
        rate = np.clip((repairs + PRIOR_DOUBT * overall) / (doubts + PRIOR_DOUBT), 0, 1)
        policy = policy._replace(repair_rate=jnp.float32(rate))

        expected = np.sort(np.asarray(policy.expected_repair(opinions.base))[rows])[::-1]
        threshold = np.append(expected, 0)[int(budget * len(expected))] if budget else NEVER
        return policy._replace(threshold=jnp.float32(threshold))

    @classmethod
    def _helps(cls, opinions: Opinions, labels: np.ndarray, groups: Groups, budget: float) -> bool:
        """Whether deferring adds no errors and lowers the log loss, out of fold.

        The log loss shows a gain on far fewer images than a count of errors does.
        """
        if len(labels) < FOLDS:
            return False
        images = np.arange(len(labels))
        gains, repairs = np.zeros(len(labels)), 0
        for fold in range(FOLDS):
            held = images % FOLDS == fold
            policy = cls._fit_rows(opinions, labels, groups, budget, ~held)
            deferred = held & (np.asarray(policy.defer(opinions.base)) > 0)
            before, after = (
                np.asarray(policy.accept(opinions.base)),
                np.asarray(policy.merge(opinions)),
            )
            gains += deferred * np.log(
                (after[images, labels] + 1e-8) / (before[images, labels] + 1e-8)
            )
            right_before, right_after = (p.argmax(axis=-1) == labels for p in (before, after))
            repairs += right_after[deferred].sum() - right_before[deferred].sum()
        return bool(repairs >= 0 and gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))
