"""Writes report.html, and its figures as files."""

from pathlib import Path

import jinja2

from cascade3wd_core import settings
from cascade3wd_core.report.charts import Chart
from cascade3wd_core.report.parts import Gallery, Section, data_uri
from cascade3wd_core.results import Results
from cascade3wd_core.store import buckets, files
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Table

MAX_ROWS = 1000


def write(run: Run, results: Results, sections: list[Section], folder: Path) -> None:
    for section in sections:
        for part in section.parts:
            if isinstance(part, Chart):
                files.write_bytes(folder / f"figures/{part.name}.svg", part.svg)
                files.write_bytes(folder / f"figures/{part.name}.pdf", part.pdf)

    values = settings.flatten(results.config) | run.record["versions"]
    setup = Table.of_columns("", {"setting": [*values], "value": [*map(str, values.values())]})
    sections = [section for section in sections if section.text or section.parts]
    sections = [*sections, Section("Settings and versions", "", [setup])]
    html = render(buckets.resolved(run.path).name, results.headline, results.remarks, sections)
    files.write_text(folder / "report.html", html)


def render(name: str, headline: str, remarks: list[str], sections: list[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    environment.tests["chart"] = lambda part: isinstance(part, Chart)
    environment.tests["gallery"] = lambda part: isinstance(part, Gallery)
    return environment.get_template("page.html").render(
        name=name,
        headline=headline,
        remarks=remarks,
        sections=sections,
        data_uri=data_uri,
        max_rows=MAX_ROWS,
    )
