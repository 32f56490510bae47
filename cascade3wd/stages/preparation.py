"""Checks all that can be checked before a long job, then decodes and splits its photos."""

import math

import jax
from ml_collections import ConfigDict

from cascade3wd import backbones, chain, selection  # noqa: F401  (`chain` registers the policies.)
from cascade3wd.backbones import Source, Spec
from cascade3wd.registry import POLICIES
from cascade3wd.settings import is_solved, network_of, networks
from cascade3wd.stages import forecast
from cascade3wd.stages.forecast import Work
from cascade3wd.training import sizing
from cascade3wd.training.step import Recipe
from cascade3wd_core.data.dataset import Dataset, Splitting, load_for_training
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.sources import typical_size
from cascade3wd_core.errors import UserError
from cascade3wd_core.store.cache import Cache


def source_of(config: ConfigDict, place: str) -> Source:
    """The backbone and the checkpoint that the settings at `place` name."""
    network = config[place]
    shape = {name: network[name] for name in ("width", "small_stem", "auxiliary_heads")}
    try:
        source = backbones.resolve(network.backbone, network.weights, **shape)
        source.check(network.trained_blocks)
    except UserError as error:
        raise UserError(f"In --config.{place}: {error}") from None
    return source


def prepare(config: ConfigDict, listing: Listing, cache: Cache) -> Dataset:
    """Mistakes in the config should cost neither a decoding nor a run folder."""
    POLICIES.find(config.gate.policy)
    for stage in config.stages:
        if not is_solved(config, stage):
            Recipe.of(config[stage].train)
            sizing.batch_size(config[stage].train, len(listing))
    photo = typical_size(listing)
    works = [_work(config, stage, listing, photo) for stage in networks(config)]
    # Where a trunk sees only some photos, and those once, their pixels are not worth keeping.
    kept = {w.spec.size for w in works if w.photos == len(listing) or not w.spec.frozen_blocks}
    cache.require(
        len(listing) * sum(3 * math.prod(size) for size in kept) + sum(map(_bytes, works))
    )
    forecast.announce(works, listing, config.precision)
    for work in works:
        if work.source.checkpoint:
            backbones.starting_weights(jax.random.key(0), work.spec, work.source)

    sizes, splitting = (
        [w.spec.size for w in works],
        Splitting(config.split_seed, config.near_copies),
    )
    return load_for_training(listing, sizes, cache, splitting, [*{*sizes} - kept])


def _work(config: ConfigDict, stage: str, listing: Listing, photo: tuple[int, int]) -> Work:
    """As far as it can be told before the photos are read and split."""
    network, source = network_of(config, stage), source_of(config, networks(config)[stage])
    size = backbones.input_size(
        source.backbone, network.size, photo, network.zoom, network.max_side
    )
    training = listing.splits.count("train") or round(0.8 * len(listing))
    taught = selection.size(config[stage].get("share", 1), training, len(set(listing.labels)))
    photos, settings = len(listing) - training + taught, config[stage].train
    if is_solved(config, stage, taught):
        return Work(source, Spec(source.backbone, size, classes=2, trained_blocks=0), photos, 0)
    spec = Spec(source.backbone, size, classes=2, trained_blocks=network.trained_blocks)
    return Work(source, spec, photos, taught * sizing.epochs(settings, taught))


def _bytes(work: Work) -> int:
    """Of its frozen trunk's outputs."""
    output = backbones.outline(work.spec)[1]
    return work.photos * output.size * output.dtype.itemsize if work.spec.frozen_blocks else 0
