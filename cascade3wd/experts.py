"""The expert stage: one network for each group, or one shared by all."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cascade3wd import grouping
from cascade3wd.model import Model
from cascade3wd.policies import Opinions
from workbench import files
from workbench.run import Run

SHARED = "experts/shared"

# Gives a model's probabilities for some of the images at hand.
Runner = Callable[[Model, np.ndarray], np.ndarray]


def stages_by_class(groups: np.ndarray, *, shared: bool) -> np.ndarray:
    """The stage of the network that judges each top-1 class, or the empty string."""
    if shared:
        return np.full(len(groups), SHARED)
    return np.where(grouping.has_expert(groups), [f"experts/group_{g + 1}" for g in groups], "")


def read_groups(folder: Path) -> np.ndarray:
    return np.array(files.read_json(folder / "groups.json"), np.int32)


@dataclasses.dataclass(frozen=True)
class Experts:
    groups: np.ndarray
    shared: bool
    models: dict[str, Model]  # By stage.

    @classmethod
    def load(cls, run: Run) -> "Experts":
        groups, shared = read_groups(run.finished("groups")), run.config.experts.shared
        stages = sorted(set(stages_by_class(groups, shared=shared).tolist()) - {""})
        return cls(
            groups, shared, {s: Model.load(run.finished(s), run.config.precision) for s in stages}
        )

    @property
    def stages(self) -> np.ndarray:
        return stages_by_class(self.groups, shared=self.shared)

    def ask(self, classes: np.ndarray, asked: np.ndarray, runner: Runner) -> np.ndarray:
        """Probabilities [images, heads, classes] from the expert on each image's class.

        An expert runs only on the `asked` images that are its own. All others get ones, which is
        the right answer for a group of one class.
        """
        result = np.ones((len(classes), 1 + self.shared, len(self.groups)), np.float32)
        wanted = self.stages[classes]
        for stage, model in self.models.items():
            rows = np.flatnonzero(asked & (wanted == stage))
            result[rows] = runner(model, rows)
        return result

    def opinions(self, base: np.ndarray, answers: np.ndarray) -> Opinions:
        if self.shared:
            return Opinions(base, group=answers[:, 1], overall=answers[:, 0])
        return Opinions(*map(np.asarray, Opinions.of_experts(base, answers[:, 0], self.groups)))
