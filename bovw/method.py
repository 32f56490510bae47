"""The bag of visual words as `cascade3wd_core.jobs.Method`."""

from cascade3wd_core import lazy

__getattr__ = lazy.attributes(
    __name__,
    {
        "schema": "bovw.settings",
        "restore": "bovw.classifier",
        "report": "bovw.report",
        **dict.fromkeys(("adapted", "prepare", "train", "refit"), "bovw.pipeline"),
        **dict.fromkeys(("evaluate", "answers", "doubts"), "bovw.pipeline"),
        **dict.fromkeys(("export", "export_onnx"), "bovw.pipeline"),
    },
)
