"""One table, shown in a terminal and written as CSV and LaTeX."""

import csv
import dataclasses
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tabulate import tabulate

from cascade3wd_core.store import files

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    shown: bool = True  # In the terminal, among a job's results.

    @classmethod
    def of_columns(cls, title: str, columns: dict[str, list[Any]]) -> Table:
        rows = zip(*columns.values(), strict=True)
        return cls(title, [dict(zip(columns, row, strict=True)) for row in rows])

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    @property
    def headings(self) -> list[str]:
        return [column.replace("_", " ") for column in self.columns]

    @property
    def numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[column], str) for row in self.rows) for column in self.columns
        ]

    def cells(self, limit: int | None = None) -> list[list[str]]:
        return [[_readable(value) for value in row.values()] for row in self.rows[:limit]]

    def _render(self, cells: list[list[str]], style: str) -> str:
        if not cells:
            return ""
        return tabulate(
            cells,
            self.headings if style != "simple" else [h.replace(" ", "\n") for h in self.headings],
            style,
            disable_numparse=True,  # A class called 007 is not the number 7.
            colalign=["right" if numeric else "left" for numeric in self.numeric],
        )

    def show(self, limit: int = 40) -> None:
        wrapped = [[textwrap.fill(cell, 60) for cell in row] for row in self.cells(limit)]
        print(f"\n{self.title}\n{self._render(wrapped, 'simple')}")
        if len(self.rows) > limit:
            print(f"... and {len(self.rows) - limit:,} more rows")

    @staticmethod
    def files_at(stem: Path) -> tuple[Path, Path]:
        return stem.with_suffix(".csv"), stem.with_suffix(".tex")

    def write(self, stem: Path) -> None:
        spreadsheet, latex = self.files_at(stem)
        write_csv(spreadsheet, self.columns, self.rows)
        files.write_text(latex, self._render(self.cells(), "latex_booktabs") + "\n")


def _readable(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)


def _spreadsheet_text(value: Any) -> Any:
    """A cell that no spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")):
        return f"'{value}"
    return value


def write_csv(path: Path, columns: list[str], rows: Iterable[Row]) -> None:
    with files.atomic(path) as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: _spreadsheet_text(value) for name, value in row.items()})
