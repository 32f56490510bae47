"""Cascades of any length, and the controls, on arrays."""

import jax
import numpy as np
import pytest
from scipy import special

from cascade3wd import chain, heads, trials
from cascade3wd.policies import Verdict
from cascade3wd.registry import POLICIES

KEY = jax.random.key(0)
GROUPS = np.array([0, 0, 1, 1, 2, 3])
IMAGES = 1500


def stages(seed, skills=(1.5, 2.2, 3.0)):
    generator = np.random.default_rng(seed)
    labels = generator.integers(6, size=IMAGES)

    def verdict(skill):
        logits = skill * (skill * np.eye(6)[labels] + generator.normal(size=(IMAGES, 6)))
        probabilities = np.float32(special.softmax(logits, axis=1))
        return Verdict(probabilities, None, np.round(1 - probabilities.max(axis=1), 1))

    return tuple(map(verdict, skills)), labels


def fitted(name, budget=0.4, problem=None):
    verdicts, labels = problem or stages(0)
    return chain.fit(POLICIES[name], verdicts, labels, GROUPS, budget, threshold=0.2)


def test_trials_of_three_stages_match_a_loop():
    verdicts, labels = stages(1)
    route = chain.route(fitted("crl"), verdicts, GROUPS)
    outcome, (exits, chances, _) = trials.score(KEY, route, labels, 3), jax.device_get(route)
    assert all(((chance > 0) & (chance < 1)).any() for chance in chances)
    for trial in range(3):
        key = jax.random.fold_in(KEY, trial)
        draws = [
            np.asarray(jax.random.uniform(k, (IMAGES,))) for k in (key, jax.random.fold_in(key, 1))
        ]
        wrong = 0
        for image, label in enumerate(labels):
            depth = 0
            while depth < 2 and draws[depth][image] < chances[depth][image]:
                depth += 1
            wrong += exits[depth][image].argmax() != label
        assert outcome.top1_error[trial] == pytest.approx(100 * wrong / IMAGES)


@pytest.mark.parametrize("name", ["cascade", "confidence_pooled", "agreement", "learned"])
def test_a_gate_keeps_its_budgets_beats_chance_and_trails_the_oracle(name):
    verdicts, labels = stages(1)
    route = chain.route(fitted(name), verdicts, GROUPS)
    outcome = trials.score(KEY, route, labels, 3)
    _, second, third = outcome.reached.mean(axis=1)
    assert second == pytest.approx(0.4, abs=0.04) and 0.05 < third < 0.16 + 0.03

    by_chance = route._replace(chances=tuple(np.full(IMAGES, 0.4, np.float32) for _ in range(2)))
    bound, blind = (
        trials.score(KEY, other, labels, 3).top1_error.mean()
        for other in (chain.oracle(route, labels, 0.4), by_chance)
    )
    assert bound < outcome.top1_error.mean() < 0.8 * blind


def test_the_pooled_rows_differ_in_their_gate_alone():
    verdicts, _ = stages(1)
    ours, *others = (
        chain.route(fitted(name), verdicts, GROUPS)
        for name in ("cascade", "confidence_pooled", "agreement", "learned")
    )
    for other in others:
        np.testing.assert_array_equal(other.exits, ours.exits)
        assert (other.chances[0] != ours.chances[0]).any()


def test_the_learned_rule_finds_where_a_specialist_helps():
    (base, _, strong), labels = stages(0)
    helps = base.probabilities.argmax(axis=1) < 2
    verdicts = base, Verdict(np.where(helps[:, None], strong.probabilities, base.probabilities))
    shares = {}
    for name in ("learned", "confidence_pooled"):
        route = chain.route(fitted(name, 0.15, (verdicts, labels)), verdicts, GROUPS)
        shares[name] = helps[np.asarray(route.chances[0]) > 0].mean()
    assert shares["confidence_pooled"] < 0.45 < 0.9 < shares["learned"]


def test_the_ensemble_is_the_mean_of_all_stages():
    verdicts, _ = stages(1)
    mean = np.mean([verdict.probabilities for verdict in verdicts], axis=0)
    np.testing.assert_allclose(
        chain.route(fitted("ensemble"), verdicts, GROUPS).exits[-1], mean, atol=1e-6
    )


def test_the_oracle_spends_its_budget_on_the_cheapest_repairs():
    said = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 0], [1, 1, 1]]).T
    ways = chain.Route(tuple(np.eye(2)[said]), (None, None))
    for budget, depths in [(0, [0, 0, 0, 0]), (0.25, [0, 0, 1, 0]), (1, [0, 2, 1, 0])]:
        assert (
            np.sum(chain.oracle(ways, np.zeros(4, int), budget).chances, axis=0).tolist() == depths
        )


def test_dissent_is_the_vote_of_heads_on_half_of_the_embedding():
    generator = np.random.default_rng(0)
    embeddings, kernel, bias = (generator.normal(size=s) for s in [(50, 12), (12, 4), 4])
    logits = embeddings @ kernel + bias
    masks = [m for m in np.ndindex((2,) * 6) if sum(m) == 3]
    votes = [(2 * embeddings * np.repeat(m, 2) @ kernel + bias).argmax(axis=1) for m in masks]
    expected = np.mean(np.array(votes) != logits.argmax(axis=1), axis=0)
    np.testing.assert_allclose(
        jax.jit(heads.dissent)(logits, embeddings, kernel), expected, atol=1e-6
    )
