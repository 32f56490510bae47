"""Real processes: killed, resumed, moved, and spread over devices."""

import os
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

import cascade3wd
from cascade3wd.stages.model import Model
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import files
from tests.helpers import PLUGIN, THREE_STAGES, TINY, read_csv, run
from tests.processes import assert_same_training, namespace, signalled_at

EAGER = "--checkpoint_seconds=0"


@pytest.fixture(scope="module")
def flags(photos):
    return [*TINY, f"--data={photos}"]


@pytest.fixture(scope="module")
def uninterrupted(flags, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    run(*flags, f"--workdir={workdir}")
    return workdir


def weights(workdir):
    stages = sorted(path.parent for path in workdir.rglob("network.json"))
    return jax.tree.leaves([Model.load(stage).weights for stage in stages])


def test_a_run_killed_again_and_again_ends_as_if_never_touched(
    start, flags, uninterrupted, tmp_path
):
    command = [*flags, EAGER, f"--workdir={tmp_path}"]
    # Each in the middle of a save. The first two leave an earlier checkpoint to go on from.
    for stage, step in [("base", 20), ("base", 50), ("experts/group_1", 10)]:
        process = start(*command, prefix=signalled_at(f"{stage}/progress/{step}", signal.SIGKILL))
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        assert list(tmp_path.glob(f"{stage}/progress/{step}*tmp*"))
    run(*command)
    assert (tmp_path / "results.json").read_bytes() == (uninterrupted / "results.json").read_bytes()
    assert files.fingerprint(*weights(tmp_path)) == files.fingerprint(*weights(uninterrupted))


def test_three_stages_outlive_a_kill_in_each(start, photos, tmp_path):
    command = [*THREE_STAGES, f"--data={photos}"]
    run(*command, f"--workdir={tmp_path}/whole")
    command += [EAGER, f"--workdir={tmp_path}/killed"]
    for moment in ("base/progress/20", "experts/shared/progress/20", "stages/last/weights/0"):
        process = start(*command, prefix=signalled_at(moment, signal.SIGKILL))
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    run(*command)
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert (killed / "results.json").read_bytes() == (whole / "results.json").read_bytes()
    assert files.fingerprint(*weights(killed)) == files.fingerprint(*weights(whole))


def test_signals_during_saves_give_a_short_message_and_lose_nothing(
    start, flags, uninterrupted, tmp_path
):
    command = [*flags, EAGER, f"--workdir={tmp_path}"]
    for checkpoint, numbers in [
        ("base/progress/10", [signal.SIGINT, signal.SIGINT]),
        ("base/weights/0", [signal.SIGTERM]),
        ("experts/group_1/weights/0", [signal.SIGINT]),
    ]:
        process = start(*command, prefix=signalled_at(checkpoint, *numbers))
        messages = process.communicate()[1]
        assert messages.splitlines()[-1].startswith("Stopped") and "Traceback" not in messages
        # Two signals that reach Orbax's event loop may count as one, which saves once more.
        saved = [path.name for path in (tmp_path / checkpoint).parent.iterdir()]
        assert process.returncode == 128 + numbers[0] and saved in (["0"], ["10"], ["20"])
    run(*command)
    assert (tmp_path / "results.json").read_bytes() == (uninterrupted / "results.json").read_bytes()


def test_a_damaged_checkpoint_is_named_with_the_way_out(flags, uninterrupted, tmp_path):
    workdir = shutil.copytree(uninterrupted, tmp_path / "run")
    (workdir / "base/done.json").unlink()
    progress = (workdir / "base/weights").rename(workdir / "base/progress")
    for path in progress.rglob("manifest.ocdbt"):
        os.truncate(path, 20)
    with pytest.raises(UserError, match=f"{progress} is cut short or damaged. Delete that folder"):
        run(*flags, f"--workdir={workdir}")


def test_four_devices_match_one_and_a_moved_run_goes_on_with_one(
    start, flags, uninterrupted, photos, tmp_path
):
    terminated = signalled_at("base/tensorboard/events*", signal.SIGTERM)
    process = start(*flags, "--workdir=here", devices=4, cwd=tmp_path, prefix=terminated)
    assert "saved a checkpoint" in process.communicate()[1] and process.returncode == 143

    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert list(moved.glob("base/progress/*0"))
    run(*flags, f"--workdir={moved}")
    assert_same_training(moved, uninterrupted)
    run(
        "--mode=predict",
        PLUGIN,
        f"--workdir={moved}",
        f"--data={photos}/test",
        f"--output={tmp_path}/out.csv",
    )
    stored = cascade3wd.probabilities(moved)
    expected = np.take(stored.classes, stored.final.argmax(axis=1)).tolist()
    assert [row["label"] for row in read_csv(tmp_path / "out.csv")] == expected


def test_a_full_disk_stops_with_a_message_and_loses_nothing(start, flags, uninterrupted, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with namespace(f"mount -t tmpfs -o size=16m tmpfs {disk}", "--mount") as (prefix, root):
        paused = [*prefix, *signalled_at("base/progress/20*tmp*", signal.SIGSTOP)]
        process = start(*flags, EAGER, f"--workdir={disk}/run", prefix=paused)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        seen = Path(root + str(disk))
        with pytest.raises(OSError, match="No space"):
            (seen / "filler").write_bytes(bytes(16 << 20))
        process.send_signal(signal.SIGCONT)
        messages = process.communicate()[1]
        workdir = shutil.copytree(seen / "run", tmp_path / "run")
    assert process.returncode == 1 and "the disk is full" in messages.splitlines()[-1]
    assert "Traceback" not in messages and list(workdir.glob("base/progress/*0"))
    run(*flags, f"--workdir={workdir}")
    assert (workdir / "results.json").read_bytes() == (uninterrupted / "results.json").read_bytes()
