"""Who may move the arm, and when it holds. Time is the test's own, so the bounds are exact."""

from dataclasses import replace
from math import nan

import numpy as np
import pytest

from real.endpoints import SensorTopic
from real.sensor_feed import SensorFeed, aligned
from real.teleop import TeleopInput
from tests.real.robots import NAMES, Cell, device, robot
from vla.errors import HoneError


def pressing(*buttons, push=0.0):
    return TeleopInput(np.full(6, push), down=frozenset(buttons))


def assert_holds(cell, *, acting):
    """From 200 ms on."""
    for seconds in (0.2, 0.5):
        first = len(cell.commands)
        for _ in range(round(seconds * cell.robot.control_hz)):
            cell.step(cell.onward()) if acting else cell.tick(int(100 / cell.robot.control_hz))
    for command in cell.commands[first:]:
        np.testing.assert_array_equal(command.target, cell.commands[first - 1].target)
        assert not command.twist.any()
    assert cell.safety.control == "nobody"


@pytest.mark.parametrize("name", NAMES)
def test_nothing_is_sent_until_it_is_armed(name):
    cell = Cell(robot(name))
    cell.step(cell.onward())
    assert not cell.commands
    assert cell.arm().step(cell.onward()).control == "policy"
    assert np.abs(cell.at - cell.space.home).max() > 1e-3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lost", ["front", "joints", "teleop", "the policy"])
def test_what_falls_silent_holds_the_arm(name, lost):
    cell = Cell(robot(name)).arm()
    cell.step(cell.onward(0.3))
    cell.silent = {lost}
    for _ in range(round(0.9 * cell.robot.control_hz) * (lost == "teleop")):  # A gamepad has gaps.
        assert cell.step(cell.onward(0.1)).control == "policy"
    assert_holds(cell, acting=lost != "the policy")
    cell.silent = set()
    cell.tick()
    assert cell.step(cell.onward(-1)).control == "policy"


@pytest.mark.parametrize("action", [[nan, 0, 0, 1], [0.01, 0, 0, np.inf], [0.01, 0, 0]])
def test_a_bad_action_holds_at_once_and_spoils_its_step(action):
    cell = Cell(robot("sim")).arm()
    cell.step(cell.onward())
    target, status = cell.commands[-1].target, cell.step(action)
    assert (status.control, bool(status.spoiled)) == ("nobody", True)
    np.testing.assert_array_equal(cell.commands[-1].target, target)


def test_a_device_lost_in_an_intervention_does_not_give_the_arm_to_the_policy():
    cell = Cell(robot("ur")).arm()
    cell.hand = pressing(push=0.5)
    assert cell.step(cell.onward()).taken_over
    cell.silent = {"front"}  # On the same hub, and the first to be missed.
    cell.tick(3)
    cell.silent = {"front", "teleop"}
    assert_holds(cell, acting=True)
    cell.tick(30)
    cell.silent, cell.hand = set(), pressing("arm")  # Found down, and so not pressed.
    assert cell.step(cell.onward()).state == "disarmed"


def test_a_stop_is_latched_and_wins_over_arm():
    cell = Cell(robot("franka")).arm()
    cell.hand = pressing("stop", "arm")
    assert_holds(cell, acting=True)
    assert "Release the stop first" in cell.safety.on_request("arm", cell.now)
    cell.safety.on_request("disarm", cell.now)
    assert cell.tick().state == "stopped"
    cell.safety.on_request("release", cell.now)
    assert cell.tick().state == "disarmed"
    assert cell.arm().step(cell.onward()).control == "policy"


def test_too_much_force_stops_it_and_takes_the_spring_out():
    cell = Cell(robot("franka")).arm()
    cell.blocked = True
    cell.step(cell.onward(-1))
    cell.wrench = np.array([0, 30, 30, 0, 0, 0.0])
    assert (cell.tick().state, "42 N" in cell.tick().reason) == ("stopped", True)
    np.testing.assert_allclose(cell.commands[-1].target[:3], cell.at[:3])


def test_unattended_it_recovers_as_often_as_allowed_and_then_stops():
    own = robot("franka")
    cell = Cell(replace(own, limits=replace(own.limits, recoveries=1))).arm()
    states = []
    for force, ticks in ((50.0, 50), (0.0, 100), (50.0, 50), (0.0, 100)):
        cell.wrench = np.array([force, 0, 0, 0, 0, 0])
        states.append(cell.tick(ticks).state)
    assert states == ["recovering", "armed", "stopped", "stopped"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"hand": pressing(push=0.5)}, "let go of the stick"),
        ({"at": np.array([0.9, 0, 0.2, 0, 0, 0])}, "outside its limits"),
        ({"silent": {"wrist"}}, "wrist (/camera/wrist/color/image_raw/compressed) is stale"),
    ],
)
def test_arming_is_refused_with_the_reason(change, why):
    cell = Cell(robot("franka"))
    vars(cell).update(change)
    cell.tick(20)
    assert why in cell.safety.on_request("arm", cell.now)


