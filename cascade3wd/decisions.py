"""All that is fitted on validation probabilities: each row's policy, and the review threshold."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cascade3wd import crl, gate, keys, review
from cascade3wd.observations import Observations
from cascade3wd.policies import ByConfidence, Opinions, Policy, ThreeWay
from cascade3wd.repair import ExpectedRepair
from cascade3wd.review import Review, Sample
from workbench import files

# The rows of the comparison, in order, and the kind of policy behind each.
VARIANTS: dict[str, Any] = {
    "base": ByConfidence,
    "3wd": ThreeWay,
    "crl": ThreeWay,
    "confidence": ByConfidence,
    "ensemble": ByConfidence,
    "expert_alone": ByConfidence,
    "cascade": ExpectedRepair,
}


def tuning_part(config: ConfigDict, images: int) -> np.ndarray:
    """Which validation images may be tuned on. The others only certify the review threshold.

    The cut is blind to labels, as the certificate's binomial test assumes. Where half of the
    images could not certify anything, all are used for tuning.
    """
    target = config.review
    if target.max_error >= 1 or images // 2 < review.fewest_answers(
        target.max_error, target.confidence
    ):
        return np.ones(images, bool)
    return np.random.default_rng(config.split_seed).permutation(images) >= images // 2


@dataclasses.dataclass(frozen=True)
class Decisions:
    policies: dict[str, Any]
    chosen: str
    seed: int
    review: Review | None = None

    @property
    def policy(self) -> Policy:
        return self.policies[self.chosen]

    def defers(self, base: gate.Probabilities, checksums: np.ndarray) -> np.ndarray:
        chance = self.policy.defer(base)
        return np.asarray(crl.draw_by_content(keys.stream(self.seed, "predict"), chance, checksums))

    def probabilities(self, opinions: Opinions, deferred: np.ndarray) -> np.ndarray:
        """The final answer, normalised since Eq. 3 is not."""
        scores = np.where(
            deferred[:, None], self.policy.merge(opinions), self.policy.accept(opinions.base)
        )
        return scores / scores.sum(axis=1, keepdims=True)

    def answer(self, seen: Observations) -> np.ndarray:
        """What `predict` would give for these images."""
        return self.probabilities(seen.opinions, self.defers(seen.opinions.base, seen.checksums))

    def sample(self, seen: Observations) -> Sample:
        probabilities = self.answer(seen)
        return Sample(probabilities.max(axis=1), probabilities.argmax(axis=1) != seen.labels)

    @classmethod
    def fit(cls, config: ConfigDict, validation: Observations, groups: np.ndarray) -> "Decisions":
        is_tuning = tuning_part(config, len(validation.labels))
        opinions, labels, *_ = validation.take(is_tuning)
        threshold = max(config.gate.threshold, gate.lowest_threshold(len(groups)))
        cascade = ExpectedRepair.fit(opinions, labels, groups, config.gate.budget)
        policies = {
            "base": ByConfidence.fit(opinions.base, share=0),
            "3wd": ThreeWay.unsupervised(groups, threshold),
            "crl": ThreeWay.fit(opinions, labels, groups, threshold),
            "confidence": ByConfidence.fit(
                opinions.base, float(np.mean(np.asarray(cascade.defer(opinions.base))))
            ),
            "ensemble": ByConfidence.fit(opinions.base, share=1, expert_weight=0.5),
            "expert_alone": ByConfidence.fit(opinions.base, share=1),
            "cascade": cascade,
        }
        decisions = cls(policies, config.gate.policy, config.seed)
        if config.review.max_error >= 1:
            return decisions
        sample = decisions.sample(validation)
        tuning, certifying = (
            Sample(*(c[rows] for c in sample)) for rows in (is_tuning, ~is_tuning)
        )
        fitted = review.fit(tuning, certifying, config.review.max_error, config.review.confidence)
        return dataclasses.replace(decisions, review=fitted)

    def save(self, folder: Path) -> None:
        policies = {
            name: jax.device_get(policy)._asdict() for name, policy in self.policies.items()
        }
        content = {"policies": policies, "review": self.review and self.review._asdict()}
        files.write_json(folder / "decisions.json", content)

    @classmethod
    def load(cls, folder: Path, config: ConfigDict) -> "Decisions":
        stored = files.read_json(folder / "decisions.json")
        policies = {
            name: VARIANTS[name](
                **{field: jax.device_put(np.array(v)) for field, v in fields.items()}
            )
            for name, fields in stored["policies"].items()
        }
        return cls(
            policies,
            config.gate.policy,
            config.seed,
            stored["review"] and Review(**stored["review"]),
        )
