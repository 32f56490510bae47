"""Writing predictions as CSV or JSON Lines."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from cascade3wd_core import outputs
from cascade3wd_core.classifier import Prediction
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import buckets, files
from cascade3wd_core.tables import Row, write_csv

COLUMNS = ["path", "label", "confidence", "decision", "error"]


def check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"--output={path} must end in .csv or .jsonl.")
    outputs.require_free([path], overwrite)


def write(
    path: Path, predictions: Iterable[Prediction], photos: Iterable[Photo], top_k: int
) -> None:
    """Each row also leads from the file's own folder to its photo, so that it can be fed back."""
    folder = buckets.resolved(path).parent
    places = (_way(folder, photo) for photo in photos)
    located = zip(predictions, places, strict=True)
    if path.suffix.lower() == ".csv":
        ranks = range(2, top_k + 1)
        runners_up = [f"{column}_{rank}" for rank in ranks for column in ("label", "confidence")]
        rows = (_flat(prediction) | {"file": place} for prediction, place in located)
        write_csv(path, [*COLUMNS, *runners_up, "reason", "file"], rows)
        return
    with files.atomic(path) as file:
        for prediction, place in located:
            top = [{"label": label, "confidence": value} for label, value in prediction.top]
            print(files.to_json(prediction._asdict() | {"top": top, "file": place}), file=file)


def _way(folder: Path, photo: Photo) -> str | None:
    if not isinstance(photo, PurePath):
        return None
    if buckets.holds(photo):
        return str(photo)
    return str(Path(photo).absolute()) if buckets.holds(folder) else os.path.relpath(photo, folder)


def _flat(prediction: Prediction) -> Row:
    row = {column: getattr(prediction, column) for column in (*COLUMNS, "reason")}
    for rank, (label, confidence) in enumerate(prediction.top, start=1):
        suffix = f"_{rank}" if rank > 1 else ""
        row |= {f"label{suffix}": label, f"confidence{suffix}": round(confidence, 6)}
    return row
