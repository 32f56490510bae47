"""What a class's name says of its photos, through a text tower."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

FEW_PHOTOS = 20  # Names add nothing once every class has this many.
SCALE = 10.0  # From cosines to about the range of a ridge regression's scores.
PROMPTS = ("{}", "a product photo of {}.")
SIGNIFICANCE = 0.05
FEWEST_CHECKED = 8  # Photos, below which the names are taken on trust.

Names = Float[np.ndarray, "classes width"]


def words(name: str) -> str:
    """A name as a person would say it. That of a code is empty.

    >>> [words(name) for name in ("Apparel/Topwear/SportsBra", "tomato_sauce", "007", "A17x")]
    ['Sports Bra', 'tomato sauce', '', '']
    """
    leaf = name.rstrip("/").rpartition("/")[2]
    spaced = " ".join(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", leaf).split())
    spoken = [word for word in spaced.split() if not re.search(r"\d", word)]
    return spaced if re.search(r"[A-Za-z]{2}|[^\W\x00-\x7f]", " ".join(spoken)) else ""


def embed(classes: Sequence[str], text_tower: Callable[[list[str]], np.ndarray]) -> Names:
    """A row for each class, whose product with a unit embedding is a first guess at its score.

    Names that say nothing get zeros.
    """
    phrases = _distinct_phrases(classes)
    spoken = np.array([bool(phrase) for phrase in phrases])
    texts = [prompt.format(phrase) for phrase in phrases if phrase for prompt in PROMPTS]
    embedded = _unit(text_tower(texts or [""]))
    names = np.zeros((len(classes), embedded.shape[1]), np.float32)
    if texts:
        means = _unit(embedded.reshape(spoken.sum(), len(PROMPTS), -1).mean(axis=1))
        names[spoken] = SCALE * (means - means.mean(axis=0))
    return names


def _distinct_phrases(classes: Sequence[str]) -> list[str]:
    """Men/Shoes and Women/Shoes need their upper levels to be told apart."""
    leaves = [*map(words, classes)]
    distinct, counts = np.unique(leaves, return_counts=True)
    shared = set(distinct[counts > 1])
    return [
        " ".join(filter(None, map(words, name.split("/")))) if leaf and leaf in shared else leaf
        for name, leaf in zip(classes, leaves, strict=True)
    ]


def borne_out(names: Names, embeddings: np.ndarray, labels: np.ndarray) -> Names:
    """Without the names that the photos belie: all, if they do no better than chance."""
    spoken = np.abs(names).max(axis=1) > 0
    embeddings, labels = embeddings[spoken[labels]], labels[spoken[labels]]
    if len(labels) < FEWEST_CHECKED or spoken.sum() < 2:
        return names
    scores = embeddings @ names[spoken].T
    own = np.einsum("iw,iw->i", embeddings, names[labels])[:, None]
    # The share of the other names that a photo's own beats, which is a half by chance.
    beaten = ((own > scores + 1e-4).sum(axis=1)) / (spoken.sum() - 1)
    counts = np.bincount(labels, minlength=len(names))
    by_class = np.bincount(labels, beaten, len(names)) / np.maximum(counts, 1)
    # A class's photos agree with each other, so each class is one trial.
    tried = by_class[counts > 0]
    if (
        len(tried) >= 3
        and special.ndtr((0.5 - tried.mean()) * np.sqrt(12 * len(tried))) > SIGNIFICANCE
    ):
        return np.zeros_like(names)
    return names * ((counts < 3) | (by_class > 0.5))[:, None]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