def test_a_second_actor_disarms_it():
    cell = Cell(robot("sim")).arm()
    cell.step(cell.onward())
    cell.act(cell.onward(), actor="b")
    assert cell.tick().state == "disarmed"


def test_a_leader_is_followed_only_once_it_has_lined_up():
    cell = Cell(robot("so101"), "leader").arm()
    home = cell.at.copy()
    cell.hand = TeleopInput(joints=home + 0.5, opening=1.0)
    cell.safety.on_request("take_over", cell.now)
    status = cell.step(cell.onward())
    assert (status.control, status.gaps) == ("aligning", pytest.approx([*[-0.5] * 5, 0]))
    assert status.idle
    np.testing.assert_array_equal(cell.at, home)
    cell.hand = TeleopInput(joints=home + 0.05, opening=0.0)
    assert cell.tick().control == "aligning"  # It would drop or crush what it holds.
    cell.hand = TeleopInput(joints=home + 0.05, opening=0.9)
    assert cell.tick().control == "operator"
    cell.hand = TeleopInput(joints=home - 0.5, opening=0.9)
    cell.tick(100)
    np.testing.assert_allclose(cell.at, home - 0.5, atol=1e-6)
    cell.silent = {"front"}
    cell.tick(20)
    cell.silent, cell.hand = set(), TeleopInput(joints=home, opening=0.9)  # It has been put down.
    assert cell.tick(20).control == "aligning"


@pytest.mark.parametrize("name", ["franka", "so101"])
def test_an_arm_that_moved_while_its_driver_was_away_is_not_sent_back(name):
    cell = Cell(robot(name)).arm()
    cell.step(cell.onward())
    cell.silent = {"pose", "joints"}
    cell.tick(20)
    fallen = cell.at = cell.at - 3 * cell.space.lead * (np.arange(len(cell.at)) < 3)
    cell.tick(20)
    cell.silent = set()
    assert cell.step(cell.onward()).state == "disarmed"
    np.testing.assert_allclose(cell.at, fallen)


def test_a_gripper_that_was_opened_after_a_stop_stays_open():
    cell = Cell(robot("franka")).arm()
    cell.step([0, 0, 0, 0, 0, 0, 0])
    for request in ("stop", "release"):
        cell.safety.on_request(request, cell.now)
        cell.tick(20)
    cell.opening = 1.0
    cell.tick()
    cell.arm().tick(5)
    assert cell.opening == 1


def test_a_hold_between_two_looks_is_counted_and_lingering_is_idle():
    cell = Cell(robot("sim")).arm()
    cell.hand = pressing(push=0.5)
    assert not cell.step(cell.onward()).idle
    cell.hand = cell.rest
    assert cell.step(cell.onward()).idle
    cell.tick(30)
    cell.silent = {"front"}
    cell.tick(25)
    cell.silent = set()
    status = cell.step(cell.onward())
    assert (status.spoiled, status.upsets, status.idle) == ("", 1, False)


def test_a_gamepads_buttons_and_triggers_are_read():
    hand = device("gamepad").read([0.5, -1, 0, 0, 0, -1], [1, *[0] * 12, 1], 6)
    assert (hand.stick.tolist(), hand.opening, hand.down) == ([-1, 0.5, 0, 1, 0, 1], 0, {"close"})
    with pytest.raises(HoneError, match="it has 2 axes"):
        device("gamepad").read([0, 0], [], 6)


def test_readings_are_aligned_to_the_slowest_camera():
    feeds = {name: SensorFeed(name, SensorTopic(f"/{name}"), str) for name in ("a", "b", "joints")}
    for name, stamps in {"a": (1.0, 1.03), "b": (1.02, 1.08), "joints": (1.0, 1.04, 1.09)}.items():
        for stamp in stamps:
            feeds[name].add(stamp, stamp, stamp, 50 + stamp)
    assert aligned(feeds, ["a", "b"], 51.1) == {"a": "1.03", "b": "1.02", "joints": "1.04"}
    with pytest.raises(HoneError, match=r"a \(/a\) is stale"):
        aligned(feeds, ["a", "b"], 51.2)


@pytest.mark.parametrize(("stamp", "why"), [(5, "is stale"), (105, "ahead of"), (1, "behind")])
def test_a_stamp_that_repeats_or_jumps_is_ignored(stamp, why):
    feed = SensorFeed("pose", SensorTopic("/pose"), str)
    feed.add(5, "", 5, 50)
    feed.add(stamp, "", 5.2, 50.2)
    assert why in feed.problem(50.2)
