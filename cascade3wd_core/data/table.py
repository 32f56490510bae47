"""Reads a text table, a workbook or JSON Lines into a header and rows of text."""

import csv
import io
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cascade3wd_core.data.listing import split_called
from cascade3wd_core.data.paths import IMAGE_SUFFIXES, has_image_suffix, is_file, locator
from cascade3wd_core.data.templates import plain
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log, muted

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl")
_TITLE_ROWS = 20
_GUESSED, _WITH_PHOTOS, _NAMED = range(3)  # How sure the start of a table is.
_DELIMITERS = ",;\t|"
_END = "\0end"  # An extra last line, which only an open quote takes into a cell.
_ENDINGS = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_AND_REST = re.compile(rf'"?(.+?(?:{_ENDINGS}))"?(?:\s+"?(.*?)"?)?', re.IGNORECASE)

Row = tuple[int, list[str]]  # The line where it starts, and its cells.
Score = Callable[[list[str]], int]  # How well some cells would do as the header; 0 if not at all.


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]  # None is blank, or shorter than the header.
    delimiter: str = ""  # Empty where cells cannot run into each other.
    header_line: int = 1


def read_table(path: Path, score: Score) -> Table:
    reader = {".xlsx": _read_workbook, ".jsonl": _read_json_lines}.get(path.suffix.lower())
    table = (reader or _read_delimited)(path, score)
    kept = [
        (line, cells + [""] * (len(table.header) - len(cells)))
        for line, cells in table.rows
        if any(cells) and cells != table.header
    ]
    return table._replace(rows=kept)


def find_table(path: Path, headings: set[str]) -> Table | None:
    """A table with some of these headings, all made plain. It leaves complaints to `read_table`."""
    if path.suffix.lower() not in SUFFIXES or not is_file(path):
        return None
    try:
        with muted():
            found = read_table(path, lambda cells: len(headings & {*map(plain, cells)}))
    except UserError:
        return None
    return found._replace(header=[*map(plain, found.header)])


def open_quote(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line} opens a quote that takes in the rows after it. Remove that quote, "
        "or close it on one line."
    )


def read_lines(path: Path) -> list[str]:
    from bs4 import UnicodeDammit  # Slow to import, and folders do not need it.

    data = path.read_bytes()
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if data and not (text.original_encoding or "").startswith("utf"):
        log.warning("Reading %s as Windows-1252. If names look wrong, save it as UTF-8.", path)
    lines = io.StringIO(text.unicode_markup, newline=None)
    return ["\n" if line.startswith("```") else line for line in lines]  # Pasted from Markdown.


def _read_delimited(path: Path, score: Score) -> Table:
    lines, delimiters = read_lines(path), _DELIMITERS
    if lines and (told := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE)):
        lines[0], delimiters = "\n", told[1]
    top = range(min(len(lines), _TITLE_ROWS))
    # Each line is tried afresh, so that a quote in a title cannot hide the header.
    tops = {d: [_first_record(lines[at : at + 5], d) for at in top] for d in delimiters}
    locate = locator(path.parent)
    starts = {d: found for d, rows in tops.items() if (found := _find_start(rows, score, locate))}
    # A title has spaces too, so they part cells only where no other header is found.
    words = [_split_at_spaces(lines[at]) for at in top]
    spaced = _find_start(words, score, locate)
    if spaced and not any(start.merit[0] == _NAMED for start in starts.values()):
        first = next(filter(None, words[spaced.at + spaced.has_header :]), [])
        is_delimited = not set(delimiters).isdisjoint("".join(first))
        if len(first) > 1 and (has_image_suffix(first[0]) or not is_delimited):
            starts[" "] = spaced
    if not starts:
        raise UserError(f"{path} has no header and names no photo. Start it with: path,label")
    delimiter = max(starts, key=lambda d: starts[d].merit)
    _, at, has_header = starts[delimiter]
    if delimiter == " ":
        rows = [(n, _split_at_spaces(line)) for n, line in enumerate(lines[at:], at + 1)]
        return _table(rows[:has_header] + _split_further(rows[has_header:]), has_header)
    rows = list(_records(path, lines, at, delimiter))
    return _table(rows, has_header)._replace(delimiter=delimiter)


def _first_record(lines: list[str], delimiter: str) -> list[str]:
    reader = csv.reader(
        [line[:10_000] for line in lines], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader, [])]


