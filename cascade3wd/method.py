"""The cascade as `workbench.jobs.Method`."""

from cascade3wd.classifier import CascadeClassifier as restore
from cascade3wd.evaluation import evaluate
from cascade3wd.export import export
from cascade3wd.pipeline import prepare, train
from cascade3wd.report import report

__all__ = ["evaluate", "export", "prepare", "report", "restore", "train"]
