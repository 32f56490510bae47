"""Prints the median seconds of one query of FAISS's exact index: COUNT WIDTH"""

import sys
import timeit

import faiss
import numpy as np

count, width = map(int, sys.argv[1:])
keys, index = (
    np.random.default_rng(0).standard_normal((count, width), np.float32),
    faiss.IndexFlatIP(width),
)
index.add(keys)
print(np.median(timeit.repeat(lambda: index.search(keys[:1], 10), number=1, repeat=20)))
