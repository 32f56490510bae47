"""Sets all of a cascade's gates at once: which stages run, and how many photos each passes on.

The measure is regret: how much likelier the answer of all stages is than the cascade's own, in
the eyes of their pool. It needs no labels, and varies far less than a count of errors.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cascade3wd.gate import Groups
from cascade3wd.policies import Said, opinions_of
from cascade3wd.pooling import ALWAYS, NEVER, Pooling

CANDIDATES = 4096  # Combinations of thresholds that are tried for each choice of stages.
WORTHWHILE = 1 / 6  # The share of the full cost that the whole tolerance must save, pro rata.
HALF_TRUST = 5  # The photos of a class at which stages without its name count by half.
CAUTION = 20  # Few photos show few disagreements, so doubt counts as much as this many do.


class Path(NamedTuple):
    """One choice of stages, with a row for each of its gates."""

    links: list[Pooling]  # One for each junction, those after a skipped stage too.
    gates: list[int]  # The junctions that can stop a photo.
    priorities: np.ndarray  # [gates, images]
    regrets: np.ndarray  # [gates + 1, images]: of stopping at each gate, or at the end.
    costs: np.ndarray  # [gates]: of the stage behind each.


class Plans(NamedTuple):
    """Each array but the first has an axis for each gate, along its thresholds."""

    thresholds: np.ndarray  # [gates, steps]
    cost: np.ndarray
    regret: np.ndarray  # Infinite beyond the budget.


@dataclasses.dataclass(frozen=True)
class Planner:
    kind: type[Pooling]
    verdicts: Said
    labels: np.ndarray
    groups: Groups
    costs: Sequence[float]  # Of each stage.
    limits: Sequence[float]  # The familiarity below which each stage passes a photo on.
    photos: np.ndarray | None = None  # Of each class, if the last stage knows their names too.

    def links(self, budget: float, tolerance: float) -> list[Pooling]:
        """The gates that best trade regret for cost, giving up no more than `tolerance`.

        `budget` is the largest share of the photos that may leave the first stage. The regret that
        it makes unavoidable is not counted.
        """
        # Only the last stage can recognise a class without photos, so it must see every photo.
        blind = self.photos is not None and not self.photos.all()
        limits = [np.inf if blind else limit for limit in self.limits]
        if (first := self.verdicts[0].familiarity) is not None and budget < 1:
            # Strangers get half of the budget at most.
            limits[0] = min(limits[0], np.quantile(first, budget / 2)) if budget else -np.inf
        plans = [self._plans(path, limits, budget) for path in self._paths]
        allowed = min(each.regret.min() for each in plans) + tolerance
        price = tolerance / (WORTHWHILE * sum(self.costs))
        losses = [np.where(p.regret <= allowed, p.regret + price * p.cost, np.inf) for p in plans]
        best = int(np.argmin([loss.min() for loss in losses]))
        path, steps = self._paths[best], np.unravel_index(losses[best].argmin(), losses[best].shape)

        links = [link._replace(threshold=np.float32(ALWAYS)) for link in path.links]
        for gate, thresholds, step in zip(path.gates, plans[best].thresholds, steps, strict=True):
            limit = np.float32(limits[gate])
            links[gate] = links[gate]._replace(threshold=thresholds[step], limit=limit)
        return links

    def _plans(self, path: Path, limits: Sequence[float], budget: float) -> Plans:
        images, steps = len(self.labels), min(round(CANDIDATES ** (1 / len(path.gates))), 201)
        shares = np.linspace(0, 1, max(steps, 3))[1:-1] ** 1.5  # Finer where few are passed on.
        thresholds = np.array(
            [[NEVER, *np.quantile(each, 1 - shares), ALWAYS] for each in path.priorities], "f4"
        )
        reached, cost, regret = np.ones(images, "f4"), np.zeros(()), path.regrets[0].mean()
        for number, gate in enumerate(path.gates):
            passes = path.priorities[number] > thresholds[number][:, None]
            if (familiarity := self.verdicts[gate].familiarity) is not None:
                passes |= familiarity < np.float32(limits[gate])
            share = reached @ passes.T.astype("f4") / images
            change = np.float32(path.regrets[number + 1] - path.regrets[number])
            cost = cost[..., None] + path.costs[number] * share
            regret = regret[..., None] + reached @ (passes * change).T / images
            if number == 0:
                regret = np.where(share <= budget, regret, np.inf)
            if gate != path.gates[-1]:
                reached = reached[..., None, :] * passes
        return Plans(thresholds, cost, regret)

    @functools.cached_property
    def _paths(self) -> list[Path]:
        """Every choice of the stages in the middle. The last stays, if only for strangers."""
        middle = itertools.product([False, True], repeat=len(self.verdicts) - 2)
        pooled = [[*self._pooled([*skipped, False])] for skipped in middle]
        _, _, full = pooled[0][-1]
        return [self._path(junctions, full) for junctions in pooled]

    def _pooled(self, skipped: list[bool]) -> Iterator[tuple[Pooling, np.ndarray, np.ndarray]]:
        """Each junction's policy, and the answers before and after it."""
        before = np.asarray(self.verdicts[0].probabilities)
        for junction, skips in enumerate(skipped):
            opinions = opinions_of(before, self.verdicts, junction, self.groups)
            trust: Any = 1.0
            if self.photos is not None and junction == len(skipped) - 1:
                trust = np.float32(self.photos / (self.photos + HALF_TRUST))
            link = self.kind.pooled(opinions, self.labels, self.groups, trust=trust)
            link = link._replace(skips=skips)
            after = np.asarray(link.merge(opinions))
            yield link, before, after
            before = after

    def _path(
        self, junctions: list[tuple[Pooling, np.ndarray, np.ndarray]], full: np.ndarray
    ) -> Path:
        images = np.arange(len(self.labels))

        def right(answers: np.ndarray) -> np.ndarray:
            return (answers.argmax(axis=1) == self.labels).astype(float)

        def regret(answers: np.ndarray) -> np.ndarray:
            seen = full.max(axis=1) - full[images, answers.argmax(axis=1)]
            doubt = np.maximum(full.max(axis=1) - answers.max(axis=1), 0)
            return (len(images) * seen + CAUTION * doubt) / (len(images) + CAUTION)

        links, gates, priorities, exits = [], [], [], []
        for number, (link, before, _) in enumerate(junctions):
            # A photo that goes on may go all the way, so the gain to learn is that of all stages.
            rule = link.learn(before, right(full) - right(before), images >= 0)
            links.append(link := link._replace(rule=np.float32(rule)))
            if not (number and links[number - 1].skips):
                gates.append(number)
                priorities.append(link.priority(before, self.verdicts[: number + 1]))
                exits.append(np.asarray(link.accept(before)))
        regrets = np.array([*map(regret, [*exits, junctions[-1][2]])])
        costs = [cost for cost, link in zip(self.costs[1:], links, strict=True) if not link.skips]
        return Path(links, gates, np.array(priorities), regrets, np.array(costs, float))
