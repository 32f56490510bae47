"""A model from class names and at most a few photos: one stage, and nothing vouched for."""

import collections

from ml_collections import ConfigDict

from cascade3wd import naming
from cascade3wd.settings import BASE, is_solved, network_of
from cascade3wd.stages import texts
from cascade3wd_core import settings
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.errors import UserError, some


def adapted(config: ConfigDict, listing: Listing) -> ConfigDict:
    """The config that suits a listing. Without photos to tune on, only the last stage runs."""
    photos = collections.Counter(listing.labels)
    bare = [name for name in listing.classes if not photos[name]]
    if not (bare or listing.is_too_small_to_split):
        return config
    last = config.stages[-1]
    network = network_of(config, last)
    if not (network.names and is_solved(config, last) and texts.checkpoint_of(network)):
        raise UserError(
            f"Classes with no or few photos, such as {some(bare or listing.classes)}, need a last "
            "stage that reads names: a frozen SigLIP with names=true. Use --config=cascade, or "
            "give each class photos."
        )
    if codes := [name for name in bare if not naming.words(name)]:
        raise UserError(
            f"Nothing is known of the classes {some(codes)}: they have no photos, and their names "
            "are not words. Give them photos, name them in words, or leave them out."
        )
    if not listing.is_too_small_to_split:
        return config
    own = settings.flatten(network) | settings.flatten(config[last].train, "train.")
    as_base = {f"{BASE}.{name}": value for name, value in own.items() if name != "share"}
    return settings.replaced(config, as_base | {"stages": (BASE,), "gate.policy": "base"})
