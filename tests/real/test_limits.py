"""Whatever is asked of the safety controller, its commands keep to the limits."""

from dataclasses import replace
from math import pi

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mujoco import mju_quat2Mat

from real.geometry import from_rotvec, multiply, to_rotvec
from real.safety.workspace import workspace_of
from real.teleop import TeleopInput
from tests.real.robots import NAMES, Cell, robot

TINY = 1e-9
number = st.one_of(st.floats(-0.1, 0.1), st.floats(), st.sampled_from([pi, -pi, pi - TINY, 1e308]))
push = st.one_of(st.none(), st.lists(st.floats(-1, 1), min_size=6, max_size=6))
move = st.tuples(st.lists(number, min_size=7, max_size=7), push, st.booleans(), st.integers(1, 8))
home = st.tuples(st.sampled_from(np.eye(3).tolist()), st.sampled_from([0, pi, -pi, pi - 0.01]))


def matrix(quaternion):
    flat = np.zeros(9)
    mju_quat2Mat(flat, quaternion)
    return flat.reshape(3, 3)


def turned(name, axis, angle):
    own = robot(name)
    turn = from_rotvec(angle * np.array(axis)).tolist()
    return replace(own, home=(*own.home[:3], *turn)) if own.cartesian else own


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=25)
@given(moves=st.lists(move, min_size=1, max_size=6), home=home)
def test_no_actions_give_a_command_outside_the_limits(name, moves, home):
    own = turned(name, *home)
    centre, size = workspace_of(own).home, 1.5 * workspace_of(own).step  # Walls within two steps.
    near = replace(own.limits, low=tuple(centre - size), high=tuple(centre + size))
    cell = Cell(replace(own, limits=near)).arm()
    space, hz, last = cell.space, own.command.hz, cell.space.home
    for action, stick, cell.blocked, repeats in moves:
        cell.hand = TeleopInput(np.array(stick[: len(last)])) if stick else cell.rest
        for tick in range(repeats * 3):
            if not tick % 3:
                cell.act(action[: len(own.action_names)])
            before = cell.at
            assert cell.tick().state == "armed"
            point, command = space.point(cell.commands[-1].target), cell.commands[-1]
            assert (space.low - TINY <= point).all()
            assert (point <= space.high + TINY).all()
            assert (np.abs(point - before) <= space.lead + space.load_offset[1] + TINY).all()
            assert (np.abs(point - last) <= space.speed / hz + TINY).all()
            assert (np.abs(point - space.home)[~space.free] < 0.01).all()
            assert command.opening is None or 0 <= command.opening <= 1
            if own.command.kind == "twist":
                twist = cell.tool_twist(command)
                assert (
                    np.linalg.norm(twist.reshape(2, 3), axis=1) <= space.speed[::3] + 1e-3
                ).all()
                left_standing = space.moved(before, twist * own.command.timeout)
                assert np.abs(left_standing - space.clamp(left_standing)).max() < 1e-3
            last = point


@given(home=home, turn=st.lists(st.floats(-1.7, 1.7), min_size=3, max_size=3), flip=st.booleans())
def test_a_pose_near_half_a_turn_has_no_seam(home, turn, flip):
    space, turn = workspace_of(own := turned("franka", *home)), np.array(turn)
    pose = space.target(np.array([0.5, 0, 0.2, *turn]))
    expected = matrix(from_rotvec(turn)) @ matrix(np.array(own.home[3:]))
    np.testing.assert_allclose(matrix(pose[3:]), expected, atol=1e-9)
    pose[3:] *= -1 if flip else 1
    np.testing.assert_allclose(space.point(pose)[3:], turn, atol=1e-9)


