"""Files that appear whole or not at all, and fingerprints of what goes into them.

They may lie in a bucket. Only the leading host touches them, and it tells the others what it reads.
"""

import contextlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from cascade3wd_core import hosts
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import buckets, claims

COPY_AGAIN = "Copy it again from its source. If there is none, train again in a new --workdir."


def draft_of(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.partial")


@contextlib.contextmanager
def atomic(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Opens a file that takes the place of `path` once complete."""
    text: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    options = {} if "b" in mode else text
    if not hosts.is_leader():
        with Path(os.devnull).open(mode, **options) as nowhere:
            yield nowhere
    elif buckets.holds(path):
        with tempfile.TemporaryFile(f"{mode}+", **options) as file:
            yield file
            file.seek(0)
            claims.confirm()
            buckets.upload(getattr(file, "buffer", file), path)
    else:
        draft = draft_of(path)
        try:
            with draft.open(mode, **options) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _opened(path: Path) -> IO[bytes]:
    return io.BytesIO(buckets.read(path)) if buckets.holds(path) else path.open("rb")


@hosts.by_leader
def exists(path: Path) -> bool:
    return path.exists()


@hosts.by_leader
def copy(source: Path, target: Path) -> None:
    with _opened(source) as original, atomic(target, "wb") as file:
        shutil.copyfileobj(original, file)


@hosts.by_leader
def remove(path: Path) -> None:
    if buckets.holds(path):
        claims.confirm()
        buckets.remove(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def reading(path: Path, advice: str = COPY_AGAIN) -> Iterator[None]:
    """Blames `path` for a failure to parse it, which libraries report by errors of every type."""
    try:
        yield
    except Exception as error:
        refused = isinstance(error, OSError) and error.filename  # Says best what is wrong.
        if refused or isinstance(error, UserError | MemoryError):
            raise
        raise UserError(f"{path} is cut short or damaged. {advice}") from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path, "wb") as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text)


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(
        value, indent=indent, ensure_ascii=False, allow_nan=False, default=lambda x: x.tolist()
    )


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


@hosts.by_leader
def read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(read_bytes(path))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    if hosts.is_leader():  # A zip file needs to seek, which the other hosts' null device cannot.
        with atomic(path, "wb") as file:
            np.savez(file, allow_pickle=False, **arrays)


@hosts.by_leader
def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with reading(path), _opened(path) as file, np.load(file) as archive:
        return dict(archive)


def fingerprint(*parts: Any) -> str:
    """A 128-bit digest of bytes, arrays and anything that JSON can hold."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        elif isinstance(part, bytes):
            digest.update(part)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()
