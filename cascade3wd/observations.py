"""What the networks said of a labelled split. Evaluating needs nothing else of the images."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cascade3wd.experts import Experts, Runner
from cascade3wd.model import Model
from cascade3wd.policies import Opinions
from workbench import files
from workbench.data.dataset import Dataset


class Observations(NamedTuple):
    opinions: Opinions
    labels: np.ndarray
    checksums: np.ndarray  # Of the pixels, for the draws that `predict` makes.
    within_group: np.ndarray  # What the true group's expert calls each image, for Table 1.

    def take(self, rows: np.ndarray) -> "Observations":
        return Observations(self.opinions.take(rows), *(column[rows] for column in self[1:]))

    def save(self, path: Path) -> None:
        arrays = self._asdict()
        files.write_arrays(path, arrays.pop("opinions")._asdict() | arrays)

    @classmethod
    def load(cls, path: Path) -> "Observations":
        arrays = files.read_arrays(path)
        return cls(Opinions(*(arrays.pop(name) for name in Opinions._fields)), **arrays)


def checksums(pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(np.ascontiguousarray(pixels[row]).data) for row in rows], np.uint32)


def observe(
    base: Model, experts: Experts, dataset: Dataset, split: int, runner: Runner
) -> Observations:
    """Sends every image to its expert, so that any policy and threshold can be scored later."""
    rows = dataset.rows(split)
    labels, first = dataset.labels[rows], runner(base, rows)[:, 0]
    top = first.argmax(axis=1)

    def on_split(model: Model, some: np.ndarray) -> np.ndarray:
        return runner(model, rows[some])

    answers = experts.ask(top, np.ones(len(rows), bool), on_split)
    # Scoring an expert on its own classes takes the images that the base sent elsewhere, too.
    astray = experts.stages[top] != experts.stages[labels]
    own = np.where(astray[:, None], experts.ask(labels, astray, on_split)[:, -1], answers[:, -1])
    within_group = np.where(experts.groups == experts.groups[labels, None], own, -1).argmax(axis=1)
    pixels = dataset.pixels.at(base.spec.size)
    return Observations(
        experts.opinions(first, answers), labels, checksums(pixels, rows), within_group
    )
