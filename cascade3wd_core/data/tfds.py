"""A TensorFlow Datasets data set as a source, read without TensorFlow."""

import itertools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from cascade3wd_core.data import prefetch
from cascade3wd_core.data.listing import Listing, Templates, class_name, split_called
from cascade3wd_core.data.templates import bind, fields, flag
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.progress import log

Key = tuple[str, ...]  # The way to a feature, through any that hold it.


def list_tfds(name: str, templates: Templates, *, labelled: bool = True) -> Listing:
    """Lists a data set prepared as ArrayRecord. The templates name its features, braced or not."""
    import tensorflow_datasets as tfds  # Slow to import, and few runs need it.

    builder = _builder(name)
    features = dict(_flat(builder.info.features))
    supervised = [key for key in builder.info.supervised_keys or () if isinstance(key, str)]
    given = Templates(*(t if fields(t) or not t else f"{{{t}}}" for t in templates))

    def chosen(role: str, kind: type, usual: list[str]) -> str:
        offered = ["/".join(key) for key, feature in features.items() if isinstance(feature, kind)]
        likely = [key for key in usual if key in offered][:1] or offered
        if len(likely) != 1:
            choices = offered or ["/".join(key) for key in features if not features[key].shape]
            raise UserError(
                f"'{name}' does not say which feature is the {role}. Name one of {some(choices)}, "
                f"as in {flag(role, [*choices, 'NAME'][0])}."
            )
        return f"{{{likely[0]}}}"

    images = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    if not images:
        raise UserError(f"'{name}' has no feature of the type Image.")
    path = given.path or chosen("path", tfds.features.Image, [*supervised[:1], "image"])
    image = images[bind("path", path, ["/".join(key) for key in images], name)[1][0]]
    scalars = [key for key, feature in features.items() if feature.shape == ()]
    header = ["/".join(key) for key in scalars]
    wanted = {"product": given.product} if given.product else {}
    if labelled:
        usual = [*supervised[1:], "label"]
        wanted["label"] = given.label or chosen("label", tfds.features.ClassLabel, usual)
    fills = {role: bind(role, template, header, name)[0] for role, template in wanted.items()}

    # Taking the bytes leaves decoding to our reader, which honours EXIF where TFDS's does not.
    sources = builder.as_data_source(decoders=_nested(images, tfds.decode.SkipDecoding()))
    parts = sorted(part for part in sources if split_called(part)) or sorted(sources)
    places = [(part, index) for part in parts for index in range(len(sources[part]))]
    lock = threading.Lock()  # A data source is not safe to share between threads.

    def example(place: tuple[str, int]) -> Any:
        with lock:
            return sources[place[0]][place[1]]

    def described(place: tuple[str, int]) -> dict[str, str]:
        found = example(place)
        cells = [_text(features[key], _at(found, key)) for key in scalars]
        return {role: class_name(fill(cells)) for role, fill in fills.items()}

    rows = [*itertools.chain(*prefetch.over_hosts(described, places if fills else (), 1 << 16))]
    listing = Listing(
        names=[f"{part}/{index}" for part, index in places],
        labels=[row["label"] for row in rows] if labelled else [""] * len(places),
        splits=[split_called(part) for part, _ in places],
        photo=lambda row: bytes(_at(example(places[row]), image)),
        products=[row["product"] for row in rows] if given.product else None,
    )
    return _without_secret_test(name, listing) if labelled else listing


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    prepare = f"tfds build {name} --file_format=array_record"
    try:
        builder = tfds.core.read_only_builder.builder_from_files(name)
    except tfds.core.DatasetNotFoundError, ValueError:
        raise UserError(
            f"The TFDS data set '{name}' is not prepared in {tfds.core.constants.DATA_DIR}. Set "
            f"TFDS_DATA_DIR, or prepare it where TensorFlow is installed:\n  {prepare}"
        ) from None
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(
            f"'{name}' is stored as {builder.info.file_format}, which allows no random access. "
            f"Prepare it again, in another TFDS_DATA_DIR:\n  {prepare}"
        )
    return builder


def _without_secret_test(name: str, listing: Listing) -> Listing:
    """Where a benchmark keeps its test labels secret, results are reported on its validation."""
    scorable = {split for split, label in zip(listing.splits, listing.labels, strict=True) if label}
    if "test" not in listing.splits or "test" in scorable:
        return listing
    listing = listing.take([row for row, split in enumerate(listing.splits) if split != "test"])
    if "validation" in scorable:
        log.info("The test split of '%s' has no labels, so validation takes its place.", name)
        listing.splits[:] = ["test" if s == "validation" else s for s in listing.splits]
    return listing


def _flat(feature: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Every feature that an example has one of."""
    import tensorflow_datasets as tfds

    if isinstance(feature, tfds.features.FeaturesDict):
        for name, inner in sorted(feature.items()):
            yield from _flat(inner, (*key, name))
    elif not isinstance(feature, tfds.features.Sequence):
        yield key, feature


def _nested(keys: list[Key], value: Any) -> Any:
    if keys == [()]:
        return value
    return {top: _nested([key[1:] for key in keys if key[0] == top], value) for top, *_ in keys}


def _at(example: Mapping[str, Any], key: Key) -> Any:
    return _at(example[key[0]], key[1:]) if key else example


def _text(feature: Any, value: Any) -> str:
    if hasattr(feature, "int2str"):
        return feature.int2str(int(value)) if value >= 0 else ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
