"""The two kinds of stage: one network, or the paper's panel of group experts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict

from cascade3wd import gate, grouping
from cascade3wd.chain import library
from cascade3wd.heads import Readout
from cascade3wd.policies import Verdict
from cascade3wd.settings import BASE, EXPERTS
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run

# Runs the network that is stored in a folder of the run on some of the images at hand.
Runner = Callable[[str, np.ndarray], Readout]


class Member(NamedTuple):
    """One network of a stage."""

    folder: str
    scopes: np.ndarray  # [heads, classes]; see `heads.Scopes`.
    classes: np.ndarray  # Which ones it judges, by the first stage's top class.


class Stage(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def members(self) -> list[Member]: ...

    @property
    def heads(self) -> int:
        """Of each member."""

    def verdict(self, first: Any, readout: Readout) -> Verdict:
        """From what its members said, each of its own images."""

    def judge(self, first: np.ndarray, asked: np.ndarray, runner: Runner) -> Verdict:
        """Its verdict on the `asked` images, given the first stage's probabilities.

        The others get ones, so that the arrays' shapes do not depend on how many were asked.
        """


@dataclasses.dataclass(frozen=True)
class Single:
    """A network over all classes. A second head, if it has one, is every group's expert."""

    name: str
    member: Member

    @classmethod
    def of(cls, name: str, classes: int, groups: np.ndarray | None = None) -> Single:
        folder = {BASE: "base", EXPERTS: "experts/shared"}.get(name, f"stages/{name}")
        scopes = np.array([np.zeros(classes), *([] if groups is None else [groups])], np.int32)
        return cls(name, Member(folder, scopes, np.ones(classes, bool)))

    @property
    def members(self) -> list[Member]:
        return [self.member]

    @property
    def heads(self) -> int:
        return len(self.member.scopes)

    def verdict(self, first: Any, readout: Readout) -> Verdict:
        within = readout.probabilities[:, 1] if self.heads > 1 else None
        return Verdict(readout.probabilities[:, 0], within, readout.dissent, readout.familiarity)

    def judge(self, first: np.ndarray, asked: np.ndarray, runner: Runner) -> Verdict:
        heads = np.ones((len(asked), *self.member.scopes.shape), np.float32)
        whole = Readout(heads, *np.ones((2, len(asked)), np.float32))
        if asked.any():
            readout = runner(self.member.folder, np.flatnonzero(asked))
            heads[asked], whole.dissent[asked] = readout.probabilities, readout.dissent
            if readout.familiarity is None:
                whole = whole._replace(familiarity=None)
            else:
                whole.familiarity[asked] = readout.familiarity
        return self.verdict(first, whole)


@dataclasses.dataclass(frozen=True)
class Panel:
    """A copy of the base for each group of two classes or more, which judges only that group."""

    name: str
    groups: np.ndarray
    heads = 1

    @property
    def members(self) -> list[Member]:
        # Only a group's own classes are in its scopes, so equal groups match under --reuse.
        return [
            Member(f"experts/group_{group + 1}", inside.astype(np.int32)[None], inside)
            for group in np.unique(self.groups[grouping.has_expert(self.groups)])
            for inside in [self.groups == group]
        ]

    def verdict(self, first: Any, readout: Readout) -> Verdict:
        within = readout.probabilities[:, 0]
        return Verdict(
            library(first).asarray(gate.redistribute(first, within, self.groups)), within
        )

    def judge(self, first: np.ndarray, asked: np.ndarray, runner: Runner) -> Verdict:
        within = np.ones(first.shape, np.float32)  # The right answer for a group of one class.
        for member in self.members:
            if len(rows := np.flatnonzero(asked & member.classes[first.argmax(axis=1)])):
                within[rows] = runner(member.folder, rows).probabilities[:, 0]
        return self.verdict(first, Readout(within[:, None], None))


def stages_of(config: ConfigDict, groups: np.ndarray) -> list[Stage]:
    def stage(name: str) -> Stage:
        if name != EXPERTS:
            return Single.of(name, len(groups))
        return (
            Single.of(name, len(groups), groups) if config.experts.shared else Panel(name, groups)
        )

    return [*map(stage, config.stages)]


def judged_classes(stage: Stage, classes: int) -> np.ndarray:
    """The first stage's top classes for which this stage has a network to run."""
    return np.any([np.zeros(classes, bool), *(member.classes for member in stage.members)], axis=0)


def read_groups(run: Run) -> np.ndarray:
    return np.array(files.read_json(run.finished("groups") / "groups.json"), np.int32)


def read_costs(run: Run, stage: Stage) -> np.ndarray:
    """The multiply-adds that a stage spends on an image, by the first stage's top class."""
    costs = np.zeros(len(run.classes))
    for member in stage.members:
        with files.reading(path := run.finished(member.folder) / "network.json"):
            costs += files.read_json(path)["multiply_adds"] * member.classes
    return costs


def read_photos(run: Run, stage: Stage) -> np.ndarray | None:
    """How many photos a stage has of each class, if it knows their names too."""
    for member in stage.members:
        description = files.read_json(run.finished(member.folder) / "network.json")
        if counts := description.get("photos_of_named_classes"):
            return np.array(counts)
    return None
