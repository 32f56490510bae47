import numpy as np
import pytest
from scipy import special

from cascade3wd import review
from cascade3wd.policies import Opinions
from cascade3wd.repair import ExpectedRepair
from workbench import metrics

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


def draw(generator, count):
    scores = generator.beta(5, 1, count)
    return review.Sample(scores, generator.random(count) > scores)


def test_the_certificate_holds_as_often_as_promised():
    generator = np.random.default_rng(0)
    pool = draw(generator, 200_000)
    fitted = [review.fit(draw(generator, 800), draw(generator, 800), 0.05, 0.9) for _ in range(400)]
    answered, errors = pool.tally(np.array([f.threshold for f in fitted if f.certified]))
    assert len(answered) > len(fitted) / 2
    assert np.sum(errors > 0.05 * answered) <= 0.1 * len(fitted)


@pytest.mark.parametrize(("images", "certified"), [(44, False), (45, True)])
def test_too_few_images_give_an_estimate(images, certified):
    perfect = review.Sample(np.full(images, 0.9), np.zeros(images, bool))
    fitted = review.fit(perfect, perfect, 0.05, 0.9)
    assert fitted.certified == certified and fitted.answers(perfect.scores).all()


def test_a_model_that_is_always_wrong_answers_nothing():
    hopeless = review.Sample(np.linspace(0.5, 1, 100), np.ones(100, bool))
    assert not review.fit(hopeless, hopeless, 0.05, 0.9).answers(hopeless.scores).any()
