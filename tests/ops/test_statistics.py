import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from nucseg.ops.statistics import compute_sigmoid, compute_weighted_median


@given(st.lists(st.tuples(st.floats(-9, 9), st.integers(1, 5)), min_size=1))
def test_weighted_median_equals_the_lower_median_of_repeated_values(pairs):
    values, weights = map(np.array, zip(*pairs, strict=True))
    repeated = np.sort(values.repeat(weights))
    assert compute_weighted_median(values, weights) == repeated[(len(repeated) - 1) // 2]


def test_sigmoid_matches_scipy_without_overflow():
    log_odds = np.array([-1e4, -3, 0, 2, 1e4])
    np.testing.assert_allclose(compute_sigmoid(log_odds), expit(log_odds), atol=1e-12)
