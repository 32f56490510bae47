"""What a policy is, the paper's two, and the plain controls.

A policy sits between one stage and the next. It is a named tuple of fitted arrays, and a longer
cascade has one for each junction (see `chain`).
"""

from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cascade3wd import crl, gate
from cascade3wd.crl import Labels
from cascade3wd.gate import Groups, Probabilities
from cascade3wd.registry import POLICIES

Chances = Float[Array | np.ndarray, " images"]
Scalar = Float[Array | np.floating, ""]
ALWAYS = 2.0  # A confidence threshold that every image is below.


class Verdict(NamedTuple):
    """What one stage says of each image."""

    probabilities: Probabilities  # Over all classes.
    within_groups: Probabilities | None = None  # From experts: these sum to 1 in a group.
    dissent: Float[Array | np.ndarray, " images"] | None = None  # See `heads.dissent`.
    familiarity: Float[Array | np.ndarray, " images"] | None = None  # See `strangers`.


Said = tuple[Verdict, ...]  # By the stages so far, in order.


class Opinions(NamedTuple):
    """What is known of each image on both sides of a junction."""

    base: Probabilities  # The answer so far: the first stage's, or the last junction's merge.
    group: Probabilities  # The next stage's, summing to 1 over the group of the top class so far.
    overall: Probabilities  # The next stage's, summing to 1 over all classes.

    @classmethod
    def of_experts(cls, base: Probabilities, group: Probabilities, groups: Groups) -> Self:
        """For experts that know only their groups. Entries outside a group are ignored."""
        return cls(base, group, gate.redistribute(base, group, groups))

    @classmethod
    def of_models(cls, base: Probabilities, strong: Probabilities, groups: Groups) -> Self:
        """For a second model over all classes, which then stands in for every group's expert."""
        return cls(base, gate.restrict(base, strong, groups), strong)

    def take(self, rows: np.ndarray) -> Opinions:
        return Opinions(*(probabilities[rows] for probabilities in self))


def opinions_of(so_far: Probabilities, verdicts: Said, junction: int, groups: Groups) -> Opinions:
    """A lone stage stands on both sides of its one junction, where a policy can only calibrate."""
    probabilities, within_groups, *_ = verdicts[min(junction + 1, len(verdicts) - 1)]
    if within_groups is None:
        return Opinions.of_models(so_far, probabilities, groups)
    return Opinions(so_far, within_groups, probabilities)


class Policy(Protocol):
    """Each registered policy also has this class method, which is called with keywords:

    `fit(opinions, labels, groups, budget=..., threshold=..., said=...)`

    It gets the tuning images' opinions and labels, each class's group, the largest share of images
    to defer, the paper's Th-pos, and the verdicts so far. `**_` takes those that it does not need.
    """

    def defer(self, base: Probabilities, said: Said = ()) -> Chances:
        """Each image's chance of going to the next stage: 0 or 1, unless the policy is random."""

    def accept(self, base: Probabilities) -> Probabilities:
        """The scores of an image that stops here."""

    def merge(self, opinions: Opinions) -> Probabilities:
        """The scores of an image that the next stage has seen."""


@jax.jit
def by_top_class(table: Any, base: Probabilities, factor: Any) -> Float[Array, " images"]:
    """Each image's `factor`, times the entry of `table` for its top class."""
    return factor * table[base.argmax(axis=-1)]


class Mixing(NamedTuple):
    """Defers the images whose top-1 probability is below a threshold, and mixes linearly."""

    threshold: Scalar
    expert_weight: Scalar

    @classmethod
    def at_share(cls, base: Probabilities, share: float, expert_weight: float = 1.0) -> Self:
        """Defers the least confident `share` of images like those in `base`."""
        threshold = {0.0: 0.0, 1.0: ALWAYS}.get(share, np.quantile(np.max(base, axis=-1), share))
        return cls(np.float32(threshold), np.float32(expert_weight))

    def defer(self, base: Probabilities, said: Said = ()) -> Chances:
        return (base.max(axis=-1) < self.threshold).astype(np.float32)

    def accept(self, base: Probabilities) -> Probabilities:
        return base

    def merge(self, opinions: Opinions) -> Probabilities:
        return self.expert_weight * opinions.overall + (1 - self.expert_weight) * opinions.base


