import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from algos.evaluation import held_out
from algos.rollout.actors import Actor, ExpertActor
from algos.rollout.collector import LocalCollector
from algos.rollout.episodes import Keep, roll_out
from sims.mujoco.env import MujocoConfig
from tests.toys import FlatReward, PointConfig, point_policy
from vla.data.episode import Source
from vla.modular import ModularConfig


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 20), st.booleans())
def test_each_start_is_played_once_and_alike_on_any_number_of_envs(envs, chunk, count, watched):
    torch.manual_seed(0)
    policy, alone, batch = point_policy(chunk), *(PointConfig(n).build() for n in (1, envs))
    starts, keep = held_out(alone.tasks, count, 0), Keep(True, "timeout")
    expected = roll_out(alone, Actor(policy, alone, explore=True), starts, keep)
    watch = (lambda mask, episode: None) if watched else None  # It makes envs step singly.
    got = roll_out(batch, Actor(policy, batch, explore=True), starts, keep, watch=watch)
    assert got.starts == starts
    assert_close(got.outcome, expected.outcome)
    made = (got.decisions, expected.decisions)
    assert_close(*(vars(own) | {"features": own.features.read(policy)} for own in made))


def test_the_real_simulator_plays_alike_on_any_number_of_envs_and_threads(env):
    starts = held_out(env.tasks, 7, 3)
    with MujocoConfig(num_envs=3).build(1) as small:
        few, many = (roll_out(e, ExpertActor(e), starts, Keep(frames="all")) for e in (small, env))
    assert_close(few.outcome, many.outcome, atol=1e-5, rtol=0)
    for name, frames in few.frames.columns["images"].items():
        assert (frames != many.frames.columns["images"][name]).float().mean() < 1e-3


def test_frames_are_rendered_only_when_the_policy_decides(env, monkeypatch):
    drawn, render = [], env.physics.render
    monkeypatch.setattr(env.physics, "render", lambda m: drawn.append(int(m.sum())) or render(m))
    policy = ModularConfig(chunk=4).build(env.spec)
    rollout = roll_out(env, Actor(policy, env, explore=False), held_out(env.tasks, 5, 0))
    assert rollout.outcome["length"].tolist() == [48] * 5
    assert drawn == [5] * 12


def test_recorded_episodes_replay_in_the_simulator(env):
    starts = held_out(env.tasks, 2, 0)
    episode = roll_out(env, ExpertActor(env), starts, Keep(frames="all")).episodes()[1]
    episode.check(env.spec)
    assert (episode.success, episode.ending, episode.start) == (True, "terminated", starts[1])
    assert episode.frame_steps.tolist() == list(range(len(episode) + 1))
    assert (episode.sources == Source.EXPERT).all()
    assert episode.rewards.tolist() == [0] * (len(episode) - 1) + [1]

    env.reset([episode.start] * env.num_envs)
    assert np.array_equal(env.observe().images["front"][0], episode.frames["front"][0])
    step = env.step(torch.tensor(episode.actions).expand(env.num_envs, -1, -1))
    assert_close(step.state[0], torch.tensor(episode.states[1:]), atol=1e-3, rtol=0)


def test_a_reward_model_may_ask_for_frames_and_is_told_the_weights_version(env):
    class Looking(FlatReward):
        needs_frames = True

        def __call__(self, episodes):
            seen.extend(episodes)
            return super().__call__(episodes)

    seen, policy = [], ModularConfig(chunk=16).build(env.spec)
    collector = LocalCollector(env, policy, Looking(0.5), "never")
    collector.set_weights(policy.trainable(), version=7)
    rollout = collector.collect(held_out(env.tasks, 2, 0))
    assert rollout.returns.tolist() == [24, 24]
    assert [(e.frame_steps.tolist(), e.policy_version) for e in seen] == [([0, 16, 32, 48], 7)] * 2


def test_a_collector_with_a_policy_of_its_own_takes_the_weights_it_is_given():
    env, learned = PointConfig().build(), point_policy()
    starts = held_out(env.tasks, 4, 0)
    own, shared = (LocalCollector(env, p, FlatReward(), "never") for p in (point_policy(), learned))
    with pytest.raises(AssertionError):
        assert_close(own.collect(starts).outcome, shared.collect(starts).outcome, equal_nan=True)
    own.set_weights(learned.trainable(), 1)
    assert_close(own.collect(starts).outcome, shared.collect(starts).outcome, equal_nan=True)
