"""The preset `bovw` against HOG and dense RootSIFT, with 30 training photos a class.

python -m benchmarks.bovw_accuracy DATA_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import SOURCES
from benchmarks.peers import opencv_classical as peers
from bovw import BagOfWords
from cascade3wd_core import metrics
from cascade3wd_core.data import splits
from cascade3wd_core.data.dataset import Splitting, load_for_training
from cascade3wd_core.data.listing import Listing
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Table

SPLITS = 10  # Seeds 0 to 9. The settings were chosen on seeds 100 to 107.
MYNTRA10 = [
    *("Backpacks", "Casual Shoes", "Handbags", "Heels", "Jeans"),
    *("Kurtas", "Shirts", "Sunglasses", "Tshirts", "Watches"),
]


def data_sets(folder: Path) -> dict[str, Listing]:
    names = "amazon10", "clothing", "myntra37"
    amazon, clothing, myntra = (list_source(folder / SOURCES[name]) for name in names)
    labels, generator = np.array(myntra.labels), np.random.default_rng(0)
    rows = [generator.choice(np.flatnonzero(labels == name), 100, False) for name in MYNTRA10]
    return {
        "amazon10": amazon,
        "clothing": clothing,
        "myntra10": myntra.take(np.concatenate(rows).tolist()),
    }


def compare(listing: Listing) -> dict:
    ours = BagOfWords()
    pixels = load_pixels(listing, [ours.size], Cache())
    labels = np.unique(listing.labels, return_inverse=True)[1]
    grey = peers.threaded(peers.read, map(listing.photo, range(len(listing))))
    described = {
        name: peers.threaded(describe, grey) for name, (describe, _) in peers.PEERS.items()
    }

    errors = {name: np.zeros(SPLITS) for name in ("bovw", *peers.PEERS)}
    for seed in range(SPLITS):
        split = load_for_training(
            listing, [ours.size], Cache(), Splitting(seed, per_class=30)
        ).splits
        train, test = np.flatnonzero(split == splits.TRAIN), np.flatnonzero(split == splits.TEST)
        ours.set_params(random_state=seed).fit(pixels.arrays[0][train], labels[train])
        errors["bovw"][seed] = 100 * (1 - ours.score(pixels.arrays[0][test], labels[test]))
        for name in peers.PEERS:
            errors[name][seed] = peers.error(name, grey, described[name], labels, train, test, seed)

    best = min((errors[name] for name in peers.PEERS), key=np.mean)
    return {
        **{
            name: f"{runs.mean():.2f} ± {metrics.spread(runs):.2f}" for name, runs in errors.items()
        },
        "fewer_errors_%": 100 * (1 - errors["bovw"].mean() / best.mean()),
        **metrics.mean_interval(best - errors["bovw"]).named("gain"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    rows = [
        {"set": name} | compare(listing)
        for name, listing in data_sets(parser.parse_args().data).items()
    ]
    Table(
        "Test error (%), and points gained over the better peer with a paired interval", rows
    ).show()


if __name__ == "__main__":
    main()
