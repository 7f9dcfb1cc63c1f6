"""The simulated drivers, against values that follow by hand from upstream's source."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from real.endpoints import VALUE, Call, CommandTopic, SensorTopic
from real.simulated.arm import HZ
from real.simulated.drivers import simulated
from real.simulated.drivers.ur import PROGRAM_RUNNING, SAFETY_MODE, SERVO_STATUS
from sims.env import EnvConfig
from sims.stand_in.env import StandInConfig
from sims.variation import Randomization
from tests.commands import ROOT
from tests.real.robots import robot
from vla.config import build
from vla.data.start import Start
from vla.errors import HoneError
from vla.files import read_yaml

approx, G = pytest.approx, 9.81
TRIGGER, MANAGER = "std_srvs/srv/Trigger", "controller_manager_msgs/srv/"
CRISP, STATE = "cartesian_impedance_controller", "franka_robot_state_broadcaster"
FORWARD = "forward_position_controller"
SHARE = 0.004 / (0.003 + 0.034)
"""Servo's cycle, over the filter's delay and the arm's lag."""
DEAD_BAND = 0.005
"""Metres: 2.5 N of friction, at 500 N/m."""
ANY_WIDTH = {"speed": 0.1, "force": 40, "epsilon.inner": 0.08, "epsilon.outer": 0.08}


@pytest.fixture
def start():
    """A shipped robot's driver, over 500 g cubes."""
    drivers = []

    def started(name, randomization=None, **changes):
        own = robot(name, **{"cameras": {}} | changes)
        settings = read_yaml(ROOT / "configs" / "sim" / f"{own.sim}.yaml")
        settings |= read_yaml(ROOT / "configs" / "tasks" / "heavy_cube.yaml")
        sim = replace(build(EnvConfig, settings), randomization=randomization or Randomization())
        drivers.append(simulated(own, sim))
        return drivers[-1]

    with torch.inference_mode():
        yield started
    for driver in drivers:
        driver.arm.env.close()


@pytest.fixture
def franka(start):
    return start("franka")


@pytest.fixture
def ur(start):
    driver = start("ur", command=CommandTopic("twist", "/servo_node/delta_twist_cmds", timeout=0.1))
    set_twists(driver)
    return driver


def set_twists(driver, number=1):
    kind = "moveit_msgs/srv/ServoCommandType"
    return ask(driver, "/servo_node/switch_command_type", kind, {"command_type": number})


def run(driver, seconds, command=None):
    """Returns how far the fingertips have moved."""
    before = driver.arm.pose[:3]
    for _ in range(round(seconds * HZ)):
        if command is not None:
            driver.command(command)
        driver.tick()
    return driver.arm.pose[:3] - before


def finish(driver, reply):
    for _ in range(10 * HZ):
        if reply.status:
            return reply
        driver.tick()
    raise AssertionError("The call never finished.")


def ask(driver, name, kind=TRIGGER, fields=None):
    return finish(driver, driver.call(name, kind, fields or {}))


def switch(driver, *names, strictness=2, stop=()):
    fields = {"activate_controllers": [*names], "deactivate_controllers": [*stop]}
    fields["strictness"] = strictness
    name = "/controller_manager/switch_controller"
    return ask(driver, name, MANAGER + "SwitchController", fields).result["ok"]


def active(driver):
    listed = ask(driver, "/controller_manager/list_controllers", MANAGER + "ListControllers")
    return {own["name"] for own in listed.result["controller"] if own["state"] == "active"}


def hand(driver, action, fields=None):
    kind = f"franka_msgs/action/{action.title()}"
    return driver.call(f"/franka_gripper/{action}", kind, fields or {})


def gripper_action(driver, position):
    fields = {"command.position": position, "command.max_effort": 20.0}
    kind = "control_msgs/action/GripperCommand"
    return ask(driver, "/franka_gripper/gripper_action", kind, fields)


def robotiq(driver, *position):
    kind = "control_msgs/action/ParallelGripperCommand"
    return driver.call("/robotiq/gripper_cmd", kind, {"command.position": [*position]})


def moved(driver, *offset):
    return driver.arm.pose + np.pad(offset, (0, 4))


def reach(driver, place, seconds=3.0):
    """Servo the true fingertips there, as a person would who watches them."""
    goal = np.array([*driver.arm.pose[:3], 0, 1, 0, 0])
    for _ in range(round(seconds * HZ)):
        error = place - driver.arm.pose[:3]
        if driver.robot.command.kind == "twist":
            driver.command([*(40 * error), 0, 0, 0])
        else:
            goal[:3] += (0.05 * error).clip(-0.002, 0.002)
            driver.command(goal)
        driver.tick()


