"""The preset `cascade_small` against a timm fine-tune, from files to test predictions."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.common import SOURCES, launch, results
from benchmarks.speed.timing import Setup, by_time
from cascade3wd_core.tables import Row


class Recipe(NamedTuple):
    size: tuple[int, int]
    batch: int
    epochs: int


TIMM = {
    "myntra37": Recipe((128, 96), 64, 4),
    "groceries25": Recipe((224, 224), 32, 5),
    "clothing": Recipe((224, 224), 32, 5),
}


def files_to_predictions(setup: Setup) -> Iterator[Row]:
    """Ours also scores its controls and writes its report. The run stays, in `--runs`."""
    for name in setup.sets:
        source, workdir = setup.data / SOURCES[name], setup.runs / name / "small"
        if workdir.exists():
            raise SystemExit(f"Remove {workdir}, since a finished run takes no time.")
        size, batch, epochs = TIMM[name]
        _, (_, dtype) = setup.peer("torch_networks.py", "train", "mobilenet_v3", *size, batch)
        recipe = "--size", *size, "--batch", batch, "--epochs", epochs, "--dtype", dtype
        peer, theirs = setup.peer("timm_finetune.py", source, *recipe)
        places = f"--data={source}", f"--workdir={workdir}", f"--cache_dir={setup.scratch / name}"
        ours = launch("--config=cascade_small", *places)
        errors = results(workdir)["test"]["top1_error"], theirs["top1_error"]
        note = "error {:.2f} against {:.2f} in {}".format(*errors, dtype)
        yield by_time(f"cascade_small, {name}, cold", ours, peer, note)
