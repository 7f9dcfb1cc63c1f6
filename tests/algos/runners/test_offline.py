"""The main job, called from Python."""

from dataclasses import dataclass

import pytest

from algos.jobs.train_sim import TrainSimConfig, train_sim
from algos.on_policy.config import OnPolicyConfig
from algos.supervised.behaviour_cloning import ImitationConfig
from tests.toys import FlatReward, PointConfig, point_policy
from vla.errors import HoneError


def test_it_needs_no_command_line(tmp_path):
    config = TrainSimConfig(
        out=tmp_path,
        sim=PointConfig(),
        policy=point_policy().config,
        imitation=ImitationConfig(steps=0),
        algo=OnPolicyConfig(iterations=1, episodes=8),
    )
    assert train_sim(config)["episodes"] == 8


def test_a_config_made_in_python_is_checked_before_anything_runs(tmp_path):
    @dataclass
    class Hidden(FlatReward):
        pass

    with pytest.raises(HoneError, match="algo.advantage cannot be 'grpo'. Did you mean 'group'"):  # noqa: RUF043
        train_sim(TrainSimConfig(tmp_path / "run", algo=OnPolicyConfig(advantage="grpo")))
    with pytest.raises(HoneError, match="at the top level of a module"):
        train_sim(TrainSimConfig(tmp_path / "run", reward=Hidden()))
    assert not list(tmp_path.iterdir())