class ByConfidence(Mixing):
    """`Mixing` for use on its own, without labels."""

    @classmethod
    def fit(cls, base: Probabilities, share: float, expert_weight: float = 1.0) -> Self:
        return cls.at_share(base, share, expert_weight)


@POLICIES.register("base")
class FirstAlone(Mixing):
    """Defers nothing."""

    @classmethod
    def fit(cls, opinions: Opinions, labels: Labels, groups: Groups, **_: Any) -> Self:
        return cls.at_share(opinions.base, 0)


class PapersGate(NamedTuple):
    """The gate of Eq. 2, followed with a chance that depends on the top class so far."""

    groups: Groups
    threshold: Scalar  # Th-pos.
    reliability: Float[Array | np.ndarray, " classes"]

    @classmethod
    def unsupervised(cls, groups: Groups, threshold: float) -> Self:
        return cls(groups, np.float32(threshold), np.ones(len(groups), np.float32))

    @jax.jit
    def flips(self, opinions: Opinions, labels: Labels) -> tuple[crl.Counts, crl.Counts]:
        """The repairs and breaks that come of always following the gate."""
        before = opinions.base.argmax(axis=-1)
        delayed = gate.delays(opinions.base, self.groups, self.threshold)
        after = jnp.where(delayed, self.merge(opinions).argmax(axis=-1), before)
        return crl.count_flips(before, after, labels, len(self.groups))

    def defer(self, base: Probabilities, said: Said = ()) -> Chances:
        delayed = gate.delays(base, self.groups, self.threshold)
        return by_top_class(self.reliability, base, delayed)

    def accept(self, base: Probabilities) -> Probabilities:
        return base

    def merge(self, opinions: Opinions) -> Probabilities:
        return gate.merge(opinions.base, opinions.group, self.groups)


@POLICIES.register("3wd")
class Unsupervised(PapersGate):
    """Always follows the gate (Algorithm 2)."""

    @classmethod
    def fit(
        cls, opinions: Opinions, labels: Labels, groups: Groups, threshold: float, **_: Any
    ) -> Self:
        return cls.unsupervised(groups, threshold)


@POLICIES.register("crl")
class ThreeWay(PapersGate):
    """Follows the gate as often as the CRL table of the tuning images says (Algorithm 3)."""

    @classmethod
    def fit(
        cls, opinions: Opinions, labels: Labels, groups: Groups, threshold: float, **_: Any
    ) -> Self:
        policy = cls.unsupervised(groups, threshold)
        reliability = crl.correcting_reliability(*policy.flips(opinions, labels))
        return policy._replace(reliability=reliability)


@POLICIES.register("confidence")
class LeastConfident(Mixing):
    """Defers the least confident images, and takes the next stage's word."""

    @classmethod
    def fit(
        cls, opinions: Opinions, labels: Labels, groups: Groups, budget: float, **_: Any
    ) -> Self:
        return cls.at_share(opinions.base, budget)


@POLICIES.register("ensemble")
class Ensemble(Mixing):
    """Defers everything, and ends in the mean of all stages."""

    @classmethod
    def fit(cls, opinions: Opinions, labels: Labels, groups: Groups, said: Said, **_: Any) -> Self:
        return cls.at_share(opinions.base, 1, expert_weight=1 / (len(said) + 1))


@POLICIES.register("expert_alone")
class LastAlone(Mixing):
    """Defers everything, and takes the last stage's word."""

    @classmethod
    def fit(cls, opinions: Opinions, labels: Labels, groups: Groups, **_: Any) -> Self:
        return cls.at_share(opinions.base, 1)