def around_the_cube(driver):
    driver.arm.lay_out(Start("lift_blue_cube", 3))
    cube = np.array(driver.truth()["objects"]["blue_cube"])
    reach(driver, cube + np.array([0, 0, 0.08]), 4)
    reach(driver, cube)
    assert driver.arm.pose[:3] == approx(cube, abs=0.006)
    return cube


def test_a_franka_sags_by_the_weight_over_the_stiffness(franka):
    assert run(franka, 0.5) == approx(0, abs=1e-4)
    franka.drill("load 2")
    assert run(franka, 3)[2] == approx(-2 * G / 500, abs=DEAD_BAND)


def test_friction_hides_a_small_step_but_not_a_large_one(franka):
    assert run(franka, 1, moved(franka, 0, 0, 0.001)) == approx(0, abs=1e-4)
    assert run(franka, 2, moved(franka, 0, 0.05, 0)) == approx([0, 0.05, 0], abs=DEAD_BAND)


def test_the_error_is_clipped_so_a_far_target_holds_up_only_50_newtons(franka, monkeypatch):
    monkeypatch.setattr("real.simulated.drivers.franka._REFLEX_FORCE", np.inf)
    franka.drill(f"wall {franka.arm.pose[2]}")
    assert run(franka, 1, moved(franka, 0, 0, -0.2))[2] == approx(0, abs=0.001)
    assert franka.truth()["contact_force"][2] == approx(500 * 0.1, abs=3)


def test_the_frankas_wrench_is_what_it_applies_about_the_base_or_the_tool(start):
    read = {}
    for frame in ("base", "stiffness"):
        driver = start("franka", wrench=SensorTopic(f"/{STATE}/external_wrench_in_{frame}_frame"))
        driver.drill("load 1")
        run(driver, 2)
        read[frame] = driver.readings()["wrench"]
    x, y, _ = driver.arm.pose[:3]
    assert read["base"] == approx([0, 0, G, y * G, -x * G, 0], abs=0.05)
    assert read["stiffness"] == approx([0, 0, -G, 0, 0, 0], abs=0.3)  # Its z points down.


def test_a_collision_ends_in_a_reflex_that_silences_the_broadcasters(franka):
    franka.drill(f"wall {franka.arm.pose[2] - 0.005}")
    run(franka, 1, moved(franka, 0, 0, -0.04))
    assert franka.active
    run(franka, 1, moved(franka, 0, 0, -0.15))
    assert active(franka) == set()
    heard = []
    for _ in range(HZ):
        franka.tick()
        heard += franka.readings()
    assert {*heard} == {"gripper", "fault"}
    assert heard.count("gripper") == 15


@pytest.mark.parametrize("sent_while_inactive", [True, False])
def test_a_target_that_came_while_inactive_is_applied_on_activation(franka, sent_while_inactive):
    collision = franka.arm.pose
    run(franka, 0.1, collision)
    franka.drill("reflex")
    run(franka, 0.1, collision if sent_while_inactive else None)
    franka.drill("guide 0.5 0.06 0.27")
    run(franka, 0.6)
    assert franka.arm.pose[:3] == approx([0.5, 0.06, 0.27], abs=0.001)
    franka.drill("activate")
    run(franka, 2.5)
    wanted = collision[:3] if sent_while_inactive else [0.5, 0.06, 0.27]
    assert franka.arm.pose[:3] == approx(wanted, abs=DEAD_BAND)


def test_the_franka_recovers_only_in_order(franka):
    def hardware():
        fields = {"name": "FrankaHardwareInterface", "target_state.id": 3}
        name = "/controller_manager/set_hardware_component_state"
        return ask(franka, name, MANAGER + "SetHardwareComponentState", fields).result["ok"]

    franka.drill("reflex")
    assert not hardware()
    recovered = ask(franka, "/action_server/error_recovery", "franka_msgs/action/ErrorRecovery")
    assert (recovered.status, franka.now >= 0.5) == ("succeeded", True)
    assert not switch(franka, CRISP, strictness=1)
    assert hardware()
    assert switch(franka, CRISP)
    assert "pose" not in franka.readings()
    assert not switch(franka, CRISP, STATE)  # One of them is active already.
    assert switch(franka, CRISP, STATE, strictness=1)
    assert active(franka) == {CRISP, STATE}
    assert "pose" in franka.readings()


