"""What every stage said of a labelled split. Evaluating needs nothing else of the images."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from cascade3wd.heads import Readout
from cascade3wd.policies import Said, Verdict
from cascade3wd.stages.stage import Panel, Runner, Stage
from cascade3wd_core.batching import Rows
from cascade3wd_core.store.run import Run


class Observations(NamedTuple):
    verdicts: Said  # One for each stage.
    labels: np.ndarray
    checksums: np.ndarray  # Of the pixels, for the draws that `predict` makes.
    within_group: np.ndarray  # What the second stage picks among the true class's group (Table 1).

    @property
    def first(self) -> np.ndarray:
        return np.asarray(self.verdicts[0].probabilities)

    def take(self, rows: np.ndarray) -> Observations:
        return jax.tree.map(lambda column: column[rows], self)

    def arrays(self, stages: Sequence[str]) -> dict[str, np.ndarray]:
        """As they are stored, with names such as `base.probabilities`."""
        columns = self._asdict()
        return {
            f"{stage}.{field}": np.asarray(values)
            for stage, verdict in zip(stages, columns.pop("verdicts"), strict=True)
            for field, values in verdict._asdict().items()
            if values is not None
        } | columns

    @classmethod
    def stored(cls, run: Run, split: str) -> Observations:
        run.finished("probabilities")
        arrays = run.read(f"probabilities/{split}.npz")
        verdicts = tuple(
            Verdict(
                arrays[f"{stage}.probabilities"],
                *(arrays.get(f"{stage}.{field}") for field in Verdict._fields[1:]),
            )
            for stage in run.config.stages
        )
        return cls(verdicts, *(arrays[name] for name in cls._fields[1:]))


def checksums(pixels: Rows, rows: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(np.ascontiguousarray(pixels[row]).data) for row in rows], np.uint32)


def observe(
    stages: list[Stage],
    groups: np.ndarray,
    runner: Runner,
    rows: np.ndarray,
    labels: np.ndarray,
    pixels: Rows,
) -> Observations:
    """Sends each of `rows` through every stage, so that any policy can be scored later.

    `labels` and `pixels`, which are the first stage's input, are the whole data set's.
    """

    def on_rows(folder: str, some: np.ndarray) -> Readout:
        return runner(folder, rows[some])

    labels, everyone = labels[rows], np.ones(len(rows), bool)
    verdicts = [stages[0].judge(np.empty(0), everyone, on_rows)]
    first = np.asarray(verdicts[0].probabilities)
    verdicts += [stage.judge(first, everyone, on_rows) for stage in stages[1:]]

    second = min(1, len(stages) - 1)
    overall, within, *_ = verdicts[second]
    scores = overall if within is None else within
    if isinstance(panel := stages[second], Panel):
        # An expert is also scored on those of its own classes that the base sent elsewhere.
        astray = groups[first.argmax(axis=1)] != groups[labels]
        truth = (labels[:, None] == np.arange(len(groups))).astype(np.float32)
        own = np.asarray(panel.judge(truth, astray, on_rows).within_groups)
        scores = np.where(astray[:, None], own, scores)
    within_group = np.where(groups == groups[labels, None], scores, -1).argmax(axis=1)
    return Observations(tuple(verdicts), labels, checksums(pixels, rows), within_group)
