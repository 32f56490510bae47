"""A bag of visual words for product photos, with no pretrained weights."""

from typing import TYPE_CHECKING, Any

from bovw.classifier import load

if TYPE_CHECKING:
    from bovw.estimator import BagOfWords

__all__ = ["BagOfWords", "load"]


def __getattr__(name: str) -> Any:
    """Imports the estimator on first use, since scikit-learn takes a second to import."""
    if name != "BagOfWords":
        raise AttributeError(f"module 'bovw' has no attribute '{name}'")
    from bovw.estimator import BagOfWords

    return BagOfWords
