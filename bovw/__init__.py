"""A bag of visual words for product photos, with no pretrained weights."""

from bovw.classifier import load
from bovw.estimator import BagOfWords

__all__ = ["BagOfWords", "load"]
