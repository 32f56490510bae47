import numpy as np
import pytest

from cascade3wd import selection


@pytest.mark.parametrize(
    ("images", "classes", "expected"),
    [(300, 10, 300), (6000, 10, 5000), (30_000, 37, 12_000), (30_000, 1000, 30_000)],
)
def test_only_a_large_set_is_cut(images, classes, expected):
    assert selection.size(0.4, images, classes) == expected


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_has_every_class_and_mostly_doubtful_photos(seed):
    generator = np.random.default_rng(seed)
    labels, confidence = generator.integers(8, size=500), generator.random(500)
    labels[-1], confidence[-1] = 8, 1  # A class of one photo, about which the base has no doubt.
    chosen = selection.choose(confidence, labels, 100, seed)
    assert len(set(chosen)) == 100 and set(labels[chosen]) == set(labels)
    assert 0.15 < np.median(confidence[chosen]) < 0.33 and confidence[chosen].max() > 0.8
