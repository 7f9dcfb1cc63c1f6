from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sims.gym import GymEnv
from sims.tasks.pick_place import PickPlace
from vla.errors import HoneError

IDS = [name for name in gymnasium.registry if name.startswith("Hone/") and "Plate" in name]


@pytest.mark.filterwarnings("ignore:.*Box")  # Advice on ranges; ours are in metres.
def test_gymnasiums_own_checker_accepts_it():
    with gymnasium.make("sims.gym:Hone/RedCubeOnYellowPlate-v0", render_mode="rgb_array") as env:
        check_env(env.unwrapped)
        env.reset()
        assert env.render().shape == (256, 256, 3)


@pytest.mark.parametrize("name", IDS)
def test_each_task_can_be_solved_through_gymnasium(name):
    with gymnasium.make(name, image_size=16) as env:
        observation, info = env.reset(seed=1)
        assert observation["wrist"].shape == (16, 16, 3)
        assert info["instruction"].split()[2].title() in name
        terminated = truncated = False
        while not (terminated or truncated):
            action = env.unwrapped.sim.expert()[0].numpy()
            _, reward, terminated, truncated, info = env.step(action)
    assert (reward, terminated, truncated, info["is_success"]) == (1, True, False, True)


def test_a_vector_env_times_out_and_goes_on():
    with closing(gymnasium.make_vec(IDS[0], 2, image_size=8)) as envs:
        envs.reset(seed=0)
        cut = [envs.step(np.zeros((2, 4), np.float32))[3].all() for _ in range(52)]
    assert np.flatnonzero(cut).tolist() == [47]


def test_a_task_is_checked_as_in_any_config():
    with pytest.raises(HoneError, match="max_steps of at least 1"):
        GymEnv(PickPlace(max_steps=0))
