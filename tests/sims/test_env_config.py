"""What shared code asks of any simulator's settings."""

from dataclasses import dataclass

import pytest

from sims.env import EnvConfig
from sims.gyms.env import GymnasiumConfig
from sims.mujoco.env import MujocoConfig
from vla.errors import HoneError


@dataclass
class Minimal(EnvConfig):
    size: int = 3

    def build(self, threads):
        raise NotImplementedError


@dataclass
class Batched(Minimal):
    num_envs: int = 8


def test_a_users_config_needs_only_build():
    assert (Minimal().env_count(), Minimal().single()) == (None, Minimal())
    assert (Batched().env_count(), Batched(size=5).single()) == (8, Batched(5, 1))
    assert not Minimal.labels_objects
    assert Minimal().missing_setup() == []


def test_a_shift_is_not_trained_on():
    MujocoConfig().require_trainable()
    with pytest.raises(HoneError, match="held out for evaluate"):
        MujocoConfig(shift="light").require_trainable()


def test_a_python_environment_that_is_not_set_up_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HONE_SIM_HOME", str(tmp_path))
    assert GymnasiumConfig().missing_setup() == []
    (message,) = GymnasiumConfig(recipe="ogbench").missing_setup()
    assert message.endswith("hone setup-sim ogbench")
