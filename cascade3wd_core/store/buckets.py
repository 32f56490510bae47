"""Paths that may lie in Google Cloud Storage, and what a bucket does otherwise than a disk.

An object appears whole or not at all, but there is no renaming, no locking and no real folder.
"""

import contextlib
import errno
import functools
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from cascade3wd_core.errors import UserError

PREFIX = "gs://"


class Unreachable(UserError):
    """A bucket failed to answer, which says nothing of the file that was asked for."""


def holds(place: object) -> bool:
    """Whether a path or a text is an address in a bucket."""
    return isinstance(place, str | PurePath) and str(place).startswith(PREFIX)


def path(place: str | os.PathLike[str]) -> Path:
    """What a user's text names. In a bucket that is epath's stand-in for a `Path`."""
    text = os.fspath(place)
    if holds(text):
        return _connected(text.removeprefix(PREFIX).partition("/")[0])(text)
    if re.match(r"[A-Za-z][\w+.-]+://", text):  # It would become a local folder called `s3:`.
        raise UserError(f"{text} is neither local nor in {PREFIX}. Mount it, or copy the files.")
    return Path(text).expanduser()


def local(place: str | os.PathLike[str], flag: str) -> Path:
    if holds(os.fspath(place)):
        raise UserError(f"{flag} must be on a disk, since its files are mapped into memory.")
    return path(place)


def resolved(place: Path) -> Path:
    if not holds(place):
        return place.resolve()
    return path(PREFIX + posixpath.normpath(str(place).removeprefix(PREFIX)))


@functools.cache
def _connected(bucket: str) -> Any:
    """The class of paths, once the bucket has answered."""
    with answering(PREFIX + bucket):
        try:
            _files().call("GET", "b/{}/o", bucket, maxResults=1)
        except FileNotFoundError:
            raise Unreachable(f"There is no bucket '{bucket}'. Check its name.") from None
    from etils import epath

    return epath.Path


@functools.cache
def _files() -> Any:
    try:
        import fsspec.config
        import gcsfs  # noqa: F401
    except ImportError:
        raise Unreachable(f"{PREFIX} paths need the extra gcs: pip install '.[gcs]'") from None
    # Another job's claim must be seen at once, and errors must not depend on TensorFlow's presence.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    os.environ.setdefault("EPATH_USE_TF", "false")
    return fsspec.filesystem("gcs")


@contextlib.contextmanager
def answering(place: object) -> Iterator[None]:
    """Names the place in a failure, which the client's libraries report by errors of every type."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(place)) from None
    except Exception as error:
        raise Unreachable(
            f"Cannot use {place}: {' '.join(str(error).split())[:300]}\nCheck the network and the "
            "credentials: run `gcloud auth application-default login`, or give this machine's "
            "service account the role Storage Object User."
        ) from None


def read(place: object) -> bytes:
    with answering(place):
        return _files().cat_file(str(place))


def upload(source: IO[bytes], place: Path) -> None:
    with answering(place):
        target = _files().open(str(place), "wb")
        try:
            shutil.copyfileobj(source, target, 1 << 24)
        except BaseException:
            target.closed = True  # Closing would publish the part that has been sent.
            raise
        target.close()


def remove(place: Path) -> None:
    with contextlib.suppress(FileNotFoundError), answering(place):
        _files().rm_file(str(place))


def sizes_below(folder: Path) -> dict[str, int]:
    """Each object's bytes by its name from `folder`, in one listing however deep they lie."""
    start = str(folder).removeprefix(PREFIX).rstrip("/") + "/"
    with answering(folder):
        found = _files().find(start, detail=True)
    return {
        name.removeprefix(start): about["size"]
        for name, about in sorted(found.items())
        if name.startswith(start) and not name.endswith("/")
    }
