"""The flags that say which photos a job reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cascade3wd_core import hosts
from cascade3wd_core.data import merging, record, sources
from cascade3wd_core.data.listing import Listing, Templates
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import buckets, files
from cascade3wd_core.store.run import Run


class Source(NamedTuple):
    data: str | Path | None
    templates: Templates = Templates()
    more: Sequence[str] = ()  # Further sources, whose labels win.
    names: str | Path | None = None  # A file of classes.

    @property
    def paths(self) -> list[Path]:
        return [buckets.path(text) for text in (self.data, *self.more) if text]

    def listing(self, classes: Sequence[str] = (), *, labelled: bool = True) -> Listing:
        listed: list[tuple[Path, Listing]] = []
        for text in (self.data, *self.more) if self.data or not self.names else ():
            path = buckets.path(text or "")
            fits = any(self.templates) and sources.has_fields(path, self.templates)
            found = merging.list_corrections(path, listed) if labelled and not fits else None
            if not found:  # The first source must fit, or else its reader says why it does not.
                templates = self.templates if fits or not listed else Templates()
                found = sources.list_source(text, templates, labelled=labelled, classes=classes)
            listed.append((path, found))
        listing = merging.merged(listed)
        _require_same_on_all_hosts(listing)
        if not self.names:
            return listing
        names = merging.read_names(buckets.path(self.names))
        return merging.with_classes(listing, names, self.names)

    def for_scoring(self, run: Run) -> Listing:
        """Without products, photos of those that the run was fitted on would count as new."""
        listing, data = self.listing(run.classes), str(self.data)
        has_fields = not (data.startswith("tfds:") or data.lower().endswith(".npz"))
        if has_fields and listing.products is None and record.has_products(run):
            raise UserError(
                f"{run.path} was trained with products, so name those of --data too, with "
                "--product_from. If each photo shows a new product, give the field that names "
                "the photo: --product_from='{name}' for a folder, or '{path}' for such a column."
            )
        return listing


def _require_same_on_all_hosts(listing: Listing) -> None:
    """Each host reads some of the photos for all, so they must mean the same by a row."""
    if hosts.count() > 1:
        columns = listing.names, listing.labels, listing.splits, listing.products
        if len({*hosts.gather(files.fingerprint(*columns))}) > 1:
            raise UserError("--data lists other photos on some hosts. Give all the same files.")
