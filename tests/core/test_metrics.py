import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import precision_recall_fscore_support

from cascade3wd_core import metrics
from cascade3wd_core.tables import Table
from tests.helpers import read_csv


def test_ranks_break_ties_as_a_stable_sort_does():
    generator = np.random.default_rng(0)
    scores, labels = generator.integers(3, size=(200, 7)), generator.integers(7, size=200)
    order = np.argsort(-scores, axis=1, kind="stable")
    assert (metrics.label_rank(scores, labels) == (order == labels[:, None]).argmax(axis=1)).all()


def test_intervals_match_scipy():
    before, after = np.random.default_rng(0).random((2, 300)) < [[0.3], [0.2]]
    paired = stats.ttest_rel(100.0 * before, 100.0 * after).confidence_interval()
    exact = stats.binomtest(int(after.sum()), 300).proportion_ci()
    assert metrics.paired_gain(before, after)[1:] == pytest.approx(paired, abs=1e-3)
    assert metrics.rate_interval(after)[1:] == pytest.approx(100 * np.array(exact), abs=1e-3)


def test_repeating_each_photo_changes_no_interval():
    before, after = np.random.default_rng(0).random((2, 60)) < [[0.3], [0.2]]
    units = np.arange(60).repeat(5)
    assert metrics.rate_interval(after[units], units) == metrics.rate_interval(after)
    repeated = metrics.paired_gain(before[units], after[units], units)
    assert repeated == pytest.approx(metrics.paired_gain(before, after), abs=1e-3)


def test_mean_recall_is_over_the_classes_tested():
    found = metrics.summarise(np.eye(4)[[0, 0, 0, 0, 2]], np.array([0, 0, 0, 2, 2]))
    assert (found["top1_error"], found["mean_recall"], found["classes"]) == (20, 75, 2)


def test_class_scores_match_scikit_learn():
    labels, predicted = np.random.default_rng(0).integers(4, size=(2, 100))
    ours = [
        [row[key] for row in metrics.per_class(labels, predicted, [*"abcd"])]
        for key in ("precision", "recall", "f1")
    ]
    theirs = precision_recall_fscore_support(labels, predicted, average=None)[:3]
    np.testing.assert_allclose(ours, 100 * np.array(theirs), atol=1e-3)


def test_softmax_weights_recover_those_that_made_the_labels():
    generator = np.random.default_rng(0)
    scores = generator.normal(size=(5000, 6, 2))
    labels = generator.multinomial(1, special.softmax(scores @ [2.0, 0.5], axis=1)).argmax(axis=1)
    assert metrics.fit_softmax_weights(scores, labels, np.ones(2)) == pytest.approx(
        [2, 0.5], abs=0.1
    )


def test_text_stays_text_in_csv_and_latex(tmp_path):
    names = ["=1+1", "@x", "007", "$x^$ & 5%"]
    Table.of_columns("", {"class": names, "gain": [-1.5] * 4}).write(tmp_path / "table")
    rows = read_csv(tmp_path / "table.csv")
    assert [row["class"] for row in rows] == ["'=1+1", "'@x", "007", "$x^$ & 5%"]
    assert rows[0]["gain"] == "-1.5"
    latex = (tmp_path / "table.tex").read_text()
    assert r"\$x\^{}\$ \& 5\%" in latex and "007" in latex
