"""The parts that a config names: ours, and those that a researcher's own code adds."""

import dataclasses
import inspect
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cascade3wd_core.errors import UserError
from cascade3wd_core.progress import log
from cascade3wd_core.store import files


@dataclasses.dataclass(frozen=True, eq=False)
class Registry(Mapping[str, Any]):
    kind: str
    check: Callable[[Any], None] = lambda _: None  # Refuses an unfit part before any training.
    parts: dict[str, Any] = dataclasses.field(default_factory=dict)
    origins: dict[str, str] = dataclasses.field(default_factory=dict)  # Of outside parts alone.
    digests: dict[str, str] = dataclasses.field(default_factory=dict)  # Of their source.

    def register[Part](self, name: str) -> Callable[[Part], Part]:
        """A decorator that makes a class or a function known to configs under `name`."""

        def add(part: Any) -> Any:
            caller = sys._getframe(1).f_globals
            if not caller.get("__name__", "").startswith("cascade3wd."):
                if name in self.parts and name not in self.origins:
                    raise UserError(f"The {self.kind} '{name}' is built in. Pick another name.")
                self.check(part)
                self.origins[name], self.digests[name] = _provenance(caller, part)
            self.parts[name] = part
            return part

        return add

    def edited(self, name: str, digest: str | None) -> bool:
        """Whether an outside part's source differs from the one that a run stored `digest` of."""
        return digest is not None and self.digests.get(name) != digest

    def warn_if_edited(self, name: str, digest: str | None) -> None:
        if self.edited(name, digest):
            log.warning(
                "The %s '%s' may have been edited since this run was fitted (%s). If it now works "
                "differently, the run's figures and certificate do not hold: train it again.",
                *(self.kind, name, self.origins.get(name)),
            )

    def find(self, name: str, origin: str | None = None) -> Any:
        """The part. `origin` is where a stored run got it from; nothing is imported from there."""
        if name in self.parts:
            return self.parts[name]
        if origin:
            raise UserError(
                f"This run needs the {self.kind} '{name}', which came from {origin}. Pass "
                f"--plugins={origin} or, from Python, import it first."
            )
        raise UserError(
            f"There is no {self.kind} '{name}'. Pick one of {', '.join(self)}, or register it."
        )

    def __getitem__(self, name: str) -> Any:
        return self.parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)


def _provenance(caller: dict[str, Any], part: Any) -> tuple[str, str]:
    """What to import to get a part, and a digest of the files that register and define it."""
    file, home = Path(caller.get("__file__", "")), getattr(inspect.getmodule(part), "__file__", "")
    if not file.is_file():  # As in a notebook, whose edits we cannot see.
        return "the code that registers it", uuid.uuid4().hex
    digest = files.fingerprint(*(path.read_bytes() for path in (file, Path(home or file))))
    by_file = caller["__name__"] in ("__main__", "<run_path>")
    return file.name if by_file else caller["__name__"], digest


def _check_policy(kind: Any) -> None:
    try:
        _ = kind._fields
        inspect.signature(kind.fit).bind(0, 0, 0, budget=0, threshold=0, said=0)
        inspect.signature(kind.defer).bind(0, 0, 0)
        inspect.signature(kind.accept).bind(0, 0)
        inspect.signature(kind.merge).bind(0, 0)
    except (AttributeError, TypeError) as error:
        raise UserError(
            f"{kind.__name__} is no policy ({error}). It must be a NamedTuple with the class "
            "method fit(opinions, labels, groups, budget, **_), and with defer(base, said), "
            "accept(base) and merge(opinions)."
        ) from None


BACKBONES = Registry("backbone")
POLICIES = Registry("policy", _check_policy)
OPTIMISERS = Registry("optimiser")
LOSSES = Registry("loss")
AUGMENTATIONS = Registry("augmentation")
