"""Rotations, IK and the Panda, against their laws, MuJoCo's own answers and the data sheet."""

import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sims import ik, rotations
from sims.mjcf import ARM, build_spec
from sims.robots.arm import Arm
from sims.robots.load import load

MODEL = build_spec(load(Arm()), (), 0.01).compile()
# Franka's modified Denavit-Hartenberg table (a, d, alpha / pi) and joint limits.
TABLE = [
    (0, 0.333, 0, -2.8973, 2.8973),
    (0, 0, -0.5, -1.7628, 1.7628),
    (0, 0.316, 0.5, -2.8973, 2.8973),
    (0.0825, 0, 0.5, -3.0718, -0.0698),
    (-0.0825, 0.384, -0.5, -2.8973, 2.8973),
    (0, 0, 0.5, -0.0175, 3.7525),
    (0.088, 0, 0.5, -2.8973, 2.8973),
]
JOINTS = st.tuples(*(st.floats(low, high) for *_, low, high in TABLE))
ROTVECS = st.tuples(*[st.floats(-1.8, 1.8)] * 3).map(lambda v: torch.tensor(v, dtype=torch.float64))


def posed(joints):
    data = mujoco.MjData(MODEL)
    data.qpos[:7] = joints
    mujoco.mj_forward(MODEL, data)
    return data


def jacobian(data):
    parts = data.body(ARM + "tool").xpos, data.xanchor[:7], data.xaxis[:7]
    return ik.jacobian(*(torch.tensor(part)[None] for part in parts))


def link(a, d, alpha, theta):
    ca, sa, ct, st_ = np.cos(alpha), np.sin(alpha), np.cos(theta), np.sin(theta)
    about_x = [[1, 0, 0, a], [0, ca, -sa, 0], [0, sa, ca, 0], [0, 0, 0, 1]]
    about_z = [[ct, -st_, 0, 0], [st_, ct, 0, 0], [0, 0, 1, d], [0, 0, 0, 1]]
    return np.array(about_x) @ np.array(about_z)


@given(JOINTS)
def test_the_tool_is_where_the_published_kinematics_put_it(joints):
    links = [link(a, d, np.pi * al, q) for (a, d, al, *_), q in zip(TABLE, joints, strict=True)]
    pose = np.linalg.multi_dot([*links, link(0, 0.107 + 0.1034, 0, -np.pi / 4)])
    tool = posed(joints).body(ARM + "tool")
    assert tool.xpos == pytest.approx(pose[:3, 3], abs=1e-8)
    assert tool.xmat == pytest.approx(pose[:3, :3].ravel(), abs=1e-8)


def test_the_limits_are_the_published_ones():
    assert MODEL.jnt_range.tolist() == [list(row[3:]) for row in TABLE] + [[0, 0.04]] * 2
    assert MODEL.actuator_forcerange[:7, 1].tolist() == [87] * 4 + [12] * 3


@given(JOINTS)
def test_the_jacobian_is_mujocos(joints):
    data, (linear, angular) = posed(joints), np.zeros((2, 3, MODEL.nv))
    mujoco.mj_jacBody(MODEL, data, linear, angular, MODEL.body(ARM + "tool").id)
    assert_close(jacobian(data)[0], torch.tensor(np.vstack([linear, angular])[:, :7]))


@given(ROTVECS, ROTVECS)
def test_ik_gives_the_twist_whatever_posture_is_asked_for(move, turn):
    jac, twist = jacobian(posed(Arm().home)), 0.01 * torch.cat([move, turn])[None]
    change = ik.solve(jac, twist, torch.full((1, 7), 0.1, dtype=torch.float64), damping=1e-5)
    assert_close((jac @ change[..., None])[..., 0], twist, atol=1e-7, rtol=0)


@given(JOINTS)
def test_ik_is_bounded_even_at_singularities(joints):
    twist, rest = torch.full((1, 6), 0.01).double(), torch.zeros(1, 7).double()
    for pose in (joints, [0.0] * 7):
        assert ik.solve(jacobian(posed(pose)), twist, rest, 0.02).norm() <= twist.norm() / 0.04


def test_limiting_keeps_the_direction():
    limited = ik.limit(torch.tensor([[4.0, -1.0], [0.5, 0.5]]), torch.tensor([2.0, 1.0]))
    assert limited.tolist() == [[2, -0.5], [0.5, 0.5]]


@given(ROTVECS, ROTVECS)
def test_rotations_keep_their_laws_and_mujocos_order(a, b):
    p, q, product = rotations.from_rotvec(a), rotations.from_rotvec(b), np.zeros(4)
    mujoco.mju_mulQuat(product, p.numpy(), q.numpy())
    assert_close(rotations.multiply(p, q), torch.tensor(product))
    assert_close(rotations.to_rotvec(p), a)
    assert_close(rotations.to_rotvec(-p), a)
    assert_close(rotations.multiply(p, rotations.inverse(p)), torch.eye(4).double()[0])