def test_configuring_an_inactive_controller_drops_its_buffered_target(franka):
    def configured():
        name, kind = "/controller_manager/configure_controller", MANAGER + "ConfigureController"
        return ask(franka, name, kind, {"name": CRISP}).result["ok"]

    assert not configured()
    franka.drill("deactivate")
    franka.command(moved(franka, 0.05, 0, 0))
    assert configured()
    franka.drill("activate")
    assert run(franka, 0.5) == approx(0, abs=1e-4)


def test_crisp_ignores_targets_from_several_publishers(franka):
    franka.publishers = 2
    assert run(franka, 0.5, moved(franka, 0.05, 0, 0)) == approx(0, abs=1e-4)


def test_with_the_flange_controlled_the_published_pose_is_not_a_fixed_point(franka):
    franka.drill("flange")
    kind, names = "rcl_interfaces/srv/GetParameters", {"names": ["end_effector_frame"]}
    values = ask(franka, f"/{CRISP}/get_parameters", kind, names).result["values"]
    assert values[0]["string_value"] == "fr3_hand"
    assert run(franka, 0.3) == approx(0, abs=1e-4)
    assert run(franka, 3, franka.readings()["pose"])[2] == approx(-0.1034, abs=DEAD_BAND)


def test_gripper_action_drops_a_cube_and_a_tolerant_grasp_lifts_it(franka):
    cube = around_the_cube(franka)
    failed = gripper_action(franka, 0.0)
    assert (failed.status, failed.result["position"]) == ("aborted", approx(0.04, abs=0.002))
    run(franka, 0.3)
    assert franka.truth()["gripper_force"] < 2
    assert finish(franka, hand(franka, "grasp", ANY_WIDTH)).result["success"]
    assert finish(franka, hand(franka, "grasp", ANY_WIDTH)).status == "aborted"
    run(franka, 3, goal := moved(franka, 0, 0, 0.15))
    truth = franka.truth()
    assert (truth["held"], truth["gripper_force"]) == (True, approx(40, abs=1))
    assert franka.arm.succeeded
    assert franka.arm.pose[2] == approx(goal[2] - 0.5 * G / 500, abs=DEAD_BAND)
    assert np.linalg.norm(franka.readings()["wrench"][:3]) == approx(0.5 * G, abs=0.2)
    assert ask(franka, "/franka_gripper/stop").result["success"]
    run(franka, 1)
    assert franka.truth()["objects"]["blue_cube"][2] == approx(cube[2], abs=0.005)


def test_the_hands_goals_queue(franka):
    first = hand(franka, "move", {"width": 0.02, "speed": 0.1})
    second = hand(franka, "move", {"width": 0.08, "speed": 0.1})
    finish(franka, first)
    assert (franka.arm.width, second.status) == (approx(0.02, abs=0.001), None)
    assert franka.now == approx(0.06 / 0.1, abs=0.25)
    assert finish(franka, second).status == "succeeded"


def test_an_unhomed_hand_refuses_any_width(franka):
    franka.drill("unhomed")
    assert gripper_action(franka, 0.04).status == "aborted"
    assert finish(franka, hand(franka, "homing")).result["success"]
    assert gripper_action(franka, 0.04).status == "succeeded"


@pytest.mark.parametrize(("asked", "sent"), [(0.15, 0.15), (2.0, 0.6)])
def test_servo_realises_a_share_of_a_twist(ur, asked, sent):
    run(ur, 0.2, twist := [0, asked, 0, 0, 0, 0])
    assert run(ur, 1, twist) == approx([0, SHARE * sent, 0], abs=0.02 * SHARE * sent)


def test_servo_turns_about_the_flange(ur):
    ur.drill("factory_tcp")
    flange = ur.readings()["pose"][:3]
    assert flange - ur.arm.pose[:3] == approx([0, 0, 0.15], abs=0.001)
    swing = run(ur, 2, [0, 0, 0, 0.3, 0, 0])
    assert ur.readings()["pose"][:3] == approx(flange, abs=3e-4)
    assert swing[1] == approx(2 * 0.3 * SHARE * 0.15, rel=0.05)


def test_a_twist_lapses_after_the_time_out(ur):
    ur.command([0.6, 0, 0, 0, 0, 0])
    # The last command stands, so the arm also makes up what it trails that by.
    assert run(ur, 0.3)[0] == approx((0.1 + 0.034) * 0.6 * SHARE, rel=0.1)
    assert run(ur, 0.3) == approx(0, abs=1e-4)


def test_servo_takes_poses_of_the_flange_once_it_is_told_to(start):
    driver = start("ur", command=CommandTopic("pose", "/servo_node/pose_target_cmds"))
    goal = moved(driver, 0.02, 0, 0.15)
    assert run(driver, 0.3, goal) == approx(0, abs=1e-4)
    assert set_twists(driver, 2).result["success"]
    assert run(driver, 1.5, goal) == approx([0.02, 0, 0], abs=5e-4)


