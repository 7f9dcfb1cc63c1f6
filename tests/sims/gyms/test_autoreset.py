"""An environment that writes each observation into one array, under resets in the same step."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from sims.gyms.single import SingleEnv
from tests.gyms import SameStep
from vla.errors import HoneError


class Odometer(gymnasium.Env):
    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(way=spaces.Box(-9, 9, (1,)))

    def __init__(self):
        self.way = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.way[:], self.steps = 0, 0
        return {"way": self.way}, {"way": self.way}

    def step(self, action):
        self.way += action
        self.steps += 1
        return {"way": self.way}, 0.0, False, self.steps == 2, {"way": self.way}


class Copying(Odometer):
    def step(self, action):
        self.way = self.way.copy()
        _, *verdicts, _ = super().step(action)
        last, self.way = self.way, self.way.copy()
        return {"way": last}, *verdicts, {"way": last}


class ResetsItself(Odometer):
    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        if truncated:
            info = self.reset()[1] | {"final_obs": seen, "final_info": info}
        return seen, reward, terminated, truncated, info


class OutOfReach(VectorEnv):
    def __init__(self, kind):
        inner = SyncVectorEnv([kind], autoreset_mode="SameStep")
        self.num_envs, self.reset, self.step = 1, inner.reset, inner.step
        self.action_space, self.observation_space = inner.action_space, inner.observation_space
        self.single_action_space, self.metadata = inner.single_action_space, inner.metadata


@pytest.fixture
def single(monkeypatch):
    made = []

    def single(make, *, vector):
        entry = {"vector_entry_point" if vector else "entry_point": lambda **_: make()}
        spec = gymnasium.envs.registration.EnvSpec("Odometer-v0", **entry)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        made.append(SingleEnv(spec.id, {}, None, vector=vector, renders=False))
        return made[-1]

    yield single
    for own in made:
        own.close()


def ending(env, *actions):
    env.reset(0)
    for action in actions:
        env.step(np.float32([action]))
    return env.found["obs.way"].item(), env.found["info.way"].item()


@pytest.mark.parametrize(
    ("make", "vector"),
    [
        (lambda: SyncVectorEnv([Odometer], autoreset_mode="SameStep"), True),
        (lambda: AsyncVectorEnv([Odometer], autoreset_mode="SameStep"), True),
        (
            lambda: RecordEpisodeStatistics(SyncVectorEnv([Odometer], autoreset_mode="SameStep")),
            True,
        ),
        (lambda: SameStep(Odometer()), False),
        (lambda: OutOfReach(Copying), True),
    ],
)
def test_the_last_observation_and_info_are_the_episodes_own(single, make, vector):
    env = single(make, vector=vector)
    # The first ends where the next begins, as an overwritten one would seem to.
    assert [ending(env, 1, last) for last in (-1, 1, 0.5)] == [(0, 0), (2, 2), (1.5, 1.5)]


@pytest.mark.parametrize(
    ("make", "vector"), [(ResetsItself, False), (lambda: OutOfReach(Odometer), True)]
)
def test_one_that_is_overwritten_out_of_reach_is_refused(single, make, vector):
    env = single(make, vector=vector)
    with pytest.raises(HoneError, match="overwrites its last observation"):
        [ending(env, 1, 1) for _ in range(2)]
