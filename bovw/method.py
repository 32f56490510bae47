"""The bag of visual words as `workbench.jobs.Method`."""

from bovw.classifier import BovwClassifier as restore
from bovw.pipeline import evaluate, export, prepare, train
from bovw.report import report

__all__ = ["evaluate", "export", "prepare", "report", "restore", "train"]
