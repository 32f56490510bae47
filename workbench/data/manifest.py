"""A CSV manifest as a source: a path, a label and optionally a split on each row."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.data.listing import Listing, class_name, split_called
from workbench.errors import UserError, some

SUFFIXES = (".csv", ".tsv", ".txt")
_TITLE_ROWS = 20
# Headings in lower case without separators. A column with the role's own name wins.
_HEADINGS = {
    "path": {"file", "filename", "filepath", "image", "imagepath", "imagefile", "imagename", "img"},
    "label": {"labels", "class", "classname", "category", "target"},
    "split": {"set", "subset", "partition"},
}


def list_manifest(path: Path, *, labelled: bool) -> Listing:
    roles = ["path", "label", "split"] if labelled else ["path"]
    try:
        rows = list(_read_rows(path, path.read_text(encoding="utf-8-sig"), roles))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV ({error}). Check its quotes.") from None

    names = [row["path"].replace("\\", "/") for row in rows]
    labels = [class_name(row.get("label", "")) for row in rows]
    splits = [split_called(row.get("split", "")) for row in rows]
    _refuse_near_twins(path, labels)
    return Listing(names, labels, splits, lambda index: path.parent / names[index])


def _read_rows(path: Path, text: str, roles: list[str]) -> Iterator[dict[str, str]]:
    delimiter, header_row, header = _find_header(path, text)
    columns = {role: at for role in roles if (at := _column(path, header, role)) is not None}
    if "label" in roles and "label" not in columns:
        raise UserError(f"{path} has the columns {some(header, 12)}. Call one of them 'label'.")

    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for raw in itertools.islice(reader, header_row + 1, None):
        cells = [cell.strip() for cell in raw]
        if not any(cells) or cells == header:
            continue
        place = f"{path}, line {reader.line_num}"
        if any(cells[len(header) :]):
            raise UserError(
                f"{place} has more cells than the header. Quote cells with {delimiter!r}."
            )
        row = {role: cells[at] if at < len(cells) else "" for role, at in columns.items()}
        for role, value in row.items():
            if not value or "\n" in value:
                raise UserError(f"{place} needs a {role}, on one line. Mend or remove the row.")
        if "split" in row and not split_called(row["split"]):
            raise UserError(
                f"{place} has the split {row['split']!r}. Use train, validation or test."
            )
        yield row


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, and the index and cells of the row near the top that names most columns."""
    top = list(itertools.islice(io.StringIO(text), _TITLE_ROWS))
    candidates = []
    for delimiter in ",;\t|":
        for index, cells in enumerate(csv.reader(top, delimiter=delimiter, skipinitialspace=True)):
            found = {*map(_plain, cells)}
            roles = [role for role, others in _HEADINGS.items() if found & {role, *others}]
            if "path" in roles:
                candidates.append((len(roles), delimiter, index, [cell.strip() for cell in cells]))
    if not candidates:
        raise UserError(f"{path} has no header with a column 'path'. Start it with: path,label")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _column(path: Path, header: list[str], role: str) -> int | None:
    for accepted in ({role}, _HEADINGS[role]):
        found = [index for index, heading in enumerate(header) if _plain(heading) in accepted]
        if len(found) > 1:
            raise UserError(
                f"In {path}, each of the columns {some(header[at] for at in found)} could be the "
                f"{role}. Call the right one, and no other, '{role}'."
            )
        if found:
            return found[0]
    return None


def _refuse_near_twins(path: Path, labels: list[str]) -> None:
    """A slip in typing a label would otherwise split its class in two."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        twin = spellings.setdefault(" ".join(label.casefold().split()), label)
        if twin != label:
            raise UserError(
                f"{path} has the labels {twin!r} and {label!r}, which differ only in case or "
                "spacing. Spell them alike if they are one class, and further apart if not."
            )
