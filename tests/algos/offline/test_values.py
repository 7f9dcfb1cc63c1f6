"""Advantages and their uses, against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.offline.action_error import held_out_metrics
from algos.offline.awr import WeightedBC, awr_weights
from algos.offline.config import AdvantageConfig, ValuesConfig
from algos.offline.recap import recap_positives
from algos.offline.values import ValueRegression, advantages
from algos.supervised.behaviour_cloning import Examples
from algos.supervised.trainer import SupervisedLearner, fit
from tests.toys import point_policy
from vla.data.columns import returns_to_go
from vla.data.episode import Episode


def episode(states, actions, reward=0.0):
    count = len(actions)
    rewards = np.float32(reward) * (np.arange(count) == count - 1)
    steps, sources = np.arange(count), np.zeros(count, np.uint8)
    return Episode("go", np.float32(actions), np.float32(states), {}, steps, sources, rewards)


def test_a_chunk_is_judged_by_its_rewards_and_the_value_where_it_ends():
    labels = {
        "episode": torch.tensor([0, 0, 0, 0, 1]),
        "step": torch.tensor([0, 1, 2, 3, 0]),
        "return": torch.tensor([0.125, 0.25, 0.5, 1, 0]),
    }
    values = torch.tensor([0.1, 0.2, 0.8, 0.4, 0.3])
    assert advantages(labels, values, 2, 0.5, 0).tolist() == pytest.approx(
        [0.25 * 0.8 - 0.1, 0.25 * 0.4 - 0.2, 0.5 - 0.8, 1 - 0.4, -0.3], abs=1e-6
    )
    assert advantages(labels, values, 2, 0.5, 1).equal(labels["return"] - values)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.integers(1, 3), st.floats(0, 1))
def test_advantages_are_those_of_the_recursion(lengths, chunk, mix):
    random, gamma, columns, expected = np.random.default_rng(0), 0.9, [], []
    for number, length in enumerate(lengths):
        rewards, values = random.random((2, length), np.float32)
        returns = returns_to_go(rewards, gamma)
        steps = sorted({0, *np.flatnonzero(random.random(length) < 0.7).tolist()})
        own = {}
        for step in reversed(steps):
            later = next((other for other in steps if other >= step + chunk), length)
            own[step] = sum(gamma ** (t - step) * rewards[t] for t in range(step, later))
            if later < length:
                own[step] += gamma ** (later - step) * (
                    (1 - mix) * values[later] + mix * own[later]
                )
        columns += [(number, step, returns[step], values[step]) for step in steps]
        expected += [own[step] - values[step] for step in steps]
    *labels, values = map(torch.tensor, zip(*columns, strict=True))
    labels = dict(zip(("episode", "step", "return"), labels, strict=True))
    found = advantages(labels, values, chunk, gamma, mix)
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


def test_weights_grow_by_e_for_each_temperature_of_spreads_up_to_a_limit():
    advantage = torch.tensor([-3.0, 3.0])
    assert awr_weights(advantage, AdvantageConfig(temperature=0.5, max_weight=5)).tolist() == (
        pytest.approx([math.exp(-2), 5])
    )
    assert awr_weights(0 * advantage, AdvantageConfig()).tolist() == [1, 1]


def test_each_task_has_its_own_best_and_takeovers_are_good():
    labels = {"task": torch.tensor([7] * 4 + [9] * 4), "helped": torch.arange(8) == 4}
    good = recap_positives(torch.tensor([5.0, 8, 6, 7, 0, 1, 3, 2]), labels, 0.25)
    assert good.nonzero()[:, 0].tolist() == [1, 4, 6]


def test_no_episode_is_judged_by_a_value_function_that_has_seen_it():
    """The returns are coin tosses, so only learning them by heart could explain any."""
    random, policy = np.random.default_rng(0), point_policy()
    tosses = [episode(random.normal(size=(1, 2)), [[0, 0]], random.integers(2)) for _ in range(24)]
    config = AdvantageConfig(values=ValuesConfig(400, 32, 1e-2, (64, 64)))
    objective = ValueRegression(policy, Examples.of(policy, tosses, gamma=1), config, 24)
    *_, (_, last) = fit(SupervisedLearner(objective, config.values, 0))
    assert last["value_loss"] < 0.3 < 0.8 < last["held_out_value_loss"]
    assert objective.advantages().std() > 0.45


def test_examples_are_drawn_as_often_as_they_weigh():
    policy = point_policy()
    examples = Examples.of(policy, [episode(np.zeros((3, 2)), np.zeros((3, 2)))])
    _, labels = WeightedBC(policy, examples, torch.tensor([1.0, 0, 3])).draw(4000)
    assert (labels["step"].bincount() / 4000).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.03)


def test_the_held_out_error_is_a_share_of_half_the_range():
    policy = point_policy()
    for parameter in policy.head.mean.parameters():
        parameter.data.zero_()
    shown = [episode([[0, 0]], [[0.15, -0.15]]), episode([[0, 0]], [[0.3, 0.3]])]
    examples = replace(Examples.of(policy, shown), micro_batch=1)
    assert held_out_metrics(policy, examples) == pytest.approx(
        {"held_out_loss": 0.625, "held_out_error": 0.75}
    )
    assert held_out_metrics(policy, examples, torch.tensor([1.0, 0]))[
        "held_out_error"
    ] == pytest.approx(0.5)
