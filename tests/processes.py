"""Real processes, in namespaces of their own."""

import contextlib
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import cascade3wd
from cascade3wd_core.store import files
from tests.helpers import ROOT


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


def signalled_at(pattern, *numbers):
    """A command prefix: the job gets the signals just before it makes a matching path.

    Sent from outside, they could come too late on a fast machine.
    """
    return [sys.executable, ROOT / "tests/signalled.py", pattern, ",".join(map(str, numbers))]


def followed_by(*jobs, **options):
    """A command prefix: the process goes on with more jobs. See `watched.py` for the options."""
    plan = options | {"jobs": [[*map(str, flags)] for flags in jobs]}
    return [sys.executable, ROOT / "tests/watched.py", json.dumps(plan, default=str)]


def as_host(number, count, port=7001):
    return [f"--coordinator=127.0.0.1:{port}", f"--process_count={count}", f"--process_id={number}"]


def finish(*processes):
    for process in processes:
        messages = process.communicate(timeout=600)[1]
        assert process.returncode == 0, messages


def assert_same_training(workdir, reference):
    """Every step's loss and all probabilities agree, but for rounding."""
    ours, theirs = (files.read_arrays(path / "base/curves.npz") for path in (workdir, reference))
    assert len(theirs["loss"]) >= 20 and np.ptp(theirs["loss"]) > 0.1
    np.testing.assert_allclose(ours["loss"], theirs["loss"], rtol=1e-3)
    assert_same_probabilities(workdir, reference)


def assert_same_probabilities(workdir, reference):
    ours, theirs = (cascade3wd.probabilities(path)[3:] for path in (workdir, reference))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), ours, theirs)