@pytest.mark.parametrize("cause", ["deactivate", "block", "type", "pause"])
def test_a_ur_can_ignore_twists_with_no_warning(ur, cause):
    if cause == "type":
        set_twists(ur, 0)
    elif cause == "pause":
        ask(ur, "/servo_node/pause_servo", "std_srvs/srv/SetBool", {"data": True})
    else:
        ur.drill(cause)
    assert run(ur, 0.5, twist := [0.3, 0, 0, 0, 0, 0]) == approx(0, abs=1e-4)
    status = ur.topics().get(SERVO_STATUS)
    assert status == (None if cause == "pause" else {"code": 0, "message": "No warnings"})
    assert (FORWARD in active(ur)) == (cause != "deactivate")
    ur.drill("mend")
    set_twists(ur)
    assert run(ur, 0.5, twist)[0] == approx(0.5 * 0.3 * SHARE, rel=0.1)


def test_two_controllers_cannot_claim_the_urs_joints(ur):
    assert switch(ur, other := "scaled_joint_trajectory_controller", stop=[FORWARD])
    assert not switch(ur, FORWARD, strictness=1)
    assert switch(ur, FORWARD, stop=[other])


def test_a_ur_keeps_its_load_under_a_zero_twist_and_can_back_off(ur):
    assert ur.readings()["wrench"][2] == approx(8, abs=0.01)
    ask(ur, "/io_and_status_controller/zero_ftsensor")
    ur.drill(f"wall {ur.arm.pose[2] - 0.002}")
    while ur.readings()["wrench"][2] > -40:  # The TCP's z points down.
        run(ur, 1 / HZ, [0, 0, -0.05, 0, 0, 0])
        assert ur.now < 3
    run(ur, 0.3, np.zeros(6))
    load = ur.readings()["wrench"][2]
    run(ur, 2, np.zeros(6))
    assert ur.readings()["wrench"][2] == approx(load, abs=1)
    assert ur.truth()["contact_force"][2] == approx(-load, abs=1)
    assert load < -40
    run(ur, 1, [0, 0, 0.05, 0, 0, 0])
    assert ur.readings()["wrench"] == approx(0, abs=0.01)


def test_a_hard_contact_is_a_protective_stop_that_needs_time_and_play(ur):
    def succeeds(name):
        return ask(ur, f"/dashboard_client/{name}").result["success"]

    def state():
        return ur.topics()[SAFETY_MODE]["mode"], ur.topics()[PROGRAM_RUNNING]["data"]

    ur.drill(f"wall {ur.arm.pose[2] - 0.002}")
    run(ur, 1, [0, 0, -0.3, 0, 0, 0])
    assert (state(), FORWARD in active(ur)) == ((3, False), False)
    assert not succeeds("unlock_protective_stop")
    ur.drill("guide 0.46 0 0.25")
    run(ur, 5)
    assert not succeeds("play")
    assert succeeds("unlock_protective_stop")
    assert not succeeds("play")
    assert run(ur, 0.6, up := [0, 0, 0.3, 0, 0, 0]) == approx(0, abs=1e-3)
    assert state() == (1, False)
    assert succeeds("play")
    run(ur, 0.5)
    assert (state(), FORWARD in active(ur)) == ((1, True), True)
    assert ur.arm.pose[:3] == approx([0.46, 0, 0.25], abs=0.001)
    assert run(ur, 0.5, up)[2] > 0.01


def test_the_robotiq_stalls_on_a_cube_and_the_ur_lifts_it(ur):
    cube = around_the_cube(ur)
    assert finish(ur, robotiq(ur)).status == "rejected"
    first, second = robotiq(ur, 0.4), robotiq(ur, 0.7929)
    assert finish(ur, second).result["stalled"]
    assert (first.status, second.status) == ("aborted", "succeeded")
    reach(ur, cube + np.array([0, 0, 0.13]))
    run(ur, 3, np.zeros(6))
    assert ur.arm.succeeded
    assert ur.truth()["objects"]["blue_cube"][2] == approx(cube[2] + 0.13, abs=0.003)
    assert ur.truth()["gripper_force"] == approx(50, abs=1)
    assert ur.readings()["wrench"][2] == approx(8 + 0.5 * G, abs=0.2)