def _records(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[Row]:
    reader = csv.reader([*lines[start:], _END], delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            last = start + reader.line_num
            if last > len(lines):
                line += sum(cell.count("\n") for cell in cells[:-1])
                break
            yield line, [cell.strip() for cell in cells]
            line = last + 1
    except csv.Error:  # The cell has outgrown the reader's limit.
        pass
    raise open_quote(path, line)


def _split_at_spaces(line: str) -> list[str]:
    """A path ends with its ending, so that it and the label may both hold spaces."""
    match = _PATH_AND_REST.fullmatch(line.strip())
    return [cell for cell in match.groups() if cell] if match else line.split()


def _split_further(rows: list[Row]) -> list[Row]:
    """Parts a label from a split or from more numbers, where every row has those."""
    rests = [cells[1].split() for _, cells in rows if len(cells) == 2]
    if all(word.isdigit() for words in rests for word in words):
        most = -1
    elif all(len(words) > 1 and split_called(words[-1]) for words in rests):
        most = 1
    else:
        return rows
    return [(line, cells[:1] + " ".join(cells[1:]).rsplit(None, most)) for line, cells in rows]


class _Start(NamedTuple):
    merit: tuple[int, ...]  # For choosing among delimiters, or sheets.
    at: int
    has_header: bool


def _find_start(top: list[list[str]], score: Score, locate: Callable[[str], Path]) -> _Start | None:
    """The row that names most columns, else the first photo's, else the first of the widest."""
    widths = [sum(map(bool, cells)) for cells in top]
    photos = [
        [cell for cell in cells if has_image_suffix(cell) or is_file(locate(cell))] for cells in top
    ]
    scores = [0 if any(map(has_image_suffix, cells)) else score(cells) for cells in top]
    if any(scores):
        return _Start((_NAMED, max(scores)), scores.index(max(scores)), True)
    if rows := [at for at, found in enumerate(photos) if found]:
        on_disk = sum(is_file(locate(photos[at][0])) for at in rows)
        merit = (_WITH_PHOTOS, on_disk, len(rows), min(widths[at] for at in rows), -max(widths))
        above = [at for at in range(rows[0]) if widths[at]]
        if above and widths[above[-1]] >= widths[rows[0]]:
            return _Start(merit, above[-1], True)
        return _Start(merit, rows[0], False)
    if max(widths, default=0):
        usual = max(set(widths) - {0}, key=lambda width: (widths.count(width), width))
        at = next(at for at, width in enumerate(widths) if width >= usual)
        return _Start((_GUESSED, usual > 1, widths.count(usual)), at, True)
    return None


def _table(rows: list[Row], has_header: bool) -> Table:
    if has_header:
        return Table(rows[0][1], rows[1:], header_line=rows[0][0])
    # Without a header, the columns are named for what they hold.
    filled = [cells for _, cells in rows if any(cells)]
    columns = list(itertools.zip_longest(*filled, fillvalue=""))[: len(filled[0])]
    header = [f"column{at}" if any(column) else "" for at, column in enumerate(columns, 1)]
    header[next((at for at, cell in enumerate(filled[0]) if has_image_suffix(cell)), 0)] = "path"
    for role, fits in (("split", split_called), ("label", lambda cell: not has_image_suffix(cell))):
        free = [at for at, name in enumerate(header) if name.startswith("column")]
        if len(found := [at for at in free if all(map(fits, columns[at]))]) == 1:
            header[found[0]] = role
    return Table(header, rows)


def _read_workbook(path: Path, score: Score) -> Table:
    import openpyxl  # Slow to import, and few runs need it.

    sheets: dict[str, list[Row]] = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles.
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs store too small a size.
                    sheets[sheet.title] = list(enumerate(map(_shown, sheet.iter_rows()), 1))
    except zipfile.BadZipFile, KeyError, ValueError, SyntaxError:
        raise UserError(f"{path} is not a readable workbook. Save it again, or as CSV.") from None
    locate = locator(path.parent)
    starts = {
        title: found
        for title, rows in sheets.items()
        if (found := _find_start([cells for _, cells in rows[:_TITLE_ROWS]], score, locate))
    }
    if not starts:
        return Table([], [])
    title = max(starts, key=lambda title: starts[title].merit)
    merit, at, has_header = starts[title]
    if len(rivals := [other for other in starts if starts[other].merit[:2] == merit[:2]]) > 1:
        raise UserError(
            f"In {path}, each of the sheets {some(rivals)} could list the photos. Hide all but "
            "one, or put their rows on one sheet."
        )
    return _table(sheets[title][at:], has_header)


def _shown(cells: Iterable[Any]) -> list[str]:
    """A sheet's row as Excel shows it: 12 has no decimals, and the format 000 makes it 012."""
    texts = []
    for cell in cells:
        text = "" if cell.value is None else str(cell.value).strip()
        if type(cell.value) in (int, float) and cell.value % 1 == 0:
            digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 1
            text = f"{int(cell.value):0{digits}}"
        texts.append(text)
    return texts


def _read_json_lines(path: Path, _: Score) -> Table:
    records = {}
    for line, text in enumerate(read_lines(path), 1):
        try:
            if text.strip():
                records[line] = {key.strip(): value for key, value in json.loads(text).items()}
        except ValueError, AttributeError:
            raise UserError(
                f"{path}, line {line} is not a JSON object. Give each photo one line, such as "
                '{"file_name": "1.jpg", "label": "mug"}'
            ) from None
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [(line, [_text(record.get(key)) for key in header]) for line, record in records.items()]
    return Table(header, rows)


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float) and not value % 1 > 0:  # Tables of numbers write 12.0 and NaN.
        return f"{value:.0f}" if value.is_integer() else ""
    return "" if value is None else str(value).strip()
