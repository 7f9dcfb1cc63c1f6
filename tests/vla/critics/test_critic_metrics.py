import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vla.critics.metrics import accumulated, auc, calibration_error, mean, ranks, voc


def test_each_step_is_a_share_of_what_remained():
    assert accumulated([0.5, 0.5, -1, 0, 1]) == pytest.approx([0, 0.5, 0.75, 0.5, 0.5, 1])


def test_voc_is_spearmans_correlation_with_time():
    assert voc([0, 0.2, 0.1, 0.9]) == pytest.approx(1 - 6 * 2 / (4 * 15))
    assert voc([3, np.nan, 2, 1]) == pytest.approx(-1)
    assert np.isnan([voc([0.5, 0.5]), voc([1]), voc([np.nan] * 3)]).all()
    assert ranks(np.array([5, 1, 5, 0])).tolist() == [2.5, 1, 2.5, 0]


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=12))
def test_auc_counts_the_pairs_that_are_in_order(cases):
    pairs = [(a > b) + (a == b) / 2 for a, won in cases if won for b, too in cases if not too]
    found = auc([score for score, _ in cases] + [np.nan], [won for _, won in cases] + [True])
    assert found == pytest.approx(mean(pairs), nan_ok=True)


def test_calibration_error_weighs_each_bin_by_its_frames():
    probabilities, truth = [0.25] * 4 + [1.0, 1.0, np.nan], [1, 0, 0, 0, 1, 0, 1]
    assert calibration_error(probabilities, truth) == pytest.approx(0.5 * 2 / 6)
