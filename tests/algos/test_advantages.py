import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from algos.on_policy.advantages import Trajectories
from algos.on_policy.gae import chunk_returns, gae, standardize
from algos.on_policy.grpo import GRPO, informative

T, F = True, False


def group_advantages(returns, groups):
    batch = Trajectories(returns, groups, torch.arange(len(returns)), None, None, None, None)
    return GRPO()(batch, None).advantages


@pytest.mark.parametrize(
    ("reward", "bootstrap", "expected"),
    [
        pytest.param(0.0, True, [0.18147, 0.093, 0.097], id="time-out"),
        pytest.param(1.0, False, [0.4702, 0.4, 0.097], id="success"),
        pytest.param(1.0, True, [1.12197, 1.093, 0.097], id="success, bootstrapped"),
    ],
)
def test_gae_on_paper(reward, bootstrap, expected):
    """Two steps end an episode whose last observation is worth 0.7. Another episode follows."""
    rows = [  # reward, value, acted, follows
        (0.0, 0.5, T, T),
        (reward, 0.6, T, bootstrap),
        *([(0.0, 0.7, F, F)] if bootstrap else []),
        (0.0, 0.2, T, T),
        (0.0, 0.3, F, F),
    ]
    rewards, values, acted, follows = map(tensor, zip(*rows, strict=True))
    advantages = gae(rewards, torch.full_like(values, 0.99), values, acted, follows, 0.95)
    assert_close(advantages[acted], tensor(expected), atol=1e-5, rtol=0)


@given(
    st.lists(st.tuples(st.integers(1, 20), st.booleans()), min_size=1, max_size=5),
    st.floats(0, 1),
    st.integers(0, 1000),
)
def test_gae_equals_the_backward_recursion(episodes, lam, seed):
    torch.manual_seed(seed)
    acted = tensor([a for n, boot in episodes for a in [T] * n + [F] * boot])
    follows = tensor([f for n, boot in episodes for f in [T] * (n + boot - 1) + [F]])
    rewards, discounts, values = torch.rand(3, len(acted), dtype=torch.float64)
    expected = torch.zeros_like(values)
    for i in reversed(range(len(acted))):
        if acted[i]:
            onward = values[i + 1] + lam * expected[i + 1] if follows[i] else 0
            expected[i] = rewards[i] + discounts[i] * onward - values[i]
    assert_close(gae(rewards, discounts, values, acted, follows, lam), expected)


def test_a_chunk_is_discounted_by_the_actions_that_ran():
    rewards = tensor([[0.0, 0, 0, 1], [1, 1, 9, 9]])
    reward, discounts = chunk_returns(rewards, tensor([[T, T, T, T], [T, T, F, F]]), 0.5)
    assert reward.tolist() == [0.125, 1.5]
    assert discounts.tolist() == [0.0625, 0.25]


def test_group_advantages_on_paper():
    returns, groups = tensor([5.0, 1, 0, 0, 1, 0, 7]), tensor([0, 1, 0, 0, 1, 0, 2])
    assert_close(group_advantages(returns, groups), tensor([1.5, 0, -0.5, -0.5, 0, -0.5, 0]))
    assert informative(returns, groups).tolist() == [T, F, T, T, F, T, F]


@given(st.floats(0.1, 100), st.floats(-100, 100))
def test_group_advantages_ignore_the_rewards_scale_and_offset(scale, offset):
    returns, groups = tensor([1.0, 0, 0, 1, 3, 2], dtype=torch.float64), tensor([0, 0, 0, 1, 1, 1])
    moved = group_advantages(scale * returns + offset, groups)
    assert_close(moved, group_advantages(returns, groups), atol=1e-4, rtol=0)


def test_standardizing_is_safe_without_variance():
    assert standardize(tensor([2.0, 2.0])).tolist() == [0, 0]
    assert standardize(tensor([2.0])).isfinite().all()
    assert_close(standardize(tensor([1.0, 2, 3])), tensor([-1.0, 0, 1]), atol=1e-4, rtol=0)
