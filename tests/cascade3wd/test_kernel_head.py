import jax
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from cascade3wd import heads
from cascade3wd.policies import Verdict
from cascade3wd.stages.evidence import flatters
from cascade3wd.stages.observations import Observations
from cascade3wd.training import solving
from cascade3wd_core import strangers
from cascade3wd_core.strangers import Limits

SCOPES = np.zeros((1, 6), np.int32)
MEANS = np.random.default_rng(0).normal(size=(8, 24))


def blobs(seed, count, classes=range(6), noise=1.0):
    generator = np.random.default_rng(seed)
    labels = generator.choice(classes, count)
    return np.float32(
        40 * (MEANS[labels] + noise * generator.normal(size=(count, 24))) + 300
    ), labels


def solved(embeddings, labels, units=None, anchors=None):
    everyone = np.arange(len(labels))
    units = everyone if units is None else units
    return solving.solve(embeddings, labels, units, everyone[:anchors], SCOPES)


def read(head, embeddings):
    return jax.device_get(head(embeddings, SCOPES))


def test_held_out_answers_are_those_of_a_fit_without_the_photos_unit():
    embeddings, labels = blobs(0, 60)
    units = np.random.default_rng(0).integers(25, size=60)
    head, held_out = solved(embeddings, labels, units)
    for unit in np.unique(units):
        own, others = head.anchors[units == unit], head.anchors[units != unit]
        refit = KernelRidge(solving.PENALTY, kernel="rbf", gamma=0.5)
        scores = refit.fit(others, np.eye(6)[labels[units != unit]]).predict(own)
        expected = jax.nn.softmax(head.sharpness * heads.evidence(scores))
        np.testing.assert_allclose(held_out.probabilities[units == unit, 0], expected, atol=1e-3)
        familiarity = strangers.familiarity(scores, own @ others.T)
        np.testing.assert_allclose(held_out.familiarity[units == unit], familiarity, atol=1e-4)


def test_photos_beyond_the_anchors_still_teach():
    (embeddings, labels), (new, truth) = blobs(0, 3000, noise=2), blobs(1, 3000, noise=2)
    fits = solved(embeddings[:100], labels[:100]), solved(embeddings, labels, anchors=100)
    few, many = (np.mean(read(f[0], new).probabilities[:, 0].argmax(1) != truth) for f in fits)
    assert many < 0.8 * few


def test_untaught_classes_are_refused_and_few_known_photos_are():
    head, held_out = solved(*blobs(0, 600, noise=0.6))
    limits = Limits.fit(held_out.familiarity)
    known, unknown = (read(head, blobs(1, 1000, c, 0.6)[0]).familiarity for c in (range(6), [6, 7]))
    assert np.mean(known < limits.refused) < 0.05 and np.mean(unknown < limits.refused) > 0.75
    assert limits.refused < limits.wary <= np.quantile(held_out.familiarity, 0.15)


@pytest.mark.parametrize("shots", [1, 4])
def test_bursts_that_no_unit_ties_together_are_not_tuned_on(shots):
    embeddings, labels = (np.repeat(x, shots, axis=0) for x in blobs(0, 400 // shots))
    embeddings += (
        15 * np.random.default_rng(0).normal(size=embeddings.shape).astype("f4") * (shots > 1)
    )
    head, held_out = solved(embeddings, labels)
    training, validation = (
        Observations((Verdict(None, familiarity=readout.familiarity),), None, None, None)
        for readout in (held_out, read(head, blobs(1, 100)[0]))
    )
    assert flatters(training, validation) == (shots > 1)


@pytest.mark.parametrize(
    ("unusual", "photos", "warns"),
    [(0, 0, False), (2, 2, False), (8, 10, True), (2000, 10_000, False), (40, 100, True)],
)
def test_only_a_clear_shift_is_reported(unusual, photos, warns):
    assert bool(strangers.shift_warning(unusual, photos)) == warns


def test_one_photo_a_class_still_gives_sure_answers():
    head, _ = solved(np.float32(40 * MEANS[:6] + 300), np.arange(6))
    new, truth = blobs(1, 100, noise=0.3)
    assert read(head, new).probabilities[range(100), 0, truth].mean() > 0.8


def test_a_class_without_an_anchor_is_learnt_and_is_not_taken_for_a_stranger():
    generator, labels = np.random.default_rng(0), np.tile(np.arange(40), 5)
    centres, scopes = generator.standard_normal((40, 16)), np.zeros((1, 40), np.int32)
    known, new = np.float32(centres[labels] + 0.1 * generator.standard_normal((2, 200, 16)))
    anchors = np.flatnonzero(labels < 30)
    head, _ = solving.solve(known, labels, np.arange(200), anchors, scopes)
    readout = head(new, scopes)
    assert (readout.probabilities[:, 0].argmax(axis=1) == labels).all()
    assert readout.familiarity[labels >= 30].min() > 0.3
