"""The safety controller against the simulated drivers, on their own clock."""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from real.client import homing, robot_client
from real.client.adapter import RobotAdapter
from real.endpoints import Call, ControllerConfig, SensorTopic
from real.robot_setup import RobotSetup
from real.safety.config_checks import reject_unsafe_config
from real.safety.first_run import FirstRunCheck
from real.safety.gripper import GripperClient
from real.safety.transport import CallReply
from tests.commands import ROOT
from tests.real.robots import Cell, robot
from vla.data.start import Start
from vla.errors import HoneError

sys.path.append(str(ROOT / "benchmarks"))
from _cell import VirtualCell, shipped
from _driver_drills import ALL, DRILLS, UP, answer_truthfully, armed, at_the_cube, cube_of, strayed


@pytest.fixture
def cell():
    with torch.inference_mode(), ExitStack() as stack:
        yield lambda name, **changes: stack.enter_context(
            closing(VirtualCell(replace(shipped(name), **changes)))
        )


@pytest.mark.parametrize(
    ("name", "own"), [(name, own) for name, (_, robots) in DRILLS.items() for own in robots]
)
def test_drill(cell, name, own):
    DRILLS[name][0](cell(own))


def checked(own, on_close=lambda: None):
    own.start(recheck=True)
    own.wait(0.3)
    assert own.ask("arm") == ""
    own.wait(0.1)
    return answer_truthfully(own, on_close)


def hand_it_a_cube(own):
    """It appears between the fingers, and floats there until they have closed."""
    physics = own.driver.arm.env.physics
    joint = physics.model.joint(
        physics.model.body(next(iter(own.driver.truth()["objects"]))).jntadr[0]
    )
    own.ask("close")
    for _ in range(40):
        physics.data.qpos[joint.qposadr[0] :][:7] = [*own.tip, 1, 0, 0, 0]
        physics.data.qvel[joint.dofadr[0] :][:6] = 0
        own.wait(0.01)


@pytest.mark.parametrize("name", ["franka", "ur"])
def test_a_sound_robot_passes_the_first_run_check_once(cell, name):
    own = cell(name)
    assert len(checked(own, lambda: hand_it_a_cube(own))) == 6
    assert own.ready, own.status.reason
    assert 0.02 < np.linalg.norm(np.array(own.path) - own.path[0], axis=1).max() < 0.05
    own.ask("disarm")
    own.arm()


@pytest.mark.parametrize(
    ("name", "drill", "why"),
    [
        ("ur", "factory_tcp", "Set the robot's own tool centre point to the fingertips"),
        ("ur", "block", "does not move for a twist"),
        ("franka", "block", "the tool was sent 0.035 m and went 0.000"),
        ("so101", "block", "shoulder_pan was sent 0.125 rad"),
        *((name, "mend", "open on an object") for name in ALL),
    ],
)
def test_the_first_run_check_names_what_is_wrong(cell, name, drill, why):
    own = cell(name)
    if name == "ur":
        own.place(0.5, 0, 0.12)
    own.driver.drill(drill)
    checked(own)
    assert (own.status.state, why in own.status.reason) == ("stopped", True), own.status.reason


def test_nothing_is_sent_before_the_checks_first_answers_and_nonsense_is_refused(cell):
    own = cell("franka")
    own.start(recheck=True)
    own.wait(0.3)
    assert own.ask("20") == "Nothing is being asked."
    own.ask("arm")
    own.send = lambda command: pytest.fail("it was sent a command")
    own.wait(0.5, own.moving(1))
    assert ("centimetres" in own.ask("nan"), own.ask("22,8"), own.executed) == (True, "", [])
    own.wait(0.1)
    assert own.ask("yes") == "Answer clear."


def test_a_passed_check_holds_until_what_it_depends_on_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    setup = RobotSetup(robot=robot("ur"))
    list(FirstRunCheck.due(setup).record_pass(SimpleNamespace(robot=setup.robot)))
    assert FirstRunCheck.due(RobotSetup(robot=robot("ur", cameras={}))) is None
    assert FirstRunCheck.due(RobotSetup(robot=robot("ur", table=-0.1)))
    assert FirstRunCheck.due(replace(setup, recheck=True))
    assert FirstRunCheck.due(setup)
    assert FirstRunCheck.due(replace(setup, simulate=True)) is None


