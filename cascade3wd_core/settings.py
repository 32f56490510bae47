"""Declaring settings, and making, overriding, checking and comparing configs of them."""

import ast
import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from cascade3wd_core.errors import UserError, some


class Rule(NamedTuple):
    """The values that a setting may take, as a test and in words."""

    allows: Callable[[Any], bool]
    wording: str


def between(low: float, high: float) -> Rule:
    return Rule(lambda value: low <= value <= high, f"from {low} to {high}")


def at_least(low: float) -> Rule:
    return Rule(lambda value: low <= value < math.inf, f"at least {low}")


def above(low: float) -> Rule:
    return Rule(lambda value: low < value < math.inf, f"above {low}")


def one_of(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, f"one of {', '.join(choices)}")


def each(rule: Rule) -> Rule:
    return Rule(
        lambda values: bool(values) and all(map(rule.allows, values)),
        f"a list of values, each {rule.wording}",
    )


class Setting(NamedTuple):
    default: Any
    meaning: str
    rule: Rule = Rule(lambda _: True, "")


Declared = dict[str, Setting]  # By dotted name.
Reasons = Iterable[tuple[Iterable[str], str]]  # Settings, and words after "has no effect".

SEED = between(0, 2**31 - 1)


def shared(method: str, max_error: float) -> Declared:
    """The settings that both methods have."""
    return {
        "method": Setting(method, "Which method the config is for.", one_of(method)),
        "seed": Setting(0, "Of the weights, the batches and every other draw.", SEED),
        "split_seed": Setting(0, "Of the splits, which a sweep over `seed` then shares.", SEED),
        "near_copies": Setting(True, "False takes only equal pixels for copies of a photo."),
        "deterministic": Setting(True, "False lets a GPU pick faster kernels that do not repeat."),
        "review.max_error": Setting(
            max_error, "The error allowed among answered photos. 1 answers all.", between(0.0001, 1)
        ),
        "review.confidence": Setting(0.9, "The chance that this holds.", between(0.5, 0.9999)),
    }


def under(prefix: str, declared: Declared, **defaults: Any) -> Declared:
    """The same settings inside `prefix`, some with other defaults."""
    return {
        f"{prefix}.{name}": setting._replace(default=defaults.get(name, setting.default))
        for name, setting in declared.items()
    }


class Schema(NamedTuple):
    """A method's settings."""

    declare: Callable[[ConfigDict], Declared]  # Which ones a config has may depend on it.
    conflicts: Callable[[ConfigDict], Iterable[str]]  # Messages on values that do not go together.
    switched_off: Callable[[ConfigDict], Reasons]
    implied: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda _: {}  # By some overrides.

    def defaults(self, like: ConfigDict | None = None) -> ConfigDict:
        declared = self.declare(like or ConfigDict())
        return nest({name: setting.default for name, setting in declared.items()})

    def complete(self, config: ConfigDict) -> ConfigDict:
        """With the default of each setting that it lacks, as one from an older version may."""
        given = flatten(config)
        if unknown := sorted(given.keys() - self.declare(config).keys()):
            raise UserError(
                f"The config has unknown settings: {some(unknown)}. Check their spelling or, for a "
                "stored run, upgrade cascade3wd."
            )
        return replaced(self.defaults(config), given)

    def override(self, config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
        """A checked copy with some settings replaced, by values or by text as in a flag."""
        known = {name: value for name, value in overrides.items() if name in flatten(config)}
        grown = self.complete(_override(config, known))  # Those may have added settings.
        result = _override(grown, overrides)
        values = flatten(result)
        broken = [
            f"--config.{name} must be {rule.wording}, not {values[name]!r}."
            for name, (_, _, rule) in self.declare(result).items()
            if not rule.allows(values[name])
        ]
        if broken := broken or [*self.conflicts(result)]:
            raise UserError("\n".join(broken))
        return result

    def inert(self, config: ConfigDict) -> dict[str, str]:
        """Each setting that the config makes no use of, with the reason."""
        reasons = [*self.switched_off(config)]
        if config.review.max_error >= 1:
            reasons.append((["review.confidence"], "while review.max_error=1"))
        return {name: when for names, when in reasons for name in names}

    def refuse_inert_changes(self, config: ConfigDict, start: ConfigDict) -> None:
        """Refuses a setting that the user changed from `start`, if it would have no effect."""
        values, *usual = map(flatten, (config, start, self.defaults(config)))
        if ignored := [
            f"--config.{name} has no effect {when}."
            for name, when in self.inert(config).items()
            if all(values[name] != others.get(name) for others in usual)
        ]:
            raise UserError("\n".join([*ignored, "Leave it out, or change what switches it off."]))

    def describe(self, config: ConfigDict) -> list[tuple[str, Any, str, str]]:
        """Each setting's name, value, meaning and range."""
        values, declared = flatten(config), self.declare(config).items()
        return [
            (name, values[name], meaning, rule.wording) for name, (_, meaning, rule) in declared
        ]


def flatten(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Each setting under its dotted name."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def nest(flat: Mapping[str, Any]) -> ConfigDict:
    """The locked config with these dotted names."""
    tree: dict[str, Any] = {}
    for dotted, value in flat.items():
        *parents, name = dotted.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return from_json(tree)


def from_json(stored: Mapping[str, Any]) -> ConfigDict:
    def restore(value: Any) -> Any:
        if isinstance(value, Mapping):
            return ConfigDict({name: restore(inner) for name, inner in value.items()})
        return tuple(value) if isinstance(value, list) else value

    return restore(stored).lock()


def replaced(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """A locked copy of `config` with some settings replaced, by their dotted names."""
    result = from_json(config.to_dict())
    result.update_from_flattened_dict(values)
    return result


def differences(old: ConfigDict, new: ConfigDict) -> list[str]:
    before, after = flatten(old), flatten(new)
    return [
        f"{name} is {before.get(name)!r} there and {after.get(name)!r} here"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    current = flatten(config)
    for name, value in overrides.items():
        if name not in current:
            close = difflib.get_close_matches(name, current, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(current)}."
            raise UserError(f"--config.{name} is not a setting. {hint}")
        try:
            current[name] = _parse(value, current[name])
        except ValueError, SyntaxError, TypeError:
            raise UserError(
                f"--config.{name} takes a value like {current[name]!r}, not {value!r}."
            ) from None
    return nest(current)


def _parse(value: Any, like: Any) -> Any:
    if isinstance(like, bool):
        return bool(("false", "true", "0", "1").index(str(value).lower()) % 2)
    if not isinstance(like, tuple):
        return type(like)(str(value))
    if isinstance(value, str) and isinstance(like[0], str):
        value = [item.strip("()[]'\" ") for item in value.rstrip(",)]").split(",")]
    elif isinstance(value, str):
        value = ast.literal_eval(value)
    return tuple(
        _parse(item, like[0]) for item in (value if isinstance(value, Iterable) else [value])
    )
