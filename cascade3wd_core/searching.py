"""The job behind `--mode=search`."""

from pathlib import Path

from cascade3wd_core import outputs
from cascade3wd_core.data import decode
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.errors import UserError
from cascade3wd_core.jobs import Method
from cascade3wd_core.progress import log
from cascade3wd_core.search import Hit, Index
from cascade3wd_core.source import Source
from cascade3wd_core.store import buckets, files
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import write_csv

MAX_THUMBNAILS = 5000


def search(
    method: Method,
    run: Run,
    catalogue: Source,
    query: str | None,
    text: str | None,
    output: Path,
    top_k: int,
    overwrite: bool = False,
) -> None:
    """By the photos that `query` names, or else by `text`."""
    if output.suffix.lower() not in (".csv", ".html"):
        raise UserError(f"--output={output} must end in .csv or .html.")
    outputs.require_apart(output, [*catalogue.paths, buckets.path(query or "")])
    outputs.require_free([output], overwrite)
    listing, asked = catalogue.listing(labelled=False), _queries(query) if query else None
    as_page, names = output.suffix.lower() == ".html", asked.names if asked else [str(text)]
    if as_page and len(names) * (top_k + 1) > MAX_THUMBNAILS:
        raise UserError(
            f"A page holds {MAX_THUMBNAILS:,} photos. Ask for fewer, or let --output end in .csv."
        )
    model = method.restore(run)
    # The queries come first, so that a bad one does not cost a pass over the catalogue.
    if asked:
        described = model.describe(map(asked.photo, range(len(asked))))
        hits = Index.of(model, listing, run.cache).search_described(described, top_k)
    else:
        model.embed_text(names)
        hits = Index.of(model, listing, run.cache).search_text(names, top_k)

    if as_page:
        _write_page(output, listing, asked, names, hits)
    else:
        rows = (
            {"query": name, "rank": rank, "path": path, "score": round(score, 6)}
            for name, found in zip(names, hits, strict=True)
            for rank, (path, score) in enumerate(found, start=1)
        )
        write_csv(output, ["query", "rank", "path", "score"], rows)
    log.info("Wrote %s.", output)


def _queries(query: str) -> Listing:
    try:
        return Source(query).listing(labelled=False)
    except UserError as error:
        raise UserError(str(error).replace("--data", "--query")) from None


def _write_page(
    path: Path, catalogue: Listing, asked: Listing | None, names: list[str], hits: list[list[Hit]]
) -> None:
    from cascade3wd_core.report import page, parts  # Matplotlib is slow to import.

    def picture(photo: Photo, caption: str, name: str) -> parts.Thumbnail:
        return parts.picture(decode.shown(photo, parts.THUMBNAIL_SIDE).image, caption, name)

    row_of, galleries = {name: row for row, name in enumerate(catalogue.names)}, []
    for number, (name, found) in enumerate(zip(names, hits, strict=True)):
        photos = [picture(asked.photo(number), "The query", name)] if asked else []
        photos += [picture(catalogue.photo(row_of[at]), f"{s:.2f} {at}", at) for at, s in found]
        galleries.append(parts.Gallery(name, photos))
    section = parts.Section("Hits", "The nearest come first, with their scores.", [*galleries])
    files.write_text(path, page.render("Search", f"In {len(catalogue):,} photos", [], [section]))
