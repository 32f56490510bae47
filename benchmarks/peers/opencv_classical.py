"""The peers of the preset `bovw`, from OpenCV, scikit-image and scikit-learn.

Each gets mirrored training images, every core, and its C by cross-validation. As a script, it
runs dense RootSIFT with Fisher vectors on a manifest and prints the test error as JSON.
"""

import csv
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

SIDE = 100
SAMPLE = 32_768
# OpenCV's SIFT cells are 1.5 keypoint sizes wide, so these are cells of 3, 6 and 9 pixels.
GRID = [
    cv2.KeyPoint(float(x), float(y), size, 0)
    for size, step in ((2, 4), (4, 6), (6, 8))
    for y in range(3 * size, SIDE - 3 * size + 1, step)
    for x in range(3 * size, SIDE - 3 * size + 1, step)
]
POSITIONS = np.float32([point.pt for point in GRID]) / SIDE - 0.5


def threaded(function, items) -> np.ndarray:
    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        return np.stack(list(pool.map(function, items)))


def read(path: str | Path) -> np.ndarray:
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    method = cv2.INTER_AREA if min(image.shape) > SIDE else cv2.INTER_CUBIC
    return cv2.resize(image, (SIDE, SIDE), interpolation=method)


def hog(image: np.ndarray) -> np.ndarray:
    from skimage import feature  # The timed script has no need of it.

    vector = feature.hog(image, 9, (10, 10), (2, 2))
    return vector / max(np.linalg.norm(vector), 1e-6)


def root_sift(image: np.ndarray) -> np.ndarray:
    descriptors = cv2.SIFT.create().compute(image, GRID)[1]
    return np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1e-6))


def hog_kernels(vectors: np.ndarray, train: int, seed: int) -> list[np.ndarray]:
    linear = vectors @ vectors[:train].T
    return [linear, np.exp(linear - 1), np.exp(3 * (linear - 1))]


def fisher_kernels(descriptors: np.ndarray, train: int, seed: int) -> list[np.ndarray]:
    generator = np.random.default_rng(seed)
    image, place = (generator.integers(count, size=SAMPLE) for count in (train, len(GRID)))
    pca = PCA(64, svd_solver="covariance_eigh").fit(descriptors[image, place])
    sample = np.hstack([pca.transform(descriptors[image, place]), POSITIONS[place]])
    mixture = GaussianMixture(
        64, covariance_type="diag", reg_covar=1e-4, tol=0.1, random_state=seed
    )
    mixture.fit(sample)
    means, variances = mixture.means_, mixture.covariances_

    def encode(own: np.ndarray) -> np.ndarray:
        points = np.hstack([(own - pca.mean_) @ pca.components_.T, POSITIONS])
        shares = mixture.predict_proba(points)
        mass, sums, squares = shares.sum(0)[:, None], shares.T @ points, shares.T @ points**2
        first = (sums - mass * means) / np.sqrt(variances)
        second = ((squares - 2 * sums * means + mass * means**2) / variances - mass) / 2**0.5
        vector = (np.hstack([first, second]) / np.sqrt(mixture.weights_)[:, None]).ravel()
        vector = np.sign(vector) * np.sqrt(np.abs(vector))
        return vector / np.linalg.norm(vector)

    vectors = np.stack([*map(encode, descriptors)])
    return [vectors @ vectors[:train].T]


PEERS = {"hog": (hog, hog_kernels), "rootsift": (root_sift, fisher_kernels)}


def error(
    peer: str,
    images: np.ndarray,
    described: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    seed: int = 0,
) -> float:
    """The test error in percent. `described` holds the peer's descriptors of `images`."""
    describe, kernels = PEERS[peer]
    mirrored = threaded(describe, images[train, :, ::-1].copy())
    count, photos = 2 * len(train), np.tile(train, 2)
    searches = []
    for kernel in kernels(
        np.concatenate([mirrored, described[train], described[test]]), count, seed
    ):
        svm = OneVsRestClassifier(SVC(kernel="precomputed"))
        search = GridSearchCV(svm, {"estimator__C": [1, 10]}, cv=StratifiedGroupKFold(3))
        searches.append((search.fit(kernel[:count], labels[photos], groups=photos), kernel))
    best, kernel = max(searches, key=lambda pair: pair[0].best_score_)
    return 100 * np.mean(best.predict(kernel[count:]) != labels[test])


def main() -> None:
    with Path(sys.argv[1]).open() as file:
        paths, labels, splits = np.array([*csv.reader(file)][1:]).T
    images = threaded(read, paths)
    train, test = (np.flatnonzero(splits == name) for name in ("train", "test"))
    result = error("rootsift", images, threaded(root_sift, images), labels, train, test)
    print(json.dumps({"top1_error": result}))


if __name__ == "__main__":
    main()
