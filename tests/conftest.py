import gc
import os
import tempfile
from pathlib import Path

import pytest

# One cache for the session and its subprocesses, apart from the user's. pytest-xdist's workers
# inherit it from the main process, which removes it at exit.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{_cache.name}/compiled")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = _cache.name
    # The workers fill the cores already, and idle BLAS threads spin.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

gc.set_threshold(100_000)  # As the command does: most tests run its jobs in this process.


def pytest_collection_modifyitems(items):
    """Starts the slowest files first, so that both workers end together."""
    slow = ("test_hosts.py", "test_buckets.py", "test_interruptions.py", "test_docs.py")
    items.sort(key=lambda item: item.path.name not in slow)


@pytest.fixture
def cache(tmp_path):
    from cascade3wd_core.store.cache import Cache

    return Cache(tmp_path / "cache")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Two pairs of confusable classes, with their own splits."""
    from tests.helpers import write_photos

    root = tmp_path_factory.mktemp("photos")
    for split, count, start in [("train", 40, 0), ("validation", 20, 40), ("test", 15, 60)]:
        write_photos(root / split, count, start=start)
    return root


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    from tests.helpers import write_unseen_photos

    return write_unseen_photos(tmp_path_factory.mktemp("unseen"))


@pytest.fixture
def start():
    """Starts launch.py in a process that will not outlive the test."""
    from tests import helpers

    processes = []

    def tracked(*flags, **options):
        processes.append(helpers.start(*flags, **options))
        return processes[-1]

    yield tracked
    for process in processes:
        process.kill()


@pytest.fixture
def loopback_only():
    """A command prefix that enters a network with nothing but loopback, for Gloo to listen on."""
    from tests.processes import namespace

    with namespace("hostname localhost && ip link set lo up", "--net", "--uts") as (prefix, _):
        yield prefix
