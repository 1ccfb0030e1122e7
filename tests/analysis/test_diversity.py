import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble.analysis import diversity_of_probabilities, measure_diversity

RIGHT = np.array([list(map(int, member)) for member in ("1111111000", "1111001100", "1110100010")])


def test_the_worked_example():
    found = measure_diversity(RIGHT)
    assert [(pair.first, pair.second) for pair in found.pairs] == [(0, 1), (0, 2), (1, 2)]
    assert [pair.disagreement for pair in found.pairs] == pytest.approx([3 / 10, 2 / 5, 1 / 2])
    assert [pair.yule_q for pair in found.pairs] == pytest.approx([2 / 3, 5 / 11, 0])
    assert [pair.kappa for pair in found.pairs] == pytest.approx([16 / 45, 5 / 23, 0])
    assert (found.disagreement, found.yule_q) == pytest.approx((2 / 5, (2 / 3 + 5 / 11) / 3))
    assert (found.entropy, found.global_kappa, found.difficulty) == pytest.approx((3 / 5, 1 / 6, 8 / 75))
    assert found.histogram == [1, 3, 3, 3]


def test_from_probabilities():
    assert diversity_of_probabilities(np.stack([1 - RIGHT, RIGHT], axis=2), [1] * 10) == measure_diversity(RIGHT)


def test_zero_over_zero_is_undefined():
    found = measure_diversity(np.ones((2, 5)))
    assert (found.disagreement, found.yule_q, found.kappa, found.global_kappa) == (0, None, None, None)


@given(st.lists(st.integers(1, 4), min_size=10, max_size=10))
def test_counts_stand_for_repeated_samples(counts):
    counted, repeated = measure_diversity(RIGHT, counts), measure_diversity(RIGHT.repeat(counts, axis=1))
    assert (counted.pairs, counted.histogram) == (repeated.pairs, repeated.histogram)
    assert (counted.global_kappa, counted.difficulty) == pytest.approx((repeated.global_kappa, repeated.difficulty))
