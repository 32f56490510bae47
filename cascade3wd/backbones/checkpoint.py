"""A checkpoint's files, on disk or on the Hub, and its tensors' strict import into our layout."""

import contextlib
import dataclasses
import errno
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from flax import traverse_util

from cascade3wd.backbones.family import Config, Tensors
from cascade3wd.backbones.pth import read_pth
from cascade3wd_core.errors import UserError

CONFIG, WHOLE, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
AXES = {2: (1, 0), 4: (2, 3, 1, 0)}  # From PyTorch's kernels to ours, by their dimensions.
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_PICKLES = (".pth", ".pt", ".bin")
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:@(\S+))?")


class Missing(UserError):
    """A checkpoint lacks a file."""


class Unreachable(UserError):
    """The Hub did not hand over a file, which may well exist."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A file or a folder or, with a revision, a repository on the Hub."""

    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @classmethod
    def find(cls, name: str) -> "Checkpoint | None":
        """What a path, or a Hub name with an optional `@revision`, means. Nothing is fetched."""
        path = Path(name).expanduser()
        if path.exists():
            return cls(str(path.absolute()))
        on_hub = _HUB_NAME.fullmatch(name)
        if not on_hub or path.suffix in (*_PICKLES, ".safetensors"):
            return None
        return cls(on_hub[1], on_hub[2] or "main")

    def pinned(self) -> Checkpoint:
        """At the commit that its revision means now, so that all its files belong together."""
        if not self.revision or re.fullmatch("[0-9a-f]{40}", self.revision):
            return self
        # The Hub's client keeps each commit's files in a folder of that name.
        return Checkpoint(self.name, self.file(CONFIG, WHOLE).parent.name)

    @property
    def origin(self) -> dict[str, str]:
        if self.revision:
            return {"name": self.name, "revision": self.revision}
        return {"name": Path(self.name).name}

    def file(self, *names: str) -> Path:
        """The first of these files that it has."""
        for name in names:
            path = self._download(name) if self.revision else Path(self.name, name)
            if path and path.is_file():
                return path
        raise Missing(f"{self} has no {' or '.join(names)}. Check its name and its files.")

    def config(self, name: str = CONFIG) -> Config:
        """One of its JSON files; empty if there is none."""
        try:
            return _read_json(self.file(name))
        except Missing:
            return {}

    def tensors(self, unused: str) -> Tensors:
        """Its tensors, but for those whose names match `unused`, which are not read."""
        path = Path(self.name)
        if self.revision or path.is_dir():
            path = self.file(WHOLE, INDEX)

        def wanted(name: str) -> bool:
            return not (re.match(unused, name) or name.endswith("num_batches_tracked"))

        if path.suffix in _PICKLES:
            return {name: array for name, array in read_pth(path).items() if wanted(name)}
        paths = [path]
        if path.name == INDEX:
            folder = self if self.revision else Checkpoint(str(path.parent))
            places = _read_json(path).get("weight_map", {})
            paths = [*map(folder.file, sorted({places[name] for name in filter(wanted, places)}))]
        tensors: Tensors = {}
        for path in paths:
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    tensors |= {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
            except (safetensors.SafetensorError, OSError) as error:
                raise UserError(
                    f"Cannot read {path} as safetensors ({error}). Get it again."
                ) from None
        return tensors

    def bytes_to_download(self) -> int:
        """Of weights in one file that are not here yet. It is 0 if the Hub does not say."""
        if not self.revision:
            return 0
        import huggingface_hub as hub

        if hub.try_to_load_from_cache(self.name, WHOLE, revision=self.revision):
            return 0
        with contextlib.suppress(Exception):  # The download itself reports any failure.
            url = hub.hf_hub_url(self.name, WHOLE, revision=self.revision)
            return hub.get_hf_file_metadata(url).size or 0
        return 0

    def _download(self, name: str) -> Path | None:
        import huggingface_hub as hub  # Slow to import, and needed only here.
        from huggingface_hub import errors

        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # Those of its HTTP client share no base with its own.
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
                raise
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            status = getattr(response, "status_code", None)
            unknown = errors.RepositoryNotFoundError, errors.RevisionNotFoundError
            if status == 404 and not isinstance(error, unknown):
                return None
            if isinstance(error, errors.LocalEntryNotFoundError) and self._known_absent(name):
                return None
            reason = f"HTTP {status}" if status else type(error.__cause__ or error).__name__
            raise Unreachable(
                f"Cannot get {name} of {self} from Hugging Face ({reason}). "
                "Check the name and the connection and run the command again, or copy the "
                "repository's files to this machine and give their folder instead."
            ) from None

    def _known_absent(self, name: str) -> bool:
        """Whether the client remembers that the Hub has no such file, which holds offline too."""
        import huggingface_hub as hub

        cached = hub.try_to_load_from_cache(self.name, name, revision=self.revision)
        return cached is not None and not isinstance(cached, str)


def _read_json(path: Path) -> Config:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise UserError(f"Cannot read {path} as a JSON object. Get it again.")
    return content


def torch_name(path: tuple[str, ...]) -> str:
    _, *modules, leaf = path
    return ".".join([*modules, _LEAVES.get(leaf, leaf)])


def imported(outlines: list[dict], tensors: Tensors, fresh: str = "$") -> list[dict]:
    """Variables with `tensors` in place of their shapes. Any mismatch is an error that lists all.

    Args:
        outlines: The shapes of the variables of each part of a network.
        tensors: One for each variable, under its `torch_name`.
        fresh: Matches the names of the variables that are left as shapes.
    """
    surplus, problems = set(tensors), []

    def fetch(path: tuple, ours: Any) -> Any:
        name = torch_name(path)
        surplus.discard(name)
        if re.match(fresh, name):
            return ours
        if name not in tensors:
            problems.append(f"missing: {name}")
            return ours
        theirs = tensors[name]
        if path[-1] == "kernel" and theirs.ndim in AXES:
            theirs = theirs.transpose(AXES[theirs.ndim])
        if theirs.shape != ours.shape:
            problems.append(f"wrong shape: {name} gives {theirs.shape}, not {ours.shape}")
        return np.asarray(theirs, np.float32, order="C")

    variables = [dict(traverse_util.path_aware_map(fetch, part)) for part in outlines]
    problems += [f"unexpected: {name}" for name in sorted(surplus)]
    if problems:
        lines = "\n  ".join(problems)
        raise UserError(
            f"  {lines}\nThe weights do not fit the backbone, in these {len(problems)} ways."
        )
    return variables
