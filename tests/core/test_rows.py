import numpy as np
import pytest

from cascade3wd_core.store import rows

LAYOUT = {"square": ((2,), "int64")}


def squares(cache, numbers, computed, fails_at=None):
    def fill(places, arrays, bar):
        assert fails_at not in numbers[places]
        computed.extend(numbers[places])
        arrays["square"][:] = numbers[places, None] ** 2

    return rows.fetch(cache, "table", numbers.astype(str), LAYOUT, fill, "")["square"]


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(rows, "SEGMENT_ROWS", 8)


@pytest.mark.parametrize("seed", range(3))
def test_each_row_is_computed_once_whatever_is_asked_with_it(cache, seed):
    generator, computed = np.random.default_rng(seed), []
    for _ in range(6):
        numbers = generator.integers(100, size=30)
        column, some = squares(cache, numbers, computed), generator.integers(30, size=(3, 4))
        for index in (some, slice(None), 7):
            np.testing.assert_array_equal(column[index][..., 1], numbers[index] ** 2)
    assert len(computed) == len(set(computed))


def test_an_interrupted_pass_goes_on_and_a_damaged_segment_is_made_again(cache):
    numbers, computed = np.arange(40), []
    with pytest.raises(AssertionError):
        squares(cache, numbers, computed, fails_at=20)
    squares(cache, numbers, computed)
    assert computed == [*numbers]
    for name, path in zip(("square", "ids"), cache.folder.glob("arrays/*"), strict=False):
        (path / f"{name}.bin").write_bytes((path / f"{name}.bin").read_bytes()[:-3])
    assert (squares(cache, numbers, computed)[:][:, 0] == numbers**2).all() and len(computed) == 56