def test_a_runaway_that_no_parameter_shows_deactivates_the_controller(cell):
    own = cell("franka", controller=ControllerConfig("cartesian_impedance_controller"))
    own.driver.drill("flange")
    own.start()
    own.wait(0.3)
    own.ask("arm")
    assert strayed(own, 2) < 0.11  # The flange is 0.1034 m from the fingertips.
    assert (own.status.state, own.driver.active) == ("stopped", False)


def test_with_no_controller_manager_the_kept_target_is_replaced(cell):
    own = armed(cell("franka", controller=None))
    own.driver.drill("reflex")
    own.wait(0.4, own.moving(0, 0, -1))
    own.ask("stop")
    own.driver.drill("guide 0.4 0.2 0.3")
    own.wait(1)
    own.driver.drill("activate")
    assert strayed(own, 1) < 0.01


def test_a_recovery_in_the_wrong_order_fails_and_says_where(cell):
    calls = [replace(call, seconds=1) for call in shipped("franka").recover]
    own = armed(cell("franka", recover=(calls[1], calls[0], calls[2])))
    own.driver.drill("reflex")
    own.wait(0.5)
    own.ask("release")
    own.wait(0.1)
    assert "still recovering" in own.ask("arm")
    assert own.until(lambda: own.status.state == "stopped", 3)
    assert "set_hardware_component_state failed" in own.status.reason


def test_unattended_a_stiff_arm_backs_off_by_itself(cell):
    own = armed(cell("ur", limits=replace(shipped("ur").limits, recoveries=1)))
    own.driver.drill(f"wall {own.tip[2] - 0.015}")
    assert own.until(lambda: own.status.stops, 5, own.moving(0, 0, -0.3))
    assert own.until(lambda: own.ready and own.force < 15, 5)


@pytest.mark.parametrize("name", ["sim", "franka", "so101"])
def test_pressing_on_something_is_not_taken_for_an_arm_that_does_not_follow(cell, name):
    own, rng = cell(name), np.random.default_rng(0)
    if name == "sim":  # Its closed fingers come down on a cube.
        armed(own)
        own.space.step = own.space.step[:3]
        for _ in range(12):
            way = cube_of(own) + 0.06 * UP - own.tip
            own.wait(0.1, lambda way=way: [*(0.6 * way).clip(-0.04, 0.04), 0])
        for _ in range(25):
            own.wait(0.1, lambda: [*rng.normal(0, 0.001, 2), -0.04 * rng.integers(2), 0])
    else:
        armed(own).driver.drill(f"wall {own.tip[2] - 0.01}")
        down = own.moving(0, 0, -1) if name == "franka" else own.moving(0, 0.3, 0)
        own.wait(3, down)
        assert own.force > 3
    assert not own.spoiled, own.status.reason


def rearm(own):
    for request in ("release", "arm"):
        own.until(lambda: own.status.state != "recovering", 10)
        assert own.ask(request) == ""
        own.wait(0.1)


@pytest.mark.parametrize(("name", "down"), [("franka", 0.03), ("ur", 0.1)])
def test_an_arm_that_was_guided_by_hand_stays_there_when_it_is_armed(cell, name, down):
    own = armed(cell(name))
    own.wait(0.5, own.moving(1))
    own.wait(0.5)
    own.driver.drill("reflex" if name == "franka" else "protective_stop")
    own.wait(0.3)
    own.driver.drill("guide {} {} {}".format(*own.tip - down * UP))
    own.driver.drill("bias 22")
    own.wait(1)
    start = own.tip
    rearm(own)
    answer_truthfully(own)
    own.wait(1)
    assert (own.ready, np.linalg.norm(own.tip - start) < 0.004) == (True, True)


def test_a_kilogram_is_not_taken_for_an_arm_that_does_not_follow(cell):
    own = armed(cell("franka"))
    own.driver.drill("load 0.95")
    for _ in range(2):
        own.wait(1.5, own.moving())
        assert own.ready, own.status.reason
        own.ask("stop")
        rearm(own)


def test_a_contact_is_not_zeroed_by_a_node_that_starts_in_it(cell):
    own = armed(cell("ur"))
    own.driver.drill(f"wall {own.tip[2] - 0.015}")
    own.until(lambda: own.status.stops, 5, own.moving(0, 0, -0.3))
    own.wait(0.3)
    own.start()
    own.wait(0.3)
    own.ask("arm")
    own.wait(0.1)
    answer_truthfully(own)
    assert (own.status.state, own.status.load > 0.5) == ("stopped", True)


