"""The paper's equations against plain loops."""

import itertools

import jax
import numpy as np
import pytest

from cascade3wd import crl, gate, grouping, trials
from cascade3wd.policies import Opinions, ThreeWay

KEY = jax.random.key(0)


def problem(seed, images=120, classes=7):
    generator = np.random.default_rng(seed)
    base, strong = np.float32(generator.dirichlet(np.full(classes, 0.4), (2, images)))
    labels = generator.multinomial(1, np.float64(base + strong) / 2.00001).argmax(axis=1)
    groups = generator.integers(3, size=classes)
    return Opinions(*map(np.asarray, Opinions.of_models(base, strong, groups))), labels, groups


def delayed(p, groups, threshold):
    top = p.argmax()
    return any(
        a != top and p[a] >= np.float32(threshold) and groups[a] == groups[top]
        for a in range(len(p))
    )


def merged(p, q, groups):
    return np.array([q[i] if groups[i] == groups[p.argmax()] else p[i] for i in range(len(p))])


@pytest.mark.parametrize("seed", range(5))
def test_similarity_is_equation_1(seed):
    opinions, labels, _ = problem(seed)
    n = np.zeros((7, 7))
    for label, p in zip(labels, opinions.base, strict=True):
        n[label, p.argmax()] += 1
    expected = [[n[i, j] / n[i].sum() * n[j, i] / n[j].sum() for j in range(7)] for i in range(7)]
    np.testing.assert_allclose(
        grouping.similarity(grouping.confusion(opinions.base, labels)), expected
    )


@pytest.mark.parametrize("seed", range(10))
def test_grouping_is_average_linkage(seed):
    similarity = grouping.similarity(np.random.default_rng(seed).random((9, 9)))
    clusters = [[c] for c in range(9)]
    while len(clusters) > 3:
        a, b = max(
            itertools.combinations(clusters, 2), key=lambda pair: similarity[np.ix_(*pair)].mean()
        )
        a += b
        clusters.remove(b)
    groups = grouping.group_classes(similarity, 3)
    assert [np.flatnonzero(groups == g).tolist() for g in range(3)] == [*map(sorted, clusters)]


def test_grouping_breaks_ties_by_index_and_stops_without_similarity():
    assert grouping.group_classes(np.ones((4, 4)), 3).tolist() == [0, 0, 1, 2]
    for count in (2, None):
        assert grouping.group_classes(np.eye(4), count).tolist() == [0, 1, 2, 3]


def test_grouping_finds_its_own_count_above_a_floor_of_confusion():
    planted = np.arange(40) // 5
    confusion = np.random.default_rng(0).random((40, 40)) * (
        0.1 + 3 * (planted[:, None] == planted)
    )
    assert (
        grouping.group_classes(grouping.similarity(confusion + 20 * np.eye(40))) == planted
    ).all()


@pytest.mark.parametrize("seed", range(5))
def test_gate_merge_and_table_are_equations_2_to_4(seed):
    opinions, labels, groups = problem(seed, images=600)
    repairs, breaks = np.zeros((2, 7))
    delays, merges = (
        gate.delays(opinions.base, groups, 0.2),
        gate.merge(opinions.base, opinions.group, groups),
    )
    for p, q, label, delay, merge in zip(
        opinions.base, opinions.group, labels, np.asarray(delays), np.asarray(merges), strict=True
    ):
        assert delay == delayed(p, groups, 0.2) and (merge == merged(p, q, groups)).all()
        if delay:
            repairs[p.argmax()] += p.argmax() != label and merge.argmax() == label
            breaks[p.argmax()] += p.argmax() == label and merge.argmax() != label
    table = [
        (ft - tf) / (ft + tf) if ft > tf else 0 for ft, tf in zip(repairs, breaks, strict=True)
    ]
    assert any(table)
    np.testing.assert_allclose(
        ThreeWay.fit(opinions, labels, groups, 0.2).reliability, table, rtol=1e-6
    )


def test_draws_are_equation_5():
    draws = crl.draw(KEY, np.tile(np.float32([0, 0.3, 1]), (20_000, 1))).mean(axis=0)
    assert (
        draws[0] == 0 and draws[2] == pytest.approx(1) and draws[1] == pytest.approx(0.3, abs=0.01)
    )


