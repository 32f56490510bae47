"""The cascade as `cascade3wd_core.jobs.Method`."""

from cascade3wd_core import lazy

__getattr__ = lazy.attributes(
    __name__,
    {
        "schema": "cascade3wd.settings",
        "restore": "cascade3wd.stages.cascade",
        "prepare": "cascade3wd.stages.preparation",
        "train": "cascade3wd.stages.pipeline",
        "adapted": "cascade3wd.stages.provisional",
        **dict.fromkeys(("refit", "answers"), "cascade3wd.stages.conclusion"),
        "doubts": "cascade3wd.scoring.doubts",
        "export": "cascade3wd.stages.export",
        "export_onnx": "cascade3wd.serving.export",
        "evaluate": "cascade3wd.scoring.evaluation",
        "report": "cascade3wd.scoring.report",
    },
)
