"""Which photos belong together, and which of them stands for the others."""

from typing import NamedTuple

import numpy as np

from cascade3wd_core.data import copies
from cascade3wd_core.store import files


class Photos(NamedTuple):
    """All that is needed to recognise photos again."""

    digests: np.ndarray
    sketches: np.ndarray | None  # None where only equal pixels make a copy.
    products: np.ndarray  # Empty where none is named.

    def take(self, rows: np.ndarray) -> Photos:
        sketches = None if self.sketches is None else self.sketches[rows]
        return Photos(self.digests[rows], sketches, self.products[rows])

    def beside(self, other: Photos) -> Photos:
        sketches = None
        if self.sketches is not None and other.sketches is not None:
            sketches = np.concatenate([self.sketches, other.sketches])
        digests = np.concatenate([self.digests, other.digests])
        return Photos(digests, sketches, np.concatenate([self.products, other.products]))


class Kinship(NamedTuple):
    copies: np.ndarray  # A number that a photo shares with its copies.
    units: np.ndarray  # A name that it shares with them and with their products' other photos.

    @classmethod
    def of(cls, photos: Photos) -> Kinship:
        digests, sketches, products = photos
        same = firsts(digests) if sketches is None else firsts(copies.group(sketches))
        rows, named = np.arange(len(digests)), products != ""
        of_product = np.where(named, firsts(products), rows)
        units = copies.connect(len(rows), np.tile(rows, 2), np.concatenate([same, of_product]))

        # A product keeps its name as it gains photos, which its lowest digest would not.
        names = digests.copy()
        names[named] = [files.fingerprint(product) for product in products[named].tolist()]
        return cls(same, names[firsts(units, np.lexsort([names, ~named]))])


def firsts(groups: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """For each row, the row of its group that comes first in `order`."""
    order = np.arange(len(groups)) if order is None else order
    distinct, first = np.unique(groups[order], return_index=True)
    return order[first][np.searchsorted(distinct, groups)]
