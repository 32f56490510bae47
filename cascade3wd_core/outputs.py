"""Tells a job's own output from the user's files, which it refuses to replace before it starts."""

import base64
from collections.abc import Iterable
from pathlib import Path

from cascade3wd_core import hosts
from cascade3wd_core.errors import UserError, some
from cascade3wd_core.store import buckets, files
from cascade3wd_core.tables import Table

# What a user may hope for where a job writes a folder.
_FILE_ENDINGS = {
    *(".onnx", ".pt", ".pth", ".pb", ".h5", ".tflite", ".safetensors", ".npz", ".pkl"),
    *(".zip", ".tar", ".gz", ".csv", ".json", ".jsonl", ".html", ".tex", ".txt", ".xlsx"),
}
EVALUATION = "evaluation.json"  # In an evaluation's folder: its config, and its data's fingerprint.
_EVALUATION_FILES = (
    *(EVALUATION, "results.json", "trials.csv"),
    *("problems.csv", "probabilities.npz", "report.html"),
)
EXPORT_FILES = (  # A star spans folders.
    *("run.json", "config.json", "*/done.json", "*/started.json", "*/network.json"),
    *("*/network.jaxexport", "*/weights.safetensors", "model/model.npz"),
    *("*/kernel_head.npz", "groups/groups.json", "decisions/decisions.json"),
)


@hosts.by_leader
def evaluation_files(folder: Path) -> list[Path]:
    """All that an evaluation could replace there."""
    patterns = ("tables/*.csv", "tables/*.tex", "figures/*.svg", "figures/*.pdf")
    return [path for name in (*_EVALUATION_FILES, *patterns) for path in sorted(folder.glob(name))]


@hosts.by_leader
def remove_evaluation(folder: Path) -> None:
    """So that no report of other photos stays beside new results. The user's own files stay."""
    if not ((folder / EVALUATION).exists() and (folder / "results.json").exists()):
        return
    ours = [folder / name for name in _EVALUATION_FILES]
    for name in files.read_json(folder / "results.json")["tables"]:
        ours += Table.files_at(folder / "tables" / name)
    report = b"".join(path.read_bytes() for path in folder.glob("report.html"))
    for figure in folder.glob("figures/*.svg"):
        if b',%s"' % base64.b64encode(figure.read_bytes()) in report:
            ours += [figure, figure.with_suffix(".pdf")]
    for path in ours:
        files.remove(path)


@hosts.by_leader
def require_writable(output: Path) -> None:
    """A bucket may let us read and no more, which should not come to light after the work."""
    if buckets.holds(output):
        trial = output.parent / f".{output.name}.partial" if output.suffix else output / ".partial"
        files.write_bytes(trial, b"")
        files.remove(trial)


def _has_content(path: Path) -> bool:
    return path.is_file() and (buckets.holds(path) or path.stat().st_size > 0)


@hosts.by_leader
def require_free(paths: Iterable[Path], overwrite: bool) -> None:
    taken = [path for path in paths if path.is_dir() or _has_content(path)]
    if folders := [path for path in taken if path.is_dir()]:
        raise UserError(f"{folders[0]} is a folder, where a file should go. Pick another --output.")
    if taken and not overwrite:
        raise UserError(
            f"This would replace {some(taken)}. Pick another --output, or pass --overwrite."
        )


@hosts.by_leader
def require_apart(output: Path, inputs: Iterable[Path]) -> None:
    """Not even --overwrite replaces what the job reads."""
    for path in inputs:
        if buckets.holds(output) or buckets.holds(path):
            same = buckets.resolved(output) == buckets.resolved(path)
        else:
            same = output.exists() and path.exists() and output.samefile(path)
        if same:
            raise UserError(f"--output={output} is also this job's input. Pick another.")


@hosts.by_leader
def require_folder(output: Path) -> None:
    if output.is_file() or (output.suffix.lower() in _FILE_ENDINGS and not output.is_dir()):
        raise UserError(
            f"--output={output} names a file, but this job writes a folder and no "
            f"{output.suffix or 'single'} file. Name a folder, such as {output.stem}_folder."
        )