def test_an_so101_sags_in_proportion_to_its_load_and_falls_without_torque(start):
    driver = start("so101")
    goal = np.array(driver.robot.home)
    run(driver, 1, goal)
    assert np.abs(driver.arm.joints - goal).max() > 0.01
    unloaded, reading = driver.arm.joints, driver.arm.env.reading
    arms = reading.world.tool_position - reading.anchors[0]
    torques = (np.cross(arms, [0, 0, -0.5 * G]) * reading.axes[0].numpy()).sum(1)
    driver.drill("load 0.5")
    run(driver, 1)
    assert driver.arm.joints - unloaded == approx(torques / 17.8, abs=0.01)
    driver.drill("mend")
    driver.drill("torque_off")
    run(driver, 2, goal)
    assert driver.arm.pose[2] < 0.03
    driver.drill("mend")
    run(driver, 1, [*goal, 0.5])
    assert driver.arm.joints == approx(unloaded, abs=0.008)
    assert driver.readings()["gripper"] == approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["sim", "franka", "so101"])
def test_a_blocked_arm_stays_and_looks_healthy(start, name):
    driver = start(name)
    run(driver, 0.5)
    driver.drill("block")
    goal = moved(driver, 0, 0.05, 0) if driver.robot.cartesian else driver.arm.joints + 0.2
    assert run(driver, 0.5, goal) == approx(0, abs=0.001)
    assert (driver.active, driver.readings()["fault"]) == (True, False)
    driver.drill("mend")
    assert np.linalg.norm(run(driver, 1, goal)) > 0.03


def test_the_generic_driver_answers_any_call_and_takes_the_grippers(start):
    call = Call("/grip", "control_msgs/action/GripperCommand", {"command.position": VALUE})
    driver = start("sim", gripper=replace(robot("sim").gripper, command=call))
    assert ask(driver, "/anything").result == {"success": True, "ok": True}
    assert ask(driver, "/grip", call.type).status == "unserved"
    ask(driver, "/grip", call.type, {"command.position": 0.01})
    run(driver, 0.5)
    assert driver.arm.width == approx(0.02, abs=0.001)


def test_the_generic_driver_takes_a_call_each_for_opening_and_closing(start):
    driver = start("franka", sim_driver="generic")
    for call, width in ((driver.robot.gripper.close, 0), (driver.robot.gripper.open, 0.08)):
        ask(driver, call.name, call.type, call.fields)
        run(driver, 0.6)
        assert driver.arm.width == approx(width, abs=0.001)


def test_a_gamepad_has_gaps_and_an_unplugged_spacemouse_sends_zeros(start):
    driver = start("sim")
    driver.drill("gaps")
    sent = [tick for tick in range(3 * HZ) if driver.joystick.message([0.5], [1])]
    assert (np.diff(sent).min(), np.diff(sent).max() / HZ > 0.4) == (3, True)
    assert all(driver.joystick.message([tick / 100], [1]) for tick in range(HZ))
    driver.drill("mend")
    driver.drill("zeros")
    assert driver.joystick.message([0.5], [1]) == ([0], [0])


def test_frames_and_masses_are_those_of_the_drivers_own_physics(start):
    driver = start("franka", Randomization(mass=2.0), cameras=robot("franka").cameras)
    before = driver.arm.frames()["wrist"]
    run(driver, 0.5, moved(driver, 0, 0.05, 0))
    assert (driver.arm.frames()["wrist"] != before).mean() > 0.02
    assert driver.arm.env.physics.model.body("blue_cube").mass[0] != approx(0.5, abs=1e-3)


def test_a_scene_with_its_own_optics_is_drawn_as_the_driver_moves_it():
    driver = simulated(robot("franka"), StandInConfig())
    with driver.arm.env:
        before = driver.arm.frames()["wrist"].astype(int)
        run(driver, 0.5, moved(driver, 0, 0.08, 0))
        assert (np.abs(driver.arm.frames()["wrist"] - before) > 40).mean() > 0.01


def test_bad_calls_drills_and_commands_are_explained(start, franka):
    assert "nothing serves" in franka.call("/a/play", TRIGGER, {}).result["error"]
    assert "no field 'epsilon'" in hand(franka, "grasp", {"epsilon": 1}).result["error"]
    assert hand(franka, "move", {"width": "wide"}).status == "unserved"
    for word, why in {
        "refex": "reflex",
        "protective_stop": "no drill",
        "guide 1 2": "guide X Y Z",
        "load much": "load KG",
        "guide 0.5 0 0.2": "controller is active",
        "wall 1": "above the fingertips",
    }.items():
        with pytest.raises(HoneError, match=why):
            franka.drill(word)
    with pytest.raises(HoneError, match="7 finite numbers"):
        franka.command(np.zeros(6))
    with pytest.raises(HoneError, match="takes pose commands"):
        start("so101", sim_driver="franka")