def test_two_quarter_turns_are_a_third_of_one_about_the_diagonal():
    both = multiply(from_rotvec(np.array([0, 0, pi / 2])), from_rotvec(np.array([pi / 2, 0, 0])))
    np.testing.assert_allclose(to_rotvec(both), np.full(3, 2 * pi / 3 / 3**0.5))


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=12)
@given(seed=st.integers(0, 2**16), part=st.integers(0, 2))
def test_a_stored_intervention_replayed_repeats_the_motion(name, seed, part):
    """The stick moves `part` of the way through each step, and the policy pulls the other way."""
    rng, first, again = np.random.default_rng(seed), Cell(robot(name)), Cell(robot(name))
    ticks = round(first.robot.command.hz / first.robot.control_hz)
    first.arm(), again.arm()
    first.hand = TeleopInput(np.zeros(len(first.at)), down=frozenset({"hold"}))
    for _ in range(4):
        first.act(first.onward(-1))
        first.tick(part * ticks // 6)
        stick, opening = rng.uniform(-1, 1, len(first.at)), float(rng.integers(2))
        first.hand = replace(first.hand, stick=stick, opening=opening)
        stored = first.tick(ticks - part * ticks // 6)
        assert stored.taken_over
        assert not again.step(stored.executed).taken_over
    first.hand = replace(first.hand, stick=first.rest.stick)
    for cell in (first, again):
        cell.tick(25)
    assert np.abs(first.at - first.space.home).max() > 0.05 * first.space.step.min()
    assert (np.abs(again.at - first.at) <= 0.15 * first.space.step).all()
    assert again.opening == first.opening


def test_an_arm_that_trails_still_covers_each_step():
    cell = Cell(robot("franka"), stiffness=0.25).arm()
    for _ in range(8):
        cell.step([0.01, 0, 0, 0, 0, 0, 1])
    cell.tick(40)
    assert cell.at[0] - cell.space.home[0] == pytest.approx(0.08, abs=1e-3)


def test_an_arm_that_sags_does_not_sink():
    cell = Cell(robot("franka")).arm()
    for tick in range(300):
        cell.at[2] -= 0.0015  # At rest, it is 3 mm below its target.
        if not tick % 10:
            cell.act([0, 0, 0, 0, 0, 0, 1])
        cell.tick()
    assert cell.at[2] == pytest.approx(0.2, abs=0.004)


def test_pushing_against_an_object_winds_nothing_up():
    cell = Cell(robot("franka")).arm()
    cell.blocked = True
    for _ in range(10):
        cell.step([0, 0, -0.005, 0, 0, 0, 1])
    assert cell.commands[-1].target[2] == pytest.approx(cell.at[2] - 0.005 - cell.space.sag[2])


def test_what_a_twist_cannot_keep_up_with_is_not_executed():
    cell = Cell(robot("ur")).arm()
    cell.blocked = True
    executed = [cell.step([0, 0, -0.005, 0, 0, 0, 1]).executed[2] for _ in range(10)]
    assert sum(executed) == pytest.approx(-cell.space.lead[2])


@pytest.mark.parametrize("seed", range(4))
def test_no_joint_targets_take_the_fingertips_out_of_their_box(seed):
    cell, rng = Cell(robot("so101"), "leader").arm(), np.random.default_rng(seed)
    space, tool = cell.space, cell.robot.tool
    for _ in range(4):
        wanted = rng.uniform(space.low, space.high)
        wanted[1:3] = np.abs(wanted[1:3]) * [1, rng.choice([-1, 1])]  # Mostly into the table.
        for _ in range(30):
            assert cell.step([*wanted, 1]).state == "armed"
    tips = np.array([space.fingertips(command.target) for command in cell.commands])
    assert -0.02 < np.maximum(tool.low - tips, tips - tool.high).max() < 1e-4


def test_a_jaw_that_swings_below_the_box_is_no_reason_to_stop():
    """Stretched out and tilted, it takes the wrist more than `lead` to lift that jaw by 2 cm."""
    space, tilted = workspace_of(robot("so101")), np.array([-0.774, 1.404, -1.672, 1.325, -2.582])
    space.set_opening(0.5)
    assert (np.abs(space.clamp(tilted) - tilted) > space.lead).any()
    assert not space.far_outside(tilted)
    assert space.far_outside(tilted + np.array([0, 0.2, 0, 0, 0]))
    assert space.far_outside(np.array([2.2, *space.home[1:]]))
