"""Tabulates run folders: the settings that differ, and the mean over seeds."""

import collections
from pathlib import Path

import numpy as np

from workbench import files, metrics, settings
from workbench.errors import UserError
from workbench.run import Run
from workbench.tables import Row, Table


def tabulate_runs(runs: list[Run]) -> Table:
    """One row for each set of runs that differ only in `seed`."""
    described = [_settings_and_data(run) for run in runs]
    names = dict.fromkeys(name for values in described for name in values)
    differing = [name for name in names if len({values.get(name) for values in described}) > 1]

    # A copy of a run is no new sample, so each seed counts once.
    sweeps: dict[tuple, dict[int, Run]] = collections.defaultdict(dict)
    for run, values in zip(runs, described, strict=True):
        sweeps[tuple(values.get(name) for name in differing)][run.config.seed] = run

    rows: list[Row] = []
    for key, seeds in sweeps.items():
        errors = np.array([_top1_error(run) for run in seeds.values()])
        shown = {name: "" if v is None else str(v) for name, v in zip(differing, key, strict=True)}
        rows.append(
            shown | {"seeds": len(seeds)} | metrics.mean_interval(errors).named("top1_error")
        )
    return Table("Top-1 test error (%): the mean over seeds and its 95% interval", rows)


def compare(runs: list[Run], output: Path | None) -> None:
    if not runs:
        raise UserError("--mode=compare needs run folders, as in: --mode=compare runs/*")
    table = tabulate_runs(runs)
    table.show(limit=len(runs))
    if output:
        table.write(output)


def _settings_and_data(run: Run) -> Row:
    values = settings.flatten(run.config) | {"data": (run.inputs_of("data") or "")[:8]}
    del values["seed"]
    return values


def _top1_error(run: Run) -> float:
    if not (run.path / "results.json").exists():
        raise UserError(f"{run.path} has no results yet. Finish its training, or leave it out.")
    return files.read_json(run.path / "results.json")["test"]["top1_error"]