def test_a_draw_by_content_ignores_order():
    checksums, chance = np.arange(1000, dtype=np.uint32), np.full(1000, 0.5, np.float32)
    draws = crl.draw_by_content(KEY, chance, checksums)
    assert 400 < draws.sum() < 600
    assert (crl.draw_by_content(KEY, chance[:99], checksums[:99][::-1]) == draws[:99][::-1]).all()


def test_trials_match_a_loop_over_thresholds_trials_and_images():
    opinions, labels, groups = problem(0)
    policy, thresholds = ThreeWay.fit(opinions, labels, groups, 0.15), np.float32([0.15, 0.3])
    table, outcome = (
        np.asarray(policy.reliability),
        trials.over_thresholds(KEY, policy, opinions, labels, thresholds, 4),
    )
    for (index, threshold), trial in itertools.product(enumerate(thresholds), range(4)):
        draws = np.asarray(jax.random.uniform(jax.random.fold_in(KEY, trial), (len(labels),)))
        ranks = []
        for p, q, label, draw in zip(opinions.base, opinions.group, labels, draws, strict=True):
            final = (
                merged(p, q, groups)
                if delayed(p, groups, threshold) and draw < table[p.argmax()]
                else p
            )
            ranks.append(np.argsort(-final, kind="stable").tolist().index(label))
        assert outcome.top1_error[index, trial] == pytest.approx(
            100 * np.mean(np.array(ranks) >= 1)
        )
        assert outcome.top5_error[index, trial] == pytest.approx(
            100 * np.mean(np.array(ranks) >= 5)
        )


def test_the_papers_own_counts():
    """41,270 images with 1,273 repairs and 1,195 breaks, of which class 1 has 135 and 478."""
    counts = [135, 478, 1273 - 135, 1195 - 478, 41_270 - 1273 - 1195]
    base = np.repeat(np.float32([[0.6, 0.4]] * 2 + [[0.4, 0.6]] * 2 + [[1, 0]]), counts, axis=0)
    labels, groups = np.repeat([1, 0, 0, 1, 0], counts), np.zeros(2, int)
    opinions = Opinions.of_experts(base, base[:, ::-1], groups)
    base_error = 100 * np.mean(base.argmax(axis=1) != labels)

    always = trials.run(KEY, ThreeWay.unsupervised(groups, 0.1), opinions, labels, 1)
    assert base_error - always.top1_error[0] == pytest.approx(0.189, abs=5e-4)
    fitted = ThreeWay.fit(opinions, labels, groups, 0.1)
    assert fitted.reliability[0] == 0
    gained = (base_error - trials.run(KEY, fitted, opinions, labels, 200).top1_error.mean()) * 412.7
    assert gained == pytest.approx((1138 - 717) ** 2 / (1138 + 717), rel=0.04)


def test_a_base_without_errors_is_left_alone():
    labels = np.arange(40) % 2
    base = np.float32(np.eye(2)[labels] * 0.2 + 0.4)
    groups = grouping.group_classes(grouping.similarity(grouping.confusion(base, labels)), 1)
    assert not grouping.has_expert(groups).any()
    opinions = Opinions.of_experts(base, np.ones_like(base), groups)
    outcome = trials.run(KEY, ThreeWay.fit(opinions, labels, groups, 0.5), opinions, labels)
    assert not outcome.top1_error.any() and not outcome.deferred.any()


@pytest.mark.parametrize("seed", range(12))
def test_grouping_matches_merging_and_scoring_every_step_afresh(seed):
    generator, classes = np.random.default_rng(seed), 14
    counts = generator.poisson(0.8, (classes, classes)) * generator.random((classes, classes))
    similarity = grouping.similarity(counts + 3 * np.eye(classes))
    links = np.sqrt(similarity) * (1 - np.eye(classes))

    def modularity(groups):
        chance = np.sum((np.bincount(groups, links.sum(axis=1)) / links.sum()) ** 2)
        return links[groups[:, None] == groups].sum() / links.sum() - chance

    def linkage(pair):
        return similarity[np.ix_(*(steps[-1] == group for group in pair))].mean()

    steps = [np.arange(classes)]
    while len(set(steps[-1])) > 1:
        kept, merged = max(itertools.combinations(sorted(set(steps[-1])), 2), key=linkage)
        if not linkage((kept, merged)):
            break
        steps.append(np.where(steps[-1] == merged, kept, steps[-1]))
    for count, expected in [(None, max(steps, key=modularity)), (classes - 5, steps[5])]:
        found = grouping.group_classes(similarity, count)
        assert found.tolist() == np.unique(expected, return_inverse=True)[1].tolist()
