"""Each new scene, renderer and `max_contacts` compiles kernels, so tests share a few."""

from importlib.util import find_spec

import pytest

from sims.variation import Randomization
from sims.warp.env import WarpConfig
from tests.commands import needed


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    needed(find_spec("mujoco_warp"), "the extra warp")
    return request.param


@pytest.fixture(scope="session")
def randomization():
    return Randomization(
        light_turn=0.6,
        brightness=0.5,
        color=0.2,
        texture=0.7,
        camera_move=0.05,
        camera_turn=0.08,
        mass=4.0,
        friction=1.5,
        latency=0.05,
    )


@pytest.fixture(scope="session")
def plain(device):
    with WarpConfig(num_envs=6, device=device).build() as env:
        yield env


@pytest.fixture(scope="session")
def varied(device, randomization):
    with WarpConfig(num_envs=6, device=device, randomization=randomization).build() as env:
        yield env
