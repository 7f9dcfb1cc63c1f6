"""One bad value sets no scale, and a rare true one stays within reach."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.demonstrated import imitated, policy_for, shown, spec_for
from vla.action_coding import ActionCoding
from vla.families.embodiment import Embodiment
from vla.families.normalizer import Normalizer
from vla.transforms import Rescale, Standardize, StandardizeState

STATES = np.random.default_rng(0).uniform(-1, 1, (40, 20, 1))
CLEAN = 0.02 * STATES
MODES = ["mean_std", "min_max", "quantile"]


def spoiled(values, where, value):
    values = values.copy()
    values[where] = value
    return values


def family(actions, states, mode):
    norms = {"state": Normalizer(1, mode), "action": Normalizer(1, mode, clip=mode == "quantile")}
    body = Embodiment(spec_for(actions, states), **norms, state_columns=[0])
    body.fit(shown(actions, states), horizon=1)
    return body


SPIKED = [
    spoiled(CLEAN, np.s_[3, 5], -1.0),
    spoiled(CLEAN, np.s_[3, 5:7, 0], [1e6, -1e6]),
    spoiled(CLEAN, np.s_[3:6, 5], 40.0),
    spoiled(CLEAN, np.s_[3, 5:10], 9999.0),
]
RARE = [
    spoiled(CLEAN / 10, np.s_[3, 5:9], 1.0),
    spoiled(CLEAN / 10, np.s_[:6, 19], 1.0),
    spoiled(0 * CLEAN, np.s_[3, 5], 1.0),
]


@pytest.mark.parametrize("actions", SPIKED)
@pytest.mark.parametrize("held_out", [False, True])
def test_spikes_do_not_set_an_actions_range(actions, held_out):
    coding = ActionCoding(spec_for(actions).action)
    coding.fit(actions[6 * held_out :])
    ends = coding.inverse(torch.tensor([[-9.0], [9.0]]))
    assert ends.ravel().tolist() == pytest.approx([-0.02, 0.02], abs=5e-4)


def test_a_policy_is_as_exact_with_a_spike_in_its_actions_and_in_its_states():
    actions, states = SPIKED[1], spoiled(STATES, np.s_[9, 2], 1e5)
    policy = imitated(policy_for(spec_for(actions, states)), shown(actions, states))
    for state in (-0.8, 0.1, 0.5):
        assert policy.act({}, [state], "go").item() == pytest.approx(0.02 * state, abs=1e-3)


@pytest.mark.parametrize("actions", RARE)
def test_an_action_that_is_held_or_recurs_or_is_the_only_other_stays_within_reach(actions):
    coding, closed = ActionCoding(spec_for(actions).action), torch.ones(1, 1, 1)
    coding.fit(actions)
    assert_close(coding.inverse(coding(closed)), closed)
    for mode in MODES:
        body, state = family(actions, STATES, mode), torch.zeros(1, 1)
        assert_close(body.to_robot(body.from_robot(closed, state), state), closed)


@pytest.mark.parametrize("mode", MODES)
def test_spikes_do_not_set_a_familys_statistics(mode):
    body = family(SPIKED[1], spoiled(STATES, np.s_[9, 2], 1e5), mode)
    clean = family(CLEAN, STATES, mode)
    assert_close(body.action.table, clean.action.table, atol=2e-4, rtol=0)
    assert_close(body.state.table, clean.state.table, atol=1e-2, rtol=0)
    assert body.from_robot(torch.full((1, 1, 1), 1e6), torch.zeros(1, 1)).item() < 6


@given(st.integers(0, 999))
def test_clean_data_is_scaled_to_the_bit_as_by_its_limits_and_its_moments(seed):
    random = np.random.default_rng(seed)
    actions = random.normal(0, 0.3, (5, 30, 4)).clip(-1, 1) * [1, 0.01, 0, 1]
    states = torch.tensor(random.standard_t(3, (150, 5)).clip(-9, 9) / 10).float()
    spec = spec_for(actions, states, low=(-1,) * 4, high=(1,) * 4, space="end_effector")
    policy, plain = policy_for(spec), Standardize(5)
    policy.fit_demonstrations(shown(actions, states.reshape(5, 30, 5).numpy()))
    plain.fit(states)
    x, limits = torch.tensor(actions).float(), Rescale(spec.action.low, spec.action.high)
    assert torch.equal(policy.state_norm(states), plain(states))
    assert torch.equal(policy.action_norm(x), limits(x))
    assert torch.equal(policy.action_norm.inverse(x), limits.inverse(x))


def test_a_rare_state_still_reads_as_far_from_the_rest():
    states = spoiled(CLEAN, np.s_[3, 5], 100.0)
    norm = StandardizeState(spec_for(CLEAN, states))
    norm.fit(torch.tensor(states).flatten(0, 1))
    assert norm(torch.tensor([[0.02], [100.0]])).ravel().tolist() == pytest.approx(
        [1, 10], abs=0.05
    )


def test_with_no_demonstrations_large_states_are_still_told_apart():
    policy = policy_for(spec_for(CLEAN))
    policy.fit_demonstrations([])
    read = policy.state_norm(torch.tensor([[-7.5], [9 + np.e], [-9 - np.e**5]]))
    assert read.ravel().tolist() == pytest.approx([-7.5, 11, -15])
