"""Prints, as JSON, each library's seconds and inertia after each iteration: POINTS_FILE WORDS."""

import contextlib
import io
import itertools
import json
import sys
import time

import faiss
import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

ITERATIONS = 25
SEEDING_SAMPLE = 20_000  # Seeding on all the points takes longer than the iterations.

points, words = np.load(sys.argv[1]), int(sys.argv[2])


def with_faiss() -> list[tuple[float, float]]:
    means = faiss.Kmeans(points.shape[1], words, niter=ITERATIONS, seed=0)
    means.train(points)
    return [(step["time"], step["obj"]) for step in means.iteration_stats]


def with_scikit_learn() -> list[tuple[float, float]]:
    start, steps = time.perf_counter(), []

    class Listener(io.StringIO):
        def write(self, text: str) -> int:
            if text.startswith("Iteration"):
                steps.append((time.perf_counter() - start, float(text.split()[-1].rstrip("."))))
            return len(text)

    sample = np.random.default_rng(0).choice(points, SEEDING_SAMPLE, replace=False)
    seeds, _ = kmeans_plusplus(sample, words, random_state=0)
    with contextlib.redirect_stdout(Listener()):
        KMeans(words, init=seeds, max_iter=ITERATIONS, verbose=1).fit(points)
    return steps


# An iteration measures the centres of the one before, which could have stopped there.
courses = {"FAISS": with_faiss(), "scikit-learn": with_scikit_learn()}
print(json.dumps({n: [(a[0], b[1]) for a, b in itertools.pairwise(c)] for n, c in courses.items()}))
