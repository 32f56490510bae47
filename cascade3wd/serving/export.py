"""Writes the ONNX file, once it has given the answers of `predict`."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
import onnx
from PIL import Image

from cascade3wd.policies import Verdict
from cascade3wd.serving import assembly, graphs, int8
from cascade3wd.stages.cascade import Cascade
from cascade3wd_core import metrics, progress
from cascade3wd_core.classifier import Prediction
from cascade3wd_core.data import decode, record
from cascade3wd_core.data.decode import Photo
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.sources import SAMPLE
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run

MAX_BYTES = 2_000_000_000  # Of one file in protobuf's format.
SAMPLES = 32
TOLERANCE = 0.02  # Of a probability.
STRAYS = 2  # Samples that rounding may take to the other side of a threshold.
INT8_PHOTOS = 1000
INT8_TOLERANCE = 0.003  # The share of the validation photos that it may lose, and at least one.


def export_onnx(run: Run, output: Path, listing: Listing | None, in_int8: bool) -> None:
    """`listing` is the run's own data, which int8 needs. It also makes for a better check."""
    cascade = Cascade(run)
    _require_exportable(cascade)
    if listing:
        samples, _ = _photos(run, listing, "train" if in_int8 else "validation", SAMPLES)
    else:
        samples = _bundled_photos()
    exact, networks = _in_float32(cascade), assembly.networks(cascade)
    for folder, network in networks.items():
        _check_network(exact, folder, network, samples[:4])
    content = assembly.assembled(cascade, networks).SerializeToString()
    _check_whole(exact, content, samples)

    if in_int8 and listing:
        changed = [
            int8.quantise(network, decode.batch(samples, cascade.models[folder].spec.size))
            for folder, network in networks.items()
        ]
        if not any(changed):
            raise UserError("--int8 is for transformers, and this model has none. Leave it out.")
        content = assembly.assembled(cascade, networks).SerializeToString()
        _check_error(cascade, content, *_photos(run, listing, "validation", INT8_PHOTOS))
    files.write_bytes(output, content)


def _require_exportable(cascade: Cascade) -> None:
    models = [cascade.models[m.folder] for stage in cascade.running for m in stage.members]
    arrays = jax.tree.leaves([(model.weights, model.kernel_head) for model in models])
    if (size := sum(np.asarray(array).nbytes for array in arrays)) > MAX_BYTES:
        raise UserError(
            f"An ONNX file holds {MAX_BYTES / 1e9:g} GB, and these networks have {size / 1e9:.1f}. "
            "Export to a folder, or use smaller ones."
        )
    # Images torn between a class and the next in its group, which any gate would pass on.
    groups, classes = cascade.decisions.groups, len(cascade.classes)
    torn, order = np.full((classes, classes), 1e-6, np.float32), np.argsort(groups, kind="stable")
    for shift in (1, -1):
        torn[order, np.roll(order, shift)] += 1
    torn[order, order] += 1.1
    ones = np.ones(classes, np.float32)
    verdicts = (Verdict(torn / torn.sum(axis=1, keepdims=True), None, ones, ones),)
    if not np.isin(cascade.decisions.route(verdicts * len(cascade.stages)).chances, (0, 1)).all():
        raise UserError(
            f"The policy '{cascade.config.gate.policy}' draws by chance, which ONNX cannot repeat. "
            "Train again with --reuse and a sure one, such as --config.gate.policy=3wd."
        )


def _in_float32(cascade: Cascade) -> Cascade:
    exact, models = copy.copy(cascade), cascade.models.items()
    exact.models = {name: dataclasses.replace(model, precision="float32") for name, model in models}
    return exact


def _photos(run: Run, listing: Listing, split: str, most: int) -> tuple[list[Photo], list[str]]:
    """Evenly spaced ones of a split of the run, and their labels."""
    row_of, known = {n: row for row, n in enumerate(listing.names)}, record.columns(run, split)
    names, labels = (known[c][:: (len(known[c]) - 1) // most + 1 or 1] for c in ("path", "label"))
    if (lost := [name for name in names if name not in row_of]) or not names:
        raise UserError(
            f"--data lacks the run's {split} photos {some(lost)}. Give the --data that it was "
            "trained with."
        )
    return [listing.photo(row_of[name]) for name in names], labels


def _bundled_photos() -> list[Photo]:
    """Tinted and in several shapes, so that a mix-up of channels or axes would show."""
    grey, generator = files.read_arrays(SAMPLE)["images"], np.random.default_rng(0)
    tinted = 255 - grey[:SAMPLES, ..., None] * generator.uniform(0.6, 1, (SAMPLES, 1, 1, 3))
    sizes = generator.integers(28, 300, (SAMPLES, 2)).tolist()
    return [Image.fromarray(np.uint8(p)).resize(s) for p, s in zip(tinted, sizes, strict=True)]


def _answers(cascade: Cascade, content: bytes, photos: Iterable[Photo]) -> list[Prediction]:
    session, side = graphs.session(content), decode.draft_side(cascade.sizes)
    pixels = (np.asarray(decode.shown(photo, side).image)[None] for photo in photos)
    outputs = (session.run(None, {"pixels": one}) for one in pixels)
    return [Prediction(None, *(column[0] for column in columns)) for columns in outputs]


def _differs(what: str) -> UserError:
    return UserError(
        f"Converted to ONNX, {what} gives other answers than `predict`, so nothing was written. "
        "The converter has mistaken an operation. Export to a folder instead."
    )


def _check_network(
    exact: Cascade, folder: str, network: onnx.GraphProto, photos: Sequence[Photo]
) -> None:
    """Each on its own, since the samples may not reach all."""
    model = exact.models[folder]
    pixels = decode.batch(photos, model.spec.size)
    ours = graphs.session(graphs.as_model(network).SerializeToString()).run(None, {"0": pixels})[0]
    theirs = model.from_pixels(pixels, np.arange(len(pixels))).probabilities
    if not np.allclose(ours, theirs, atol=TOLERANCE):
        raise _differs(f"the network {folder}")


def _check_whole(exact: Cascade, content: bytes, photos: Sequence[Photo]) -> None:
    def agree(ours: Prediction, theirs: Prediction) -> bool:
        close = [name for name, p in theirs.top if abs(p - (ours.confidence or 0)) < TOLERANCE]
        return ours.label in close and ours.decision == theirs.decision

    with progress.muted():  # The samples may well be unlike the run's photos.
        expected = exact.predict(photos)
    agreeing = sum(map(agree, _answers(exact, content, photos), expected, strict=True))
    if agreeing < max(len(photos) - STRAYS, 1):
        raise _differs("the cascade")


def _check_error(cascade: Cascade, content: bytes, photos: list[Photo], labels: list[str]) -> None:
    before, after = (
        np.array([answer.label for answer in answers]) != labels
        for answers in (cascade.predict(photos), _answers(cascade, content, photos))
    )
    change = (
        f"On {len(photos):,} validation photos, int8 takes the error from "
        f"{metrics.percent(before):.2f}% to {metrics.percent(after):.2f}%."
    )
    if after.sum() - before.sum() > max(INT8_TOLERANCE * len(photos), 1):
        raise UserError(f"{change} Nothing was written. Export without --int8.")
    log.info(change)
