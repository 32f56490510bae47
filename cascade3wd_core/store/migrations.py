"""Reads what earlier formats stored as today's format would hold it. No folder is rewritten.

A new setting needs nothing here if its default does what runs did before it.
"""

from collections.abc import Callable
from typing import Any

FORMAT = 2

Stored = dict[str, Any]


def _config_to_2(config: Stored) -> Stored:
    answers_all = {"review": {"max_error": 1.0, "confidence": 0.9}}
    return answers_all | config | {"near_copies": False}


def _images_to_2(images: Stored) -> Stored:
    count = len(images["path"])
    return images | {"product": [""] * count, "unit": [str(row) for row in range(count)]}


def _decisions_to_2(decisions: Stored) -> Stored:
    """A policy became a list, with one for each junction."""
    if "origins" in decisions:  # The run was unfinished, and a later version wrote this.
        return decisions
    policies = {
        name: [{field.replace("repair_rate", "rule"): value for field, value in fields.items()}]
        for name, fields in decisions["policies"].items()
    }
    policies["cascade"][0] |= {"limit": -1e38, "skips": False, "trust": 1.0}
    return decisions | {"policies": policies, "origins": {}, "digests": {}, "limits": []}


def _probabilities_to_2(arrays: Stored) -> Stored:
    names = {
        "base": "base.probabilities",
        "overall": "experts.probabilities",
        "group": "experts.within_groups",
    }
    return {names.get(name, name): array for name, array in arrays.items()}


# For each format, how to make its files from those of the format before.
_STEPS: dict[int, dict[str, Callable[[Stored], Stored]]] = {
    2: {
        "config.json": _config_to_2,
        "data/images.json": _images_to_2,
        "decisions/decisions.json": _decisions_to_2,
        "probabilities/validation.npz": _probabilities_to_2,
        "probabilities/test.npz": _probabilities_to_2,
    },
}


def upgrade(name: str, content: Stored, stored_format: int) -> Stored:
    for number in range(stored_format + 1, FORMAT + 1):
        content = _STEPS[number].get(name, dict)(content)
    return content
