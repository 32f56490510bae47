"""Ways to combine a base model with experts: the paper's two, and the controls.

A policy is a pytree of fitted arrays with three methods: `fit`, `defer` and `merge`.
"""

from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cascade3wd import crl, gate
from cascade3wd.crl import Labels
from cascade3wd.gate import Groups, Probabilities

Chances = Float[Array, " images"]


class Opinions(NamedTuple):
    """What the networks say of each image."""

    base: Probabilities
    group: Probabilities  # The expert's, summing to 1 over the group of the base's top-1 class.
    overall: Probabilities  # The expert stage's, summing to 1 over all classes.

    @classmethod
    def of_experts(cls, base: Probabilities, group: Probabilities, groups: Groups) -> Self:
        """For experts that know only their groups. Entries outside a group are ignored."""
        return cls(base, group, gate.redistribute(base, group, groups))

    @classmethod
    def of_models(cls, base: Probabilities, strong: Probabilities, groups: Groups) -> Self:
        """For a second model over all classes, which then stands in for every group's expert."""
        inside = (strong + 1e-12) * gate.in_top_group(base, groups)
        return cls(base, inside / inside.sum(axis=-1, keepdims=True), strong)

    def take(self, rows: np.ndarray) -> "Opinions":
        return Opinions(*(probabilities[rows] for probabilities in self))


class Policy(Protocol):
    def defer(self, base: Probabilities) -> Chances:
        """Each image's chance of going to the experts: 0 or 1, unless the policy is random."""

    def accept(self, base: Probabilities) -> Probabilities:
        """The scores of an image that is not deferred."""

    def merge(self, opinions: Opinions) -> Probabilities:
        """The scores of an image that is deferred."""


class ByConfidence(NamedTuple):
    """Defers the images whose top-1 probability is below a threshold, and mixes linearly."""

    threshold: Float[Array, ""]
    expert_weight: Float[Array, ""]

    @classmethod
    def fit(cls, base: Probabilities, share: float, expert_weight: float = 1.0) -> Self:
        """Defers the least confident `share` of images like those in `base`."""
        inner = np.quantile(np.max(base, axis=-1), share)
        threshold = {0.0: 0.0, 1.0: 2.0}.get(share, inner)
        return cls(jnp.float32(threshold), jnp.float32(expert_weight))

    def defer(self, base: Probabilities) -> Chances:
        return (jnp.max(base, axis=-1) < self.threshold).astype(jnp.float32)

    def accept(self, base: Probabilities) -> Probabilities:
        return base

    def merge(self, opinions: Opinions) -> Probabilities:
        return self.expert_weight * opinions.overall + (1 - self.expert_weight) * opinions.base


class ThreeWay(NamedTuple):
    """The paper's gate, followed with a chance that depends on the base's top-1 class."""

    groups: Groups
    threshold: Float[Array, ""]
    reliability: Float[Array, " classes"]

    @classmethod
    def unsupervised(cls, groups: Groups, threshold: float) -> Self:
        """Always follows the gate (Algorithm 2)."""
        return cls(jnp.asarray(groups), jnp.float32(threshold), jnp.ones(len(groups)))

    @classmethod
    def fit(cls, opinions: Opinions, labels: Labels, groups: Groups, threshold: float) -> Self:
        """Follows the gate as often as the CRL table of these images says (Algorithm 3)."""
        policy = cls.unsupervised(groups, threshold)
        return policy._replace(
            reliability=crl.correcting_reliability(*policy.flips(opinions, labels))
        )

    def flips(self, opinions: Opinions, labels: Labels) -> tuple[crl.Counts, crl.Counts]:
        """The repairs and breaks that come of always following the gate."""
        before = opinions.base.argmax(axis=-1)
        delayed = gate.delays(opinions.base, self.groups, self.threshold)
        after = jnp.where(delayed, self.merge(opinions).argmax(axis=-1), before)
        return crl.count_flips(before, after, labels, len(self.groups))

    def defer(self, base: Probabilities) -> Chances:
        delayed = gate.delays(base, self.groups, self.threshold)
        return delayed * self.reliability[base.argmax(axis=-1)]

    def accept(self, base: Probabilities) -> Probabilities:
        return base

    def merge(self, opinions: Opinions) -> Probabilities:
        return gate.merge(opinions.base, opinions.group, self.groups)
