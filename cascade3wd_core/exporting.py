"""The jobs behind `--mode=export`."""

import importlib.util
from pathlib import Path

from cascade3wd_core import hosts, outputs
from cascade3wd_core.errors import UserError
from cascade3wd_core.jobs import Method
from cascade3wd_core.progress import log
from cascade3wd_core.source import Source
from cascade3wd_core.store import files, folders
from cascade3wd_core.store.run import Run


@hosts.by_leader
def to_folder(method: Method, run: Run, output: Path, overwrite: bool = False) -> None:
    outputs.require_apart(output, [run.path])
    outputs.require_folder(output)
    folders.remove_unfinished(output)
    earlier = Run(output).is_export
    earlier = earlier and not any(name.endswith("/run.json") for name in folders.names(output))
    if folders.entries(output) and not (earlier and overwrite):
        way_out = ", or pass --overwrite" if earlier else "; --overwrite replaces only an export"
        raise UserError(f"--output={output} is in use. Pick a new or empty folder{way_out}.")
    with folders.atomic(output, outputs.EXPORT_FILES if earlier else ()) as draft:
        method.export(run, draft)
        for name in ("run.json", "config.json"):
            files.copy(run.path / name, draft / name)
    log.info("Exported to %s.", output)


@hosts.by_leader
def to_onnx(
    method: Method, run: Run, source: Source, output: Path, in_int8: bool, overwrite: bool = False
) -> None:
    outputs.require_free([output], overwrite)
    if not all(map(importlib.util.find_spec, ("jax2onnx", "onnx", "onnxruntime"))):
        raise UserError("An ONNX file needs the extra onnx: pip install '.[onnx]'")
    method.export_onnx(run, output, source.listing(run.classes) if source.data else None, in_int8)
    log.info("Exported to %s.", output)
