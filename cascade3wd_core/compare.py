"""Tabulates runs and evaluations: the settings that differ, and the means over seeds."""

import collections
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from cascade3wd_core import hosts, metrics, outputs, settings
from cascade3wd_core.errors import UserError
from cascade3wd_core.settings import Schema
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Row, Table

TITLE = "Top-1 test error (%): the mean over seeds, and a 95% interval over seeds and photos"


class Entry(NamedTuple):
    folder: Path
    seed: int
    settings: Row  # Those that have an effect, apart from the seed.
    results: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, schema_of: Callable[[ConfigDict], Schema]) -> Entry:
        if (folder / outputs.EVALUATION).exists():
            stored = files.read_json(folder / outputs.EVALUATION)
            config, data = settings.from_json(stored["config"]), stored["data"]
        else:
            config, data = Run(folder).config, Run(folder).inputs_of("data")
        if not (folder / "results.json").exists():
            raise UserError(f"{folder} has no results yet. Finish its training, or leave it out.")
        config = schema_of(config).complete(config)
        unread = {"seed", *schema_of(config).inert(config)}
        values = {name: v for name, v in settings.flatten(config).items() if name not in unread}
        results = files.read_json(folder / "results.json")
        return cls(folder, config.seed, values | {"data": (data or "")[:8]}, results)


def sweeps(entries: list[Entry]) -> list[tuple[dict[str, str], list[dict[str, Any]]]]:
    """For each set of entries that differ only in seed: what sets it apart, and their results."""
    names = dict.fromkeys(name for entry in entries for name in entry.settings)
    differing = [n for n in names if len({e.settings[n] for e in entries if n in e.settings}) > 1]
    found: dict[tuple, dict[int, Entry]] = collections.defaultdict(dict)
    for entry in entries:  # A copy of a run is no new sample, so each seed counts once.
        seeds = found[tuple(str(entry.settings.get(name, "")) for name in differing)]
        twin = seeds.setdefault(entry.seed, entry)
        if twin.results["test"]["top1_error"] != entry.results["test"]["top1_error"]:
            raise UserError(
                f"{twin.folder} and {entry.folder} have the same settings, seed and data, but "
                "other results, as after an edit of the code. Leave one out."
            )
    return [
        (dict(zip(differing, key, strict=True)), [entry.results for entry in seeds.values()])
        for key, seeds in found.items()
    ]


@hosts.by_leader
def compare(
    folders: list[Path],
    schema_of: Callable[[ConfigDict], Schema],
    output: Path | None,
    overwrite: bool = False,
) -> None:
    if not folders:
        raise UserError("--mode=compare needs run folders, as in: --mode=compare runs/*")
    if output and output.suffix.lower() not in ("", ".csv", ".tex"):
        raise UserError(f"--output={output} must end in .csv. Its other files go beside it.")
    found = sweeps([Entry.read(folder, schema_of) for folder in folders])
    table = Table(TITLE, [apart | _means(results) for apart, results in found])
    frontiers = {
        " ".join(filter(None, apart.values())): [*map(_own_frontier, results)]
        if len(found) > 1
        else [each["tables"]["frontier"] for each in results]
        for apart, results in found
        if all("frontier" in each.get("tables", {}) for each in results)
    }
    if output:
        figures = [output.with_suffix(ending) for ending in (".svg", ".pdf") if frontiers]
        outputs.require_free([*Table.files_at(output), *figures], overwrite)
        table.write(output)
        if frontiers:
            from cascade3wd_core.report.frontiers import frontier_chart  # Matplotlib is slow.

            chart = frontier_chart(frontiers)
            for path, content in zip(figures, (chart.svg, chart.pdf), strict=True):
                files.write_bytes(path, content)
    table.show(limit=len(folders))


def _own_frontier(results: dict[str, Any]) -> list[Row]:
    return [row for row in results["tables"]["frontier"] if row["policy"] == results["policy"]]


def _means(results: list[dict[str, Any]]) -> Row:
    def mean(values: list[Any]) -> float | None:
        return None if None in values else round(float(np.mean(values)), 4)

    rows = [each.get("variants", {}).get(each.get("policy"), {}) for each in results]
    reviews = [each.get("review") or {"answered": 100} for each in results]
    cost = mean([row.get("multiply_adds") for row in rows])
    return {
        "seeds": len(results),
        **_mean_error([each["test"] for each in results]),
        "deferred": mean([row.get("deferred") for row in rows]),
        "multiply_adds": cost and round(cost),
        "answered": mean([review["answered"] for review in reviews]),
        "answered_error": mean([review.get("error") for review in reviews]),
    }


def _mean_error(tests: list[Row]) -> Row:
    """The seeds share a test set, so its own uncertainty stays however well they agree."""
    errors, lows, highs = (
        np.array([test[f"top1_error{end}"] for test in tests]) for end in ("", "_low", "_high")
    )
    mean, _, high = metrics.mean_interval(errors)
    over_seeds = 0 if high is None else high - mean
    below, above = (np.hypot(over_seeds, ends.mean() - mean) for ends in (lows, highs))
    ends = np.clip([mean - below, mean + above], 0, 100).round(4).tolist()
    spread = metrics.spread(errors) if len(tests) > 1 else None
    return metrics.Interval(mean, *ends).named("top1_error") | {"seed_spread": spread}
