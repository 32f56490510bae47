"""A cascade of any length, as one policy at each junction between its stages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

# Importing registers them, in the order of the comparison's rows.
from cascade3wd import crl, policies, repair, rivals  # noqa: F401
from cascade3wd.crl import Labels
from cascade3wd.gate import Groups, Probabilities
from cascade3wd.policies import Chances, Said, opinions_of
from cascade3wd.registry import POLICIES
from cascade3wd_core.errors import UserError

register_policy = POLICIES.register

Depths = Int[np.ndarray, " images"]  # The index of the last stage that sees each image.


class Route(NamedTuple):
    """Every way that each image could go."""

    exits: tuple[Probabilities, ...]  # Its scores if it stops at each stage.
    chances: tuple[Chances, ...]  # Of passing each junction, once there.
    skipped: tuple[int, ...] = ()  # The stages that images pass through without their running.

    def depths(self, key: Key[Array, ""], checksums: np.ndarray) -> Depths:
        """How far each image goes. A random policy draws from the image's own checksum."""
        drawn = tuple(
            chance  # A sure policy needs no draw, and so no compiling.
            if np.isin(chance, (0, 1)).all()
            else np.asarray(crl.draw_by_content(junction_key(key, junction), chance, checksums))
            for junction, chance in enumerate(self.chances)
        )
        return self._replace(chances=drawn).sure_depths()

    def sure_depths(self) -> Depths:
        """Where every chance is 0 or 1."""
        xp = library(self.exits[0])
        depths = xp.zeros(self.exits[0].shape[:1], np.int32)
        for junction, chance in enumerate(self.chances):
            depths = xp.where((depths == junction) & (chance == 1), junction + 1, depths)
        return depths

    def answers(self, depths: Depths) -> np.ndarray:
        """The final probabilities, normalised since Eq. 3 is not."""
        xp, scores = library(depths), self.exits[0]
        for depth, later in enumerate(self.exits[1:], start=1):
            scores = xp.where(depths[:, None] == depth, later, scores)
        return _normalised(scores)


def library(array: Any) -> Any:
    """NumPy, which compiles nothing, unless an export is tracing the array."""
    return jnp if isinstance(array, jax.core.Tracer) else np


def junction_key(key: Key[Array, ""], junction: int) -> Key[Array, ""]:
    """Adding a stage leaves the draws at earlier junctions as they were."""
    return jax.random.fold_in(key, junction) if junction else key


def fit(
    kind: Any,
    verdicts: Said,
    labels: Labels,
    groups: Groups,
    budget: float | Sequence[float],
    threshold: float,
) -> list[Any]:
    """A policy of one kind for each junction, fitted in turn on the answers of those before.

    `budget` of all images may reach the second stage, its square the third, and so on. Or it has
    a share for each junction.
    """
    links, so_far = [], verdicts[0].probabilities
    for junction in range(max(len(verdicts) - 1, 1)):
        opinions, said = opinions_of(so_far, verdicts, junction, groups), verdicts[: junction + 1]
        share = budget[junction] if isinstance(budget, Sequence) else budget ** (junction + 1)
        links.append(
            kind.fit(opinions, labels, groups, budget=share, threshold=threshold, said=said)
        )
        so_far = _normalised(links[-1].merge(opinions))
    return links


def route(links: list[Any], verdicts: Said, groups: Groups) -> Route:
    """What the policies would do with these verdicts. A junction reads none beyond the next."""
    so_far, exits, chances = verdicts[0].probabilities, [], []
    xp = library(so_far)
    if len(verdicts) == 1:
        return Route((links[0].accept(so_far),), ())
    for junction, link in enumerate(links):
        exits.append(link.accept(so_far))
        chances.append(xp.asarray(link.defer(so_far, verdicts[: junction + 1]), np.float32))
        merged = link.merge(opinions_of(so_far, verdicts, junction, groups))
        so_far = _normalised(merged)
    for scores in map(np.asarray, (*exits, merged) if xp is np else ()):
        if not (scores.min() >= 0 and np.isfinite(scores).all()):
            raise UserError(
                f"The policy {type(link).__name__} gave scores that are negative or not finite. "
                "They must be proportional to probabilities: take the softmax of logits."
            )
    return Route((*exits, merged), tuple(chances), skipped(links))


def skipped(links: list[Any]) -> tuple[int, ...]:
    return tuple(stage for stage, link in enumerate(links, 1) if getattr(link, "skips", False))


def oracle(ways: Route, labels: Labels, budget: float) -> Route:
    """The bound on any gate with these exits: it knows the labels, and defers only to repair."""
    needed = np.argmax(np.stack(ways.exits).argmax(axis=-1) == labels, axis=0)
    cheapest_first = np.argsort(np.where(needed, needed, len(ways.exits)), kind="stable")
    needed[cheapest_first[int(budget * len(labels)) :]] = 0
    junctions = range(len(ways.chances))
    return ways._replace(
        chances=tuple((needed > junction).astype(np.float32) for junction in junctions)
    )


def _normalised(scores: Probabilities) -> np.ndarray:
    array = library(scores).asarray(scores)
    return array / array.sum(axis=-1, keepdims=True)
