"""Records small run folders and exports of the current format, with their predictions.

python -m scripts.record_runs

tests/test_stored_formats.py opens them in every later version. Record each format once: this
refuses to replace a folder.
"""

import shutil
import tempfile
from pathlib import Path

from cascade3wd_core.store.migrations import FORMAT
from tests.helpers import FIXTURES, TINY_BOVW, TINY_DEFAULT, run, write_photos, write_unseen_photos

NARROW = [
    "--config=demo",
    "--config.base.width=0.05",
    "--config.base.size=16,16",
    "--config.base.train.epochs=15",
    "--config.base.train.batch_size=16",
    "--config.base.train.learning_rate=0.005",
    "--config.groups.count=2",
    "--config.experts.train.epochs=6",
    "--config.experts.train.batch_size=16",
]
RUNS = {
    "cascade_paper": NARROW,
    "cascade": [
        *NARROW,
        "--config.base.train.epochs=3",
        "--config.experts.shared=true",
        "--config.experts.network.weights=random",
        "--config.experts.network.width=0.05",
        "--config.experts.network.small_stem=true",
        "--config.experts.network.auxiliary_heads=false",
        "--config.experts.network.size=20,20",
        "--config.experts.train.epochs=15",
        "--config.experts.train.learning_rate=0.005",
        "--config.gate.policy=cascade",
        "--config.review.max_error=0.25",
    ],
    "cascade_default": [*TINY_DEFAULT, "--config.review.max_error=0.25", "--config.precision=auto"],
    "bovw": [*TINY_BOVW, "--config.landmarks=8"],
    "bovw_paper": [
        "--config=bovw_paper",
        "--config.size=48,48",
        "--config.train_per_class=8",
        "--config.words=12",
        "--config.colour_weights=0.25",
        "--config.study.runs=2",
        "--config.study.words=12",
    ],
}
EXPORTED = ("cascade", "cascade_default", "bovw")
NEVER_READ = shutil.ignore_patterns("report.html", "figures", "tables", "tensorboard", ".lock")


def write_source(root: Path) -> Path:
    for split, count, start in [("train", 40, 0), ("validation", 20, 40), ("test", 5, 60)]:
        write_photos(root / split, count, start=start)
    return root


def main() -> None:
    destination = FIXTURES / f"format_{FORMAT}"
    destination.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_source(scratch / "photos")
        unseen = write_unseen_photos(scratch / "unseen")
        for name, flags in RUNS.items():
            workdir = f"--workdir={scratch / name}"
            run(*flags, f"--data={scratch}/photos", workdir)
            run("--mode=predict", workdir, f"--data={unseen}", f"--output={scratch / name}.csv")
            shutil.copy(scratch / f"{name}.csv", destination)  # So that it names no machine path.
            shutil.copytree(scratch / name, destination / name, ignore=NEVER_READ)
            if name in EXPORTED:
                run("--mode=export", workdir, f"--output={destination / name}.export")
    for marker in destination.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax writes the folder's absolute path, and never reads it.


if __name__ == "__main__":
    main()
