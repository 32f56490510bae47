"""What every kind of source boils down to: names, labels, splits and a way to get each photo."""

import collections
import dataclasses
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from cascade3wd_core.data.decode import Photo

SPLITS = ("train", "validation", "test")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Templates(NamedTuple):
    """How to make a photo's path, label and product from a source's columns, as in `{id}.jpg`."""

    path: str = ""
    label: str = ""
    product: str = ""


@dataclasses.dataclass(frozen=True)
class Listing:
    names: list[str]  # Relative to the source, so that moving it changes nothing.
    labels: list[str]  # Empty where the source gives none.
    splits: list[str]  # One of SPLITS, or empty where the source gives none.
    photo: Callable[[int], Photo]
    products: list[str] | None = None  # Photos with one name, unless empty, show one product.
    origins: list[str] | None = None  # "predicted" for a label from a file of our predictions.
    classes: tuple[str, ...] = ()  # Those that were listed by name, and need no photos.

    @property
    def is_too_small_to_split(self) -> bool:
        """Whether listed classes have so few photos that all are needed to learn from."""
        counts = collections.Counter(filter(None, self.labels)).values()
        own_split = {"validation", "test"} & {*self.splits}
        return bool(self.classes) and not own_split and max(counts, default=0) < 3

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: list[int]) -> Listing:
        def part(column: list[str]) -> list[str]:
            return [column[row] for row in rows]

        return Listing(
            part(self.names),
            part(self.labels),
            part(self.splits),
            lambda index: self.photo(rows[index]),
            self.products and part(self.products),
            self.origins and part(self.origins),
            self.classes,
        )


def split_called(name: str) -> str:
    """The split that a folder or a cell names, or the empty string."""
    return _SPLIT_NAMES.get(name.lower(), "")


def class_name(text: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", text)
