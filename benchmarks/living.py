"""Names, growth, search and cleaning, on the shared sets.

python -m benchmarks.living DATA_FOLDER RUNS_FOLDER [--jobs growing names ...]

`growing` is timed, from an empty RUNS_FOLDER. The other jobs share its cache.
"""

import argparse
import csv
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import ROOT, SOURCES, launch, open_run, results, timed, write_manifest
from cascade3wd import presets
from cascade3wd_core import metrics, runtime, search
from cascade3wd_core.classifier import Classifier
from cascade3wd_core.data import record
from cascade3wd_core.data.listing import Templates
from cascade3wd_core.data.pixels import load_pixels
from cascade3wd_core.data.sources import list_in_memory, list_source
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Row

CATALOGUE = Templates("images/{id}.jpg", "{articleType}")
Photos = np.ndarray  # Rows of a path, a label and a split.


class Setup(NamedTuple):
    data: Path
    runs: Path
    python: str

    @property
    def cache(self) -> Cache:
        return Cache(self.runs / "cache")

    def photos(self, name: str) -> Photos:
        if name == "catalogue":
            listing = list_source(self.data / "catalogue/styles.csv", CATALOGUE)
        else:
            listing = list_source(self.data / SOURCES[name])
        rows = zip(
            map(listing.photo, range(len(listing))), listing.labels, listing.splits, strict=True
        )
        return np.array([(str(p), label, s or "train") for p, label, s in rows if p.exists()])

    def train(self, name: str, photos: Photos | None, *flags: str) -> float:
        if photos is not None:
            flags += (f"--data={write_manifest(self.runs / f'{name}.csv', photos)}",)
        places = f"--workdir={self.runs / name}", f"--cache_dir={self.cache.folder}"
        return launch("--config=cascade", *places, *flags)

    def model(self, name: str) -> Classifier:
        run = open_run(self.runs / name)
        return presets.method_of(run.config).restore(run)

    def described(self, model: Classifier, photos: Photos) -> search.Described:
        """Through the cache, which spares the trunk."""
        pixels = load_pixels(
            list_in_memory(photos[:, 0].tolist(), photos[:, 1]),
            model.sizes,
            self.cache,
            model.sizes,
        )
        return model.describe_rows(pixels, np.arange(len(photos)), self.cache)

    def wrong(self, name: str) -> dict[str, bool]:
        run = open_run(self.runs / name)
        said, test = presets.method_of(run.config).answers(run), record.columns(run, "test")
        return dict(zip(test["path"], np.take(run.classes, said) != test["label"], strict=True))


def rate(name: str, hits: np.ndarray) -> Row:
    return {"what": name, "count": len(hits)} | metrics.rate_interval(hits).named("percent")


def growing(setup: Setup) -> Iterator[Row]:
    """The cold run is timed on the smaller set, which favours it. One on all is no different."""
    photos = setup.photos("groceries25")
    old = (photos[:, 1] != "tea") & (np.random.default_rng(0).random(len(photos)) > 1 / 21)
    cold = setup.train("before", photos[old])
    grown = setup.train("groceries25", photos, f"--reuse={setup.runs}/before")
    setup.train("afresh", photos)
    gain = metrics.paired_gain(*([*setup.wrong(n).values()] for n in ("afresh", "groceries25")))
    yield {
        "old": int(old.sum()),
        "new": int((~old).sum()),
        "cold": cold,
        "grown": grown,
    } | gain.named("gain")


def names(setup: Setup, sets: tuple[str, ...] = ("groceries25", "myntra37")) -> Iterator[Row]:
    for name in sets:
        photos, listed = setup.photos(name), setup.runs / f"{name}.txt"
        listed.write_text("\n".join(sorted(set(photos[:, 1]))))
        setup.train(f"{name}_names", None, f"--classes={listed}")
        test, model = photos[photos[:, 2] == "test"], setup.model(f"{name}_names")
        said = np.take(model.classes, setup.described(model, test).probabilities.argmax(axis=1))
        yield rate(f"{name}, error from names alone", said != test[:, 1])


def few_photos(setup: Setup) -> Iterator[Row]:
    """With 50 validation photos, so that the photos of a class are not the lesser part."""
    photos = np.random.default_rng(0).permutation(setup.photos("groceries25"))
    train, validation, test = (photos[photos[:, 2] == s] for s in ("train", "validation", "test"))
    for count in (1, 2, 5):
        few = [train[train[:, 1] == label][:count] for label in sorted(set(train[:, 1]))]
        for named in ("true", "false"):
            name = f"few_{count}_{named}"
            setup.train(
                name,
                np.concatenate([*few, validation[:50], test]),
                f"--config.strong.names={named}",
            )
            yield {"photos": count, "names": named} | results(setup.runs / name)["test"]


