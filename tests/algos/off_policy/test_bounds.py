"""The critics' targets are cut to what the reward can add up to."""

import numpy as np
import pytest
import torch

from algos.off_policy.config import CriticsConfig, OffPolicyConfig
from algos.off_policy.sampler import Transitions, transitions
from algos.off_policy.td_target import ValueBounds

_ROW = np.dtype([("reward", "f4"), ("steps", "i4"), ("choice", "f4", (1,))])
_SUMS = ("reward", "discount", "changes", "returns")


def ends_after(*episodes, ends=False, **given):
    """The bounds, once it has seen these episodes' rewards."""
    config = OffPolicyConfig(gamma=0.9, critics=CriticsConfig(**given))
    bounds = ValueBounds(config.critics)
    for rewards in episodes:
        rows = np.zeros(len(rewards) + 1, _ROW)
        rows["reward"][:-1], rows["steps"][:-1] = rewards, 1
        made = transitions(rows, config, ends=ends)
        bounds.widen(Transitions({}, {}, *(torch.from_numpy(made[key].copy()) for key in _SUMS)))
    return bounds(torch.tensor([-1e3, 1e3])).tolist()


@pytest.mark.parametrize("ends", [False, True])
def test_a_sparse_reward_keeps_zero_and_one(ends):
    assert ends_after([0, 0, 0, 1], [0, 0, 0], [0, 1, 0, 0], ends=ends) == [0, 1]


def test_a_dense_reward_may_be_paid_for_ever_though_no_episode_has_earned_that():
    assert ends_after([0.2] * 4) == pytest.approx([0, 2])
    assert ends_after([-1] * 4, [0.5] * 4, [0] * 4) == pytest.approx([-10, 5])
    assert OffPolicyConfig().unreachable_return([-1, 5, 5]) is None


def test_a_reward_that_is_paid_once_counts_once():
    assert ends_after([0, 0, 10], [0, 0, -2], ends=True) == [-2, 10]


def test_bounds_that_were_set_hold():
    assert ends_after([-1] * 4, [1] * 4, low=-5, high=0) == [-5, 0]
    assert ends_after([0, 1], low=-5, high=None) == [-5, 1e3]
