"""The preset `cascade_small` against a timm fine-tune, from files to test predictions."""

from collections.abc import Iterator

from benchmarks.common import SOURCES, launch, results
from benchmarks.speed.timing import Setup, by_time
from cascade3wd_core.tables import Row

TIMM = {
    "myntra37": ["--size", 128, 96, "--batch", 64, "--epochs", 4],
    "groceries25": ["--size", 224, 224, "--batch", 32, "--epochs", 5],
    "clothing": ["--size", 224, 224, "--batch", 32, "--epochs", 5],
}


def files_to_predictions(setup: Setup) -> Iterator[Row]:
    """Ours also scores its controls and writes its report. The run stays, in `--runs`."""
    for name in setup.sets:
        source, workdir = setup.data / SOURCES[name], setup.runs / name / "small"
        if workdir.exists():
            raise SystemExit(f"Remove {workdir}, since a finished run takes no time.")
        peer, theirs = setup.peer("timm_finetune.py", source, *TIMM[name])
        places = f"--data={source}", f"--workdir={workdir}", f"--cache_dir={setup.scratch / name}"
        ours = launch("--config=cascade_small", *places)
        errors = results(workdir)["test"]["top1_error"], theirs["top1_error"]
        note = "error {:.2f} against {:.2f}".format(*errors)
        yield by_time(f"cascade_small, {name}, cold", ours, peer, note)
