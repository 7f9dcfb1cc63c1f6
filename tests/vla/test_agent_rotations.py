"""Off-policy agents go the short way round, in an absolute action's rotations."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013

from tests.toys import HEADS, SPEC, StateConfig
from vla import checkpoint
from vla.agents.adapted import adapt
from vla.agents.direct import DirectConfig
from vla.agents.residual import ResidualConfig
from vla.modular import ModularConfig
from vla.spec import ActionSpec

LIMITS = (-1.0, -math.pi), (1.0, math.pi)
POSE = ActionSpec(("x", "yaw"), ("m", "rad"), *LIMITS, "end_effector", False, "base", "none")


def base(action=POSE):
    return ModularConfig(StateConfig(), HEADS["gaussian"], 1).build(replace(SPEC, action=action))


def corrected(policy, proposed, correction):
    row, agent = {"proposed": torch.tensor([proposed])}, policy.agent
    draw = (torch.tensor([correction]) / agent.action_norm.high / agent.scale).atanh()
    return row, draw, agent.action(draw, row)


def test_a_residual_crosses_half_a_turn_and_learns_the_correction_that_it_made(tmp_path):
    checkpoint.save(adapt(base(), ResidualConfig(), None), file := tmp_path / "a.safetensors")
    policy = checkpoint.read(file).policy()
    row, draw, action = corrected(policy, [0.9, 3.1], [0.2, 0.2])
    assert action[0].tolist() == approx([1.0, 3.3 - math.tau])
    choice = policy.chosen(row, action)
    assert choice[0].tolist() == approx([1.0, 3.3 / math.pi])
    assert policy.agent.choice(draw, row)[0].tolist() == approx(choice[0].tolist())


@pytest.mark.parametrize("kind", [{"space": "joint"}, {"relative": True}])
def test_the_limits_of_a_joint_or_of_a_step_stay_limits(kind):
    policy = adapt(base(replace(POSE, **kind)), ResidualConfig(), None)
    assert corrected(policy, [0.0, 3.1], [0.0, 0.2])[2][0, 1] == approx(math.pi)


def test_a_takeover_by_the_opposite_quaternion_is_no_correction():
    unit = ("qw", "qx", "qy", "qz"), ("1",) * 4, (-1.0,) * 4, (1.0,) * 4
    own, q = base(ActionSpec(*unit, "end_effector", False, "base", "none")), torch.full((1, 4), 0.5)
    own.action_norm.fit([torch.cat([q, -q] * 10).numpy()])
    assert adapt(own, ResidualConfig(), None).chosen({"proposed": q}, -q).equal(q)


def test_an_agent_that_acts_alone_averages_its_guides_across_half_a_turn():
    policy, shown = adapt(base(), DirectConfig(), None), np.float32([[0, 3.0], [0, -3.1]])
    policy.agent.action_norm.fit([shown])
    mean = policy.chosen({}, torch.from_numpy(shown)).mean(0)
    assert policy.agent.action_norm.action(mean)[1] == approx((3.0 + math.tau - 3.1) / 2)
    row = policy.encode(policy.observe({}, [0, 0], "go"))
    untrained = policy.sample(row, torch.zeros(1, 2), explore=False).actions
    assert untrained[0, 0, 1].item() == approx((3.0 + math.tau - 3.1) / 2)
