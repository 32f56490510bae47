"""Process-wide JAX settings, which must be made before the first computation."""

import atexit
import contextlib
import ctypes
import gc
import os
import platform
import time
from pathlib import Path

COMPILED_PROGRAM_BYTES = 2 << 30


def configure(cache_dir: Path, *, deterministic: bool) -> None:
    """Reuses compiled programs between runs, and makes a GPU repeat its results if asked."""
    flags = os.environ.get("XLA_FLAGS", "")
    if deterministic and "xla_gpu_deterministic_ops" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true"

    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", COMPILED_PROGRAM_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        _remove_damaged_programs(cache_dir / "compiled")


def _remove_damaged_programs(folder: Path) -> None:
    """JAX writes them in place, and would fail on one that a kill cut short at every later run."""
    from jax._src.compilation_cache import decompress_executable

    checked, began = folder / "checked", time.time()
    since = checked.stat().st_mtime if checked.exists() else 0
    for program in folder.glob("*-cache"):
        try:
            if program.stat().st_mtime >= since:
                decompress_executable(program.read_bytes())
        except Exception:  # Each of its codecs has an error of its own.
            with contextlib.suppress(OSError):
                program.unlink()
    with contextlib.suppress(OSError):
        checked.touch()
        os.utime(checked, (began - 1, began - 1))  # A file's time may lag the clock.


def tune_memory() -> None:
    """Makes freeing memory rarer. This suits a process of our own, and is not for a library."""
    # Importing and tracing make many lasting objects, which each collection would visit again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # XLA allocates its scratch space anew for every call. If glibc returns it to the system, the
    # page faults that follow can cost a quarter of a network's time on a CPU.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
