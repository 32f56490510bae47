import numpy as np
import pytest
from scipy import special

from cascade3wd import presets
from cascade3wd.policies import Opinions, Verdict
from cascade3wd.repair import ExpectedRepair
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.evidence import Evidence, tuning_part
from cascade3wd.stages.observations import Observations
from cascade3wd_core import metrics, settings

GROUPS = np.array([0, 0, 1, 1, 2, 3])


def models(seed, images, expert_skill):
    """An overconfident base, and an expert of the given skill."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(6, size=images)
    base, strong = (
        np.float32(
            special.softmax(5 * (skill * np.eye(6)[labels] + generator.normal(size=(images, 6))), 1)
        )
        for skill in (2.2, expert_skill)
    )
    return Opinions.of_models(base, strong, GROUPS), labels


def test_a_good_expert_gets_its_budget_and_gives_calibrated_repairs():
    policy = ExpectedRepair.fit(*models(0, 1000, 3), GROUPS, budget=0.25)
    opinions, labels = models(1, 4000, 3)
    deferred = np.asarray(policy.defer(opinions.base)) > 0
    final = np.where(deferred[:, None], policy.merge(opinions), policy.accept(opinions.base))
    before, after = (metrics.summarise(np.asarray(p), labels) for p in (opinions.base, final))
    assert deferred.mean() == pytest.approx(0.25, abs=0.04)
    assert after["top1_error"] < 0.6 * before["top1_error"]
    assert after["calibration_error"] < 2 < 8 < before["calibration_error"]


@pytest.mark.parametrize("seed", range(5))
def test_a_useless_expert_gets_nothing(seed):
    opinions, labels = models(seed, 1000, 0)
    assert not ExpectedRepair.fit(opinions, labels, GROUPS, 0.3).defer(opinions.base).any()


@pytest.mark.parametrize("budget", [0, 0.1, 1])
def test_the_budget_is_never_exceeded_on_the_fitting_images(budget):
    opinions, labels = models(0, 1000, 3)
    share = np.asarray(
        ExpectedRepair.fit(opinions, labels, GROUPS, budget).defer(opinions.base)
    ).mean(dtype=float)
    assert budget - 0.01 <= share <= budget


def fit_decisions(images, wrong_where, shared=True):
    """Fits on models that are sure and right, except where `wrong_where(is_tuning)`."""
    config = settings.replaced(presets.load("cascade_small"), {"experts.shared": shared})
    units, labels = np.arange(images), np.arange(images) % 6
    said = np.where(wrong_where(tuning_part(config, units)), (labels + 1) % 6, labels)
    sure = np.float32(special.softmax(9 * np.eye(6)[said], axis=1))
    verdicts = (Verdict(sure, None, np.zeros(images)),) * 2
    seen = Observations(verdicts, labels, np.uint32(units), said)
    evidence = Evidence.of_validation(config, seen, units)
    decisions = Decisions(config, GROUPS, np.ones((2, 6)))
    return decisions.with_policies(["cascade"], evidence.tuning).with_review(evidence).review


def test_an_ample_held_half_certifies_alone():
    assert fit_decisions(1000, lambda tuning: tuning & False)[1:3] == (True, 500)
    # 8% of the held half is wrong, which the perfect tuning half would dilute to 4%.
    held_back = fit_decisions(4000, lambda tuning: ~tuning & (np.cumsum(~tuning) % 12 == 0))
    assert held_back[1:3] == (False, 2000)


@pytest.mark.parametrize(("shared", "expected"), [(True, (True, 60)), (False, (False, 0))])
def test_few_images_certify_out_of_fold_only_where_that_is_sound(shared, expected):
    assert fit_decisions(60, lambda tuning: tuning & False, shared)[1:3] == expected


def test_the_cut_keeps_products_whole():
    units = np.random.default_rng(0).integers(300, size=1000)
    is_tuning = tuning_part(presets.load("cascade_small"), units)
    assert 0.4 < is_tuning.mean() < 0.6 and not set(units[is_tuning]) & set(units[~is_tuning])