def test_a_halt_that_servo_forgets_only_for_a_twist_does_not_prevent_arming(cell):
    own = cell("ur")
    status, run_status, send = {"code": 5}, own.latest_message, own.send
    own.latest_message = lambda condition: (
        status if condition.field == "code" else run_status(condition)
    )
    own.send = lambda command: status.update(code=0) or send(command)
    assert armed(own).ready


def test_a_restarted_node_keeps_a_grasp_and_does_not_repeat_it(cell):
    own = at_the_cube(cell("franka"))
    own.wait(1.2, own.moving(grip=0))
    armed(own).wait(1, own.moving(grip=0))
    assert own.status.holding
    assert [call["name"] for call in own.driver.calls].count("/franka_gripper/grasp") == 1


def test_a_restarted_node_goes_on_squeezing_with_a_jaw_that_takes_positions():
    own = Cell(robot("so101"), "leader")
    own.opening = 0.3
    own.tick()
    own.arm().tick()
    assert 0.15 < own.commands[0].opening < 0.25


def test_an_object_that_yields_is_not_grasped_again():
    calls = []
    transport = SimpleNamespace(call=lambda *call: calls.append(call) or CallReply("succeeded"))
    client = GripperClient(robot("franka").gripper, transport)
    for now, measured in enumerate((1.0, 0.62, 0.56, 0.5, 0.4, 0.9)):
        assert len(calls) == min(now, 1)
        client.poll(measured, now)
        client.move(0.0, now)
    assert len(calls) == 2  # Once someone has opened it.


class VirtualLink:
    def __init__(self, own):
        self.own, self.status = own, own.safety.status

    def read_sensors(self):
        return {name: feed.value for name, feed in self.own._feeds.items()}

    def act(self, name, action):
        self.own._act(name, np.array(action))

    def lay_out(self, name, start):
        return True

    def time(self):
        return self.own.driver.now

    def sleep(self, seconds):
        self.own.wait(max(seconds, 1e-3))


@pytest.mark.parametrize("name", ["franka", "ur"])
def test_a_reset_puts_a_heavy_object_down_and_gets_home(cell, monkeypatch, name):
    own = at_the_cube(cell(name, reset=replace(shipped(name).reset, scene="none")))
    own.wait(1.2, own.moving(grip=0))
    own.go(own.tip + np.array([0, 0, 0.12]), grip=0)
    link, drops = VirtualLink(own), []
    clock = SimpleNamespace(monotonic=link.time, sleep=link.sleep)
    for module in (robot_client, homing):
        monkeypatch.setattr(module, "time", clock)
    actor = robot_client.RobotClient(
        RobotSetup(robot=own.robot), RobotAdapter(own.robot), link, 5, lambda: None
    )
    actor.on_poll = lambda: own.driver.truth()["held"] and drops.append(cube_of(own)[2] - 0.02)
    own.safety._actor = ""
    actor.reset(Start("lift", 0), teleoperated=False)
    assert drops[0] > 0.1
    assert drops[-1] < 0.012
    assert not own.status.stops
    assert np.abs(own.tip - own.robot.home[:3]).max() < 0.008


@pytest.mark.parametrize(
    ("name", "changes", "why"),
    [
        ("franka", {"wrench": SensorTopic("/a/external_wrench_in_base_frame")}, "about the base"),
        ("ur", {"controller": None, "health": ()}, "Servo takes twists while"),
        ("so101", {"tool": None}, "reach into the table"),
    ],
)
def test_a_file_that_is_known_to_be_unsafe_is_refused(name, changes, why):
    reject_unsafe_config(robot(name))
    with pytest.raises(HoneError, match=why):
        reject_unsafe_config(robot(name, **changes))


def test_the_franka_hands_narrow_grasp_is_refused():
    call = Call(
        "/franka_gripper/gripper_action", "control_msgs/action/GripperCommand", {"a": "$value"}
    )
    gripper = replace(robot("franka").gripper, command=call, open=None, close=None)
    with pytest.raises(HoneError, match="wider than 5 mm"):
        reject_unsafe_config(robot("franka", gripper=gripper))
