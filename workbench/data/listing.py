"""What every kind of source boils down to: names, labels, splits and a way to get each photo."""

import dataclasses
import unicodedata
from collections.abc import Callable

from workbench.data.decode import Photo

SPLITS = ("train", "validation", "test")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclasses.dataclass(frozen=True)
class Listing:
    names: list[str]  # Relative to the source, so that moving it changes nothing.
    labels: list[str]  # Empty where the source gives none.
    splits: list[str]  # One of SPLITS, or empty where the source gives none.
    photo: Callable[[int], Photo]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: list[int]) -> "Listing":
        columns = ([column[r] for r in rows] for column in (self.names, self.labels, self.splits))
        names, labels, splits = columns
        return Listing(names, labels, splits, lambda index: self.photo(rows[index]))


def split_called(name: str) -> str:
    """The split that a folder or a cell names, or the empty string."""
    return _SPLIT_NAMES.get(name.lower(), "")


def class_name(text: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", text)
