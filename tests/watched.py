"""Runs launch.py, then more jobs in the same process, which spares starting JAX for each.

watched.py PLAN PYTHON SCRIPT [FLAG ...]

The plan is JSON. `jobs` has each later job's flags. Below the folder `stale`, a path that was once
missing stays so, as on NFS. The file `tally` gets the photos decoded and the cache's bytes written.
The process fails if it turns to any address but loopback.
"""

import builtins
import collections
import errno
import io
import json
import os
import runpy
import sys
from pathlib import Path

tally = collections.Counter()


def loopback_only(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[event == "socket.connect"]
        if (address[0] if isinstance(address, tuple) else address) != "127.0.0.1":
            print(f"Refused to turn to {address}", file=sys.stderr, flush=True)
            os._exit(99)


def cache_failed_lookups(folder):
    missing = set()

    def stale(function):
        def lookup(path, *arguments, **keywords):
            name = str(path)
            creates = arguments and str(arguments[0])[0] in "wax"
            if missing.intersection(map(str, (name, *Path(name).parents))) and not creates:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
            try:
                return function(path, *arguments, **keywords)
            except FileNotFoundError:
                missing.update([name] if name.startswith(folder) else [])
                raise

        return lookup

    os.stat, builtins.open, io.open = map(stale, (os.stat, builtins.open, io.open))
    trial = Path(folder, "trial")
    assert not trial.exists() and not trial.touch() and not trial.exists()


def count(module, name, amount):
    def counted(*arguments):
        result = function(*arguments)
        tally[name] += amount(result)
        return result

    function = getattr(module, name)
    setattr(module, name, counted)


if __name__ == "__main__":
    _, plan, _, *sys.argv = sys.argv
    plan, sys.path[0] = json.loads(plan), str(Path(sys.argv[0]).parent)
    sys.addaudithook(loopback_only)
    if plan.get("stale"):
        cache_failed_lookups(plan["stale"])

    from cascade3wd import cli
    from cascade3wd_core.data import identity
    from cascade3wd_core.store import cache

    count(identity, "identify", lambda _: 1)
    count(cache, "_allocate", lambda array: array.nbytes)
    runpy.run_path(sys.argv[0], run_name="__main__")
    for flags in plan["jobs"]:
        cli.FLAGS.unparse_flags()
        cli.launch(*cli.parse_flags(["launch.py", *flags]))
    if plan.get("tally"):
        Path(plan["tally"]).write_text(json.dumps(tally))
