"""Real processes: killed, resumed, moved, and spread over devices and hosts."""

import contextlib
import shutil
import signal
import subprocess
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from cascade3wd.model import Model
from tests import helpers
from tests.helpers import TINY, read_csv, run
from workbench import files

EAGER = "--checkpoint_seconds=0"


@pytest.fixture(scope="module")
def flags(photos):
    return [*TINY, f"--data={photos}"]


@pytest.fixture(scope="module")
def uninterrupted(flags, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    run(*flags, f"--workdir={workdir}")
    return workdir


@pytest.fixture
def start():
    """Starts launch.py in a process that will not outlive the test."""
    processes = []

    def tracked(*flags, **options):
        processes.append(helpers.start(*flags, **options))
        return processes[-1]

    yield tracked
    for process in processes:
        process.kill()


def wait_for(folder, pattern, process):
    deadline = time.monotonic() + 600
    while not list(folder.glob(pattern)):
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def weights(workdir):
    stages = sorted(path.parent for path in workdir.rglob("network.json"))
    return jax.tree.leaves([Model.load(stage).weights for stage in stages])


def assert_same_start(workdir, reference):
    """Rounding differences grow as training goes on, so the comparison is of the first steps."""
    ours, theirs = (
        files.read_arrays(path / "base/curves.npz")["loss"][:4] for path in (workdir, reference)
    )
    assert np.ptp(theirs) > 0.003
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_run_killed_again_and_again_ends_as_if_never_touched(
    start, flags, uninterrupted, tmp_path
):
    command = [*flags, EAGER, f"--workdir={tmp_path}"]
    moments = [
        ("base/progress/10", signal.SIGKILL),
        ("base/progress/[3-5]0*tmp*", signal.SIGKILL),  # In the middle of a save.
        ("experts/group_1/progress/10", signal.SIGKILL),
    ]
    for pattern, number in moments:
        process = start(*command)
        wait_for(tmp_path, pattern, process)
        process.send_signal(number)
        process.communicate()
        assert not (tmp_path / pattern.split("/progress")[0] / "done.json").exists()
    run(*command)
    assert (tmp_path / "results.json").read_bytes() == (uninterrupted / "results.json").read_bytes()
    assert files.fingerprint(*weights(tmp_path)) == files.fingerprint(*weights(uninterrupted))


def test_four_devices_match_one_and_a_moved_run_goes_on_with_one(
    start, flags, uninterrupted, photos, tmp_path
):
    process = start(*flags, "--workdir=here", devices=4, cwd=tmp_path)
    wait_for(tmp_path, "here/base/tensorboard/events*", process)
    time.sleep(0.5)
    process.terminate()
    assert "saved a checkpoint" in process.communicate()[1] and process.returncode == 143

    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert list(moved.glob("base/progress/*0"))
    run(*flags, f"--workdir={moved}")
    assert_same_start(moved, uninterrupted)
    run(
        "--mode=predict",
        f"--workdir={moved}",
        f"--data={photos}/test",
        f"--output={tmp_path}/out.csv",
    )
    assert (
        np.mean([row["path"].startswith(row["label"]) for row in read_csv(tmp_path / "out.csv")])
        > 0.5
    )


@contextlib.contextmanager
def namespace(script, *kinds):
    """Sets up a private namespace. Yields a command prefix that enters it, and its file system."""
    if not shutil.which("unshare"):
        pytest.skip("Needs unshare")
    command = ["unshare", "--map-root-user", *kinds, "sh", "-c", f"{script} && echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"This user cannot run '{script}' in a namespace")
        prefix = ["nsenter", f"--target={holder.pid}", "--user", *kinds, "--preserve-credentials"]
        yield prefix, f"/proc/{holder.pid}/root"


def test_a_full_disk_stops_with_a_message_and_loses_nothing(start, flags, uninterrupted, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with namespace(f"mount -t tmpfs -o size=16m tmpfs {disk}", "--mount") as (prefix, root):
        process, seen = (
            start(*flags, EAGER, f"--workdir={disk}/run", prefix=prefix),
            Path(root + str(disk)),
        )
        wait_for(seen, "run/base/progress/10", process)
        with (seen / "filler").open("ab", buffering=0) as filler:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    filler.write(bytes(1 << 20))
                time.sleep(0.002)
        messages = process.communicate()[1]
        workdir = shutil.copytree(seen / "run", tmp_path / "run")
    assert process.returncode == 1 and "the disk is full" in messages.splitlines()[-1]
    assert "Traceback" not in messages and list(workdir.glob("base/progress/*0"))
    run(*flags, f"--workdir={workdir}")
    assert (workdir / "results.json").read_bytes() == (uninterrupted / "results.json").read_bytes()


@pytest.fixture
def loopback_only():
    """A command prefix that enters a network with nothing but loopback, for Gloo to listen on."""
    with namespace("hostname localhost && ip link set lo up", "--net", "--uts") as (prefix, _):
        yield prefix


def test_two_hosts_match_one_and_outlive_a_kill(start, flags, loopback_only, tmp_path):
    # Every BatchNorm of every step crosses the network, so this run is short.
    flags = [*flags, "--config.base.train.epochs=2", "--config.experts.train.epochs=1"]
    run(*flags, f"--workdir={tmp_path}/one")
    workdir = tmp_path / "two"

    def both(port):
        cluster = [f"--coordinator=127.0.0.1:{port}", "--process_count=2", "--host_timeout=30"]
        command = [*flags, EAGER, f"--workdir={workdir}", *cluster]
        return [start(*command, f"--process_id={index}", prefix=loopback_only) for index in (0, 1)]

    first, second = both(7001)
    wait_for(workdir, "base/progress/10", first)
    second.kill()
    second.communicate()
    first.communicate(timeout=120)
    assert first.returncode != 0

    for process in both(7002):
        messages = process.communicate(timeout=600)[1]
        assert process.returncode == 0, messages
    assert_same_start(workdir, tmp_path / "one")
    assert (workdir / "report.html").exists()
