"""Scores every row of the comparison on the test split, and lays out the paper's four tables."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cascade3wd import experts, gate, keys, trials
from cascade3wd.classifier import CascadeClassifier
from cascade3wd.decisions import Decisions, tuning_part
from cascade3wd.model import Model
from cascade3wd.observations import Observations, observe
from cascade3wd.trials import Trials
from workbench import files, metrics
from workbench.data.dataset import Dataset
from workbench.data.splits import TEST
from workbench.results import Results
from workbench.run import Run
from workbench.tables import Row, Table


def evaluate(run: Run, config: ConfigDict, dataset: Dataset | None) -> Results:
    if dataset is None:
        return Evaluation(run, config, stored(run, "test")).results()

    def runner(model: Model, rows: np.ndarray) -> np.ndarray:
        return model.from_pixels(dataset.pixels.at(model.spec.size), rows)

    cascade = CascadeClassifier(run)
    return Evaluation(
        run, config, observe(cascade.base, cascade.experts, dataset, TEST, runner)
    ).results()


def stored(run: Run, split: str) -> Observations:
    return Observations.load(run.finished("probabilities") / f"{split}.npz")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    run: Run
    config: ConfigDict
    test: Observations

    @functools.cached_property
    def decisions(self) -> Decisions:
        return Decisions.load(self.run.finished("decisions"), self.config)

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return experts.read_groups(self.run.finished("groups"))

    @functools.cached_property
    def base_wrong(self) -> np.ndarray:
        return np.asarray(self.test.opinions.base).argmax(axis=1) != self.test.labels

    def results(self) -> Results:
        settings, policies = self.config.trials, self.decisions.policies
        key = jax.random.fold_in(keys.stream(self.config.seed, "trials"), settings.seed)
        scored = (self.test.opinions, self.test.labels)
        outcomes = {
            name: jax.device_get(trials.run(key, policy, *scored, settings.count))
            for name, policy in policies.items()
        }
        lowest = gate.lowest_threshold(len(self.groups))
        thresholds = sorted({max(threshold, lowest) for threshold in settings.thresholds})
        swept = jax.device_get(
            trials.over_thresholds(
                key, policies["crl"], *scored, np.asarray(thresholds, np.float32), settings.count
            )
        )
        by_threshold = {t: Trials(*parts) for t, *parts in zip(thresholds, *swept, strict=True)}

        variants = {
            name: self._scores(outcome) | self._cost(name, outcome)
            for name, outcome in outcomes.items()
        }
        probabilities = self.decisions.answer(self.test)
        review, remarks = self._review(probabilities)
        if min(*settings.thresholds, self.config.gate.threshold) < lowest:
            remarks.append(
                f"Th-pos values below 1/C were raised to {lowest:.3g}, as the paper requires."
            )
        if 0 < self.config.groups.count <= self.groups.max():
            remarks.append(
                f"Grouping ran out of similarity at {self.groups.max() + 1} groups, more than K."
            )
        if self.decisions.chosen == "cascade" and not variants["cascade"]["deferred"]:
            remarks.append(
                "The cascade deferred nothing; it defers only if validation shows a gain."
            )

        over_trials = f"mean and spread of {settings.count} trials"
        tables = {
            "groups": self._groups_table(),
            **self._flip_tables(),
            "thresholds": Table(
                f"Table 4. Test error (%) with CRL at each Th-pos: {over_trials}",
                [{"threshold": t} | self._scores(outcome) for t, outcome in by_threshold.items()],
            ),
            "variants": Table(
                "Comparison: test error (%), and gain over the base with a paired 95% interval",
                [{"variant": name} | row for name, row in variants.items()],
            ),
        }
        named = outcomes | {f"crl at {t:g}": outcome for t, outcome in by_threshold.items()}
        each_trial = [
            {
                "variant": name,
                "trial": trial,
                "top1_error": round(float(top1), 4),
                "top5_error": round(float(top5), 4),
            }
            for name, outcome in named.items()
            for trial, (top1, top5) in enumerate(
                zip(outcome.top1_error, outcome.top5_error, strict=True)
            )
        ]
        figures = {"policy": self.decisions.chosen, "variants": variants, "review": review}
        return Results(
            self.run.classes, self.test.labels, probabilities, figures, tables, each_trial, remarks
        )

    def _scores(self, outcome: Any) -> Row:
        return {
            "top1_error": metrics.percent(outcome.top1_error / 100),
            "top1_spread": metrics.spread(outcome.top1_error),
            "top5_error": metrics.percent(outcome.top5_error / 100),
            "top5_spread": metrics.spread(outcome.top5_error),
            **metrics.paired_gain(self.base_wrong, outcome.wrong).named("gain"),
        }

    def _cost(self, variant: str, outcome: Any) -> Row:
        """The share of images that an expert runs on, and the mean cost of an image."""
        shared = self.config.experts.shared
        stages = experts.stages_by_class(self.groups, shared=shared)
        sent = outcome.deferred * (stages[self.test.opinions.base.argmax(axis=1)] != "")
        base, expert = (
            files.read_json(self.run.finished(stage) / "network.json")["multiply_adds"]
            for stage in ("base", experts.SHARED if shared else "base")
        )
        # A shared expert can work alone. Separate ones need the base to pick among them.
        first = 0 if shared and variant == "expert_alone" else base
        return {
            "deferred": metrics.percent(sent),
            "multiply_adds": round(first + expert * sent.mean(dtype=float)),
        }

    def _review(self, probabilities: np.ndarray) -> tuple[Row | None, list[str]]:
        fitted, target = self.decisions.review, self.config.review
        if fitted is None:
            return None, []
        answered = fitted.answers(probabilities.max(axis=1))
        wrong = (probabilities.argmax(axis=1) != self.test.labels)[answered]
        error = metrics.percent(wrong) if answered.any() else None
        outcome = f", with {error:.2f}% error" if error is not None else ""
        promise = (
            f"is certified at {100 * target.confidence:g}% confidence on {fitted.images:,} images"
            if fitted.certified
            else f"is only an estimate: {fitted.images:,} validation images could not certify it"
        )
        remark = (
            f"It answers {metrics.percent(answered):.1f}% of them{outcome}, and sends the rest to "
            f"review. The target of {100 * target.max_error:g}% error {promise}."
        )
        return fitted._asdict() | {"answered": metrics.percent(answered), "error": error}, [remark]

    def _groups_table(self) -> Table:
        base, labels = self.test.opinions.base, self.test.labels
        rows = []
        for group in range(self.groups.max() + 1):
            members = self.groups == group
            images = members[labels]
            base_choice = np.where(members, base[images], -1).argmax(axis=1)
            base_error, expert_error = (
                metrics.percent(choice != labels[images])
                if images.any() and members.sum() > 1
                else None
                for choice in (base_choice, self.test.within_group[images])
            )
            names = ", ".join(self.run.classes[member] for member in np.flatnonzero(members))
            rows.append(
                {
                    "group": group + 1,
                    "classes": names,
                    "images": int(images.sum()),
                    "base_error": base_error,
                    "expert_error": expert_error,
                }
            )
        return Table("Table 1. Groups, and test error (%) among each group's own classes", rows)

    def _flip_tables(self) -> dict[str, Table]:
        policy, validation = self.decisions.policies["crl"], stored(self.run, "validation")
        tuning = validation.take(tuning_part(self.config, len(validation.labels)))

        def table(title: str, seen: Observations, **more: np.ndarray) -> Table:
            repairs, breaks = policy.flips(seen.opinions, seen.labels)
            columns = {"repairs": repairs, "breaks": breaks, **more}
            lists = {"class": self.run.classes} | {name: c.tolist() for name, c in columns.items()}
            return Table.of_columns(
                f"{title}, by the base's class, at Th-pos {policy.threshold:.3g}", lists
            )

        reliability = np.asarray(policy.reliability, float).round(4)
        return {
            "flips": table(
                "Table 2. Repairs and breaks of the 3WD gate on the test set", self.test
            ),
            "crl": table("Table 3. CRL, fitted on validation", tuning, crl=reliability),
        }
