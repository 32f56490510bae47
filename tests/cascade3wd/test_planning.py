"""The planner, on stages of known skill and cost."""

import itertools

import numpy as np
import pytest

from cascade3wd import chain, planning, trials
from cascade3wd.planning import Planner
from cascade3wd.registry import POLICIES
from tests.cascade3wd.test_chain import GROUPS, IMAGES, KEY, stages

COSTS = [1, 5, 30]
NOBODY = [-np.inf] * 3


def planned(problem, budget=1, tolerance=0.005, costs=COSTS, limits=NOBODY, name="cascade"):
    return Planner(POLICIES[name], *problem, GROUPS, costs, limits).links(budget, tolerance)


def outcome(links, problem):
    """The error, and the share of images that each stage runs on."""
    found = trials.score(KEY, chain.route(links, problem[0], GROUPS), problem[1], 1)
    return float(found.top1_error[0]), np.asarray(found.reached.mean(axis=1))


@pytest.mark.parametrize("name", ["cascade", "confidence_pooled", "agreement", "learned"])
def test_new_images_lose_about_the_tolerance_at_a_fraction_of_the_cost(name):
    tuning, *new = (stages(seed, (2.4, 2.6, 3)) for seed in range(4))
    everything = chain.fit(POLICIES["confidence_pooled"], *tuning, GROUPS, 1, 0.2)
    links = planned(tuning, name=name)
    losses = [outcome(links, each)[0] - outcome(everything, each)[0] for each in new]
    assert 0 < np.mean(losses) < 1 and outcome(links, new[0])[1] @ COSTS < 0.5 * sum(COSTS)


def test_a_larger_tolerance_never_costs_more():
    problem = stages(0)
    costs = [outcome(planned(problem, 1, t), problem)[1] @ COSTS for t in (1e-4, 2e-3, 0.02, 1)]
    assert all(a > b for a, b in itertools.pairwise(costs)) and costs[-1] == COSTS[0]


@pytest.mark.parametrize(
    ("skills", "costs", "skipped"),
    [((1.5, 2.2, 3), COSTS, ()), ((1.5, 0.1, 3), COSTS, (1,)), ((1.5, 2.2, 3), [1, 30, 30], (1,))],
    ids=["useful", "useless", "dear"],
)
def test_a_middle_stage_runs_only_if_it_earns_its_cost(skills, costs, skipped):
    problem = stages(0, skills)
    links = planned(problem, tolerance=0.05, costs=costs)
    assert chain.route(links, problem[0], GROUPS).skipped == skipped
    assert (outcome(links, problem)[1][1] == 0) == bool(skipped)


@pytest.mark.parametrize("budget", [0, 0.05, 0.3])
def test_strangers_go_on_but_never_beyond_the_budget(budget):
    verdicts, labels = stages(0)
    familiarity = np.float32(np.random.default_rng(0).permutation(IMAGES) / IMAGES)
    problem = tuple(v._replace(familiarity=familiarity) for v in verdicts), labels
    links = planned(problem, budget, limits=[0.1] * 3)
    passed = np.prod(chain.route(links, problem[0], GROUPS).chances, axis=0)
    assert outcome(links, problem)[1][1:].max() <= budget + 1e-6
    assert passed[familiarity < 0.8 * min(0.1, budget / 2)].all()


def test_the_table_of_plans_matches_routing_each_one(monkeypatch):
    monkeypatch.setattr(planning, "CANDIDATES", 4**3)
    verdicts, labels = stages(0, (1.2, 1.6, 2.2, 3))
    costs = [1, 2, 5, 30]
    planner = Planner(POLICIES["cascade"], verdicts, labels, GROUPS, costs, NOBODY)
    path = planner._paths[0]
    plans = planner._plans(path, NOBODY, 1)
    for steps in np.ndindex(plans.cost.shape):
        thresholds = plans.thresholds[range(3), steps]
        links = [link._replace(threshold=t) for link, t in zip(path.links, thresholds, strict=True)]
        depths = chain.route(links, verdicts, GROUPS).depths(KEY, np.zeros(IMAGES))
        assert plans.cost[steps] == pytest.approx(np.cumsum(costs)[depths].mean() - 1, abs=1e-4)
        regret = path.regrets[depths, range(IMAGES)].mean()
        assert plans.regret[steps] == pytest.approx(regret, abs=1e-6)
