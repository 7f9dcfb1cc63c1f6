from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sims import rotations
from sims.control import Carry
from sims.twin.env import TwinConfig
from sims.twin.scene_edits import TwinDynamics
from tests.twins import STORED
from vla.data.start import Start

STEP = torch.tensor([[0.04, 0, 0, 0, 0, 0.2]])


def at(steps):
    turn = rotations.from_rotvec(steps * STEP[:, 3:])
    world = SimpleNamespace(tool_position=steps * STEP[:, :3], tool_quaternion=turn)
    return SimpleNamespace(world=world)


@pytest.mark.parametrize(("moved", "next_asks"), [(1, 1), (0.75, 1.25), (0.25, 1.25), (0, 1)])
def test_what_is_left_is_carried_over_up_to_what_was_moved(moved, next_asks):
    carry = Carry(at(0))
    torch.testing.assert_close(carry(at(0), STEP), STEP)
    torch.testing.assert_close(carry(at(moved), STEP), next_asks * STEP)


def test_nothing_is_carried_into_a_new_episode():
    carry = Carry(at(0))
    carry(at(0), STEP)
    carry.begin(torch.tensor([0]))
    torch.testing.assert_close(carry(at(0.5), STEP), STEP)


def test_a_sluggish_twin_that_carries_covers_all_that_was_asked():
    sim = TwinConfig(twin=str(STORED), num_envs=1, cameras=(), randomize=False)
    actions = torch.tensor([[[0, 0.02, 0, 1]] * 5 + [[0, 0, 0, 1]] * 5])

    def covered(carries):
        dynamics = TwinDynamics(lag=0.04, gain=0.6, carries=carries)
        with sim.build_from(replace(sim.described, dynamics=dynamics)) as env:
            env.reset([Start(env.tasks[0].name, 0)])
            began, step = env.observe().state[0, 1], env.step(actions)
        torch.testing.assert_close(step.executed, actions)
        return float(step.state[0, -1, 1] - began)

    assert covered(False) < 0.085
    assert covered(True) == pytest.approx(0.1, abs=0.002)