def rare_classes(setup: Setup) -> Iterator[Row]:
    """One photo of each class that has two to five is held out."""
    photos = np.random.default_rng(0).permutation(setup.photos("catalogue"))
    _, first, counts = np.unique(photos[:, 1], return_index=True, return_counts=True)
    held = np.isin(np.arange(len(photos)), first[(counts > 1) & (counts <= 5)])
    for preset in ("cascade", "cascade_small"):
        setup.train(f"rare_{preset}", photos[~held], f"--config={preset}")
        said = setup.model(f"rare_{preset}").predict(photos[held, 0].tolist())
        yield rate(f"{preset}, recall", np.array([p.label for p in said]) == photos[held, 1])


def cleaning(setup: Setup) -> Iterator[Row]:
    for name in ("groceries25", "catalogue"):
        photos, generator = setup.photos(name), np.random.default_rng(0)
        planted = generator.choice(len(photos), round(0.04 * len(photos)), replace=False)
        for row in planted:
            photos[row, 1] = generator.choice(sorted(set(photos[:, 1]) - {photos[row, 1]}))
        setup.train(f"{name}_planted", photos)
        with (setup.runs / f"{name}_planted/tables/suspect_labels.csv").open() as file:
            ours = [row["path"] for row in csv.DictReader(file)][: len(planted)]
        yield rate(f"{name}, found", np.isin(photos[planted, 0], ours))

        embeddings = setup.described(setup.model(f"{name}_planted"), photos).embeddings
        np.savez(setup.runs / "labelled.npz", embeddings=embeddings, labels=photos[:, 1])
        peer = ROOT / "benchmarks/peers/cleanlab_ranks.py"
        ranks = json.loads(timed(setup.python, peer, setup.runs / "labelled.npz")[1])
        for method, order in ranks.items():
            yield rate(f"{name}, cleanlab's {method}", np.isin(planted, order[: len(planted)]))


def searching(setup: Setup) -> Iterator[Row]:
    photos = setup.photos("groceries25")
    train, test = (photos[photos[:, 2] == split] for split in ("train", "test"))
    label_of = dict(train[:, :2])
    plain = ["--config=bovw_paper", "--config.train_per_class=0", "--config.study.runs=0"]
    for name, flags in {"groceries25": [], "bovw": ["--config=bovw"], "bovw_paper": plain}.items():
        if not (setup.runs / name).exists():
            setup.train(name, photos, *flags)
        model = setup.model(name)
        index = search.Index.of(
            model, list_in_memory(train[:, 0].tolist(), train[:, 1]), setup.cache
        )
        hits = index.search_described(setup.described(model, test), top_k=1)
        yield rate(
            f"{name}, nearest", np.array([label_of[hit.path] for [hit] in hits]) == test[:, 1]
        )
    yield rate("SIFT words, nearest", train[_by_sift_words(train, test), 1] == test[:, 1])


def _by_sift_words(train: Photos, test: Photos, words: int = 1000) -> np.ndarray:
    """Each test photo's nearest training photo, by the roots of tf-idf histograms."""
    import cv2
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.feature_extraction.text import TfidfTransformer

    sift = cv2.SIFT.create()
    found = [sift.detectAndCompute(cv2.imread(p, 0), None)[1] for p in [*train[:, 0], *test[:, 0]]]
    found = [np.zeros((1, 128), np.float32) if each is None else each for each in found]
    vocabulary = MiniBatchKMeans(words, random_state=0).fit(
        np.concatenate(found[: len(train)])[::4]
    )
    counts = np.sqrt([np.bincount(vocabulary.predict(each), minlength=words) for each in found])
    vectors = TfidfTransformer().fit(counts[: len(train)]).transform(counts).toarray()
    return search.nearest(vectors[: len(train)], vectors[len(train) :], 1)[0][:, 0]


def large_search(setup: Setup) -> Iterator[Row]:
    generator, count = np.random.default_rng(0), 400_000
    embeddings = generator.standard_normal((count, 768), np.float32).astype(np.float16)
    probabilities = np.eye(37, dtype=np.float16)[generator.integers(37, size=count)]
    index, times = search.Index(None, [*map(str, range(count))], embeddings, probabilities), []
    for row in range(21):
        start = time.perf_counter()
        index.search_described(
            search.Described(np.float32(embeddings[[row]]), probabilities[[row]]), 10
        )
        times.append(time.perf_counter() - start)
    peer = float(timed(setup.python, ROOT / "benchmarks/peers/faiss_search.py", count, 768 + 37)[1])
    yield {"loading": times[0], "query": float(np.median(times[1:])), "faiss_query": peer}


JOBS = [growing, names, few_photos, rare_classes, cleaning, searching, large_search]


def main() -> None:
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--peer-python", default=".peers/torch/bin/python")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    args = parser.parse_args()
    runtime.tune_memory()
    args.runs.mkdir(parents=True, exist_ok=True)
    setup = Setup(args.data.resolve(), args.runs.resolve(), args.peer_python)
    # Cached features are keyed by XLA's flags, so these must be the same as the command's.
    runtime.configure(setup.cache.folder, deterministic=True)
    for name in args.jobs:
        for row in jobs[name](setup):
            print(name, row, flush=True)


if __name__ == "__main__":
    main()
