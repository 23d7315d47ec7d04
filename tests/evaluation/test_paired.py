"""The paired bounds and tests, against the exact distributions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, multinomial

from defectflow.evaluation.paired import RateChange, sign_test


@pytest.mark.parametrize("count", [10, 40, 150])
def test_the_bound_of_a_change_covers_it_95_times_in_100(count):
    outcomes = [
        (up, down, count - up - down) for up in range(min(count, 50) + 1) for down in range(min(count - up, 50) + 1)
    ]
    bounds = np.array([RateChange(np.repeat([1.0, -1, 0], outcome)).upper(0.95) for outcome in outcomes])
    for rise, fall in itertools.product([0.005, 0.02, 0.03, 0.06, 0.1, 0.2], [0, 0.005, 0.02, 0.1, 0.2]):
        chances = multinomial.pmf(outcomes, count, [rise, fall, 1 - rise - fall])
        assert chances[bounds < rise - fall].sum() <= 0.05


@given(st.integers(1, 300), st.integers(0, 300))
def test_the_sign_test_is_mcnemars_for_equal_changes(up, down):
    expected = binomtest(up, up + down, alternative="greater").pvalue
    assert sign_test(np.repeat([0.1, -0.1, 0], [up, down, 5])) == pytest.approx(expected, rel=1e-6, abs=1e-12)


@given(st.lists(st.sampled_from([-4, -2, -1, 1, 2, 4]), min_size=1, max_size=10))
def test_the_sign_test_counts_every_way_that_the_changes_could_have_gone(changes):
    sums = [np.dot(signs, changes) for signs in itertools.product([-1, 1], repeat=len(changes))]
    assert sign_test(np.array(changes) / 7) == pytest.approx(np.mean(np.array(sums) >= sum(changes)))
