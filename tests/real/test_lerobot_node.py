"""The node in LeRobot's own Python, with LeRobot's own SO-101 classes and a real rclpy."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from real.ros2.lerobot_node import Refusal, scale_of
from tests.commands import ROOT
from tests.peers import lerobot_python
from tests.real import lerobot_devices as devices
from tests.real.lerobot_devices import HIGH, JOINTS, LOW, Servos

pytestmark = [pytest.mark.slow, pytest.mark.long]
NODE = ROOT / "real" / "ros2" / "lerobot_node.py"
START = [2000, 2512, 1488, 2100, 1900, 1500]
TICK = math.tau / 4095
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def pose(ticks):
    angles = [(tick - (LOW + HIGH) / 2) * TICK for tick in ticks[:5]]
    return dict(zip(JOINTS, [*angles, (ticks[5] - LOW) / (HIGH - LOW)], strict=True))


def eventually(condition):
    end = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("lerobot"), devices.ros_variables()
    devices.install_plugin(folder)
    ends = {"drive_mode": 0, "homing_offset": 0, "range_min": LOW, "range_max": HIGH}
    calibration = {name: {"id": number, **ends} for number, name in enumerate(JOINTS, 1)}
    for kind in ("robots/so_follower", "teleoperators/so_leader"):
        (folder / kind).mkdir(parents=True)
        (folder / kind / "mine.json").write_text(json.dumps(calibration))
    own["PYTHONPATH"] += f"{os.pathsep}{folder}"
    own |= dict.fromkeys(("HF_LEROBOT_CALIBRATION", "HF_LEROBOT_HOME", "ROS_HOME"), str(folder))
    with devices.free_domain() as domain:
        yield os.environ | own | {"ROS_DOMAIN_ID": domain}


@pytest.fixture(scope="module")
def peer(variables):
    command = [lerobot_python(), "-c", devices.PEER]
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, **PIPES) as process:

        def call(*words):
            print(json.dumps(words), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))

        yield call


@contextmanager
def running(variables, *flags, end=signal.SIGINT):
    with subprocess.Popen([lerobot_python(), NODE, *flags], env=variables, **PIPES) as process:
        try:
            assert " is on /" in process.stdout.readline(), process.stderr.read()
            yield
            process.send_signal(end)
            complaints = process.communicate(timeout=20)[1]
            assert (process.returncode, "Traceback" in complaints) == (0, False), complaints
        finally:
            process.kill()


def refusal(variables, *flags, python=None):
    command = [python or lerobot_python(), NODE, *flags]
    done = subprocess.run(command, env=variables, timeout=120, **PIPES)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    return done.stderr


class TestFollower:
    @pytest.fixture(scope="class")
    @classmethod
    def servos(cls, variables):
        with closing(Servos(START)) as servos:
            with running(
                variables,
                "--robot.type=so101_follower",
                f"--robot.port={servos.port}",
                "--robot.id=mine",
                "--robot.use_degrees=false",
                "--robot.cameras={front: {type: red, width: 64, height: 48, fps: 10}}",
                end=signal.SIGTERM,
            ):
                eventually(lambda: servos.goals)
                assert servos.goals == [pytest.approx(START, abs=1)]
                yield servos
                assert servos.torque == {1}
            assert servos.torque == {0}

    def test_joints_are_stamped_radians_and_nothing_moves_unasked(self, servos, peer):
        began, goals = time.time(), len(servos.goals)
        states = peer("hear", "/follower/joint_states", 20)
        assert states[-1]["joints"] == pytest.approx(pose(servos.positions))
        assert began < states[-1]["stamp"] < time.time()
        assert np.median(np.diff([state["stamp"] for state in states])) < 0.05
        assert len(servos.goals) == goals

    def test_each_frame_comes_once_in_its_colours(self, servos, peer):
        jpegs = [own["jpeg"] for own in peer("hear", "/follower/front/image_raw/compressed", 5)]
        assert len(jpegs) == 5
        assert all(one != other for one, other in pairwise(jpegs))
        frame = cv2.imdecode(np.array(jpegs[0], np.uint8), cv2.IMREAD_COLOR_RGB)
        assert frame.shape == (48, 64, 3)
        assert frame[0, 0, ::2].tolist() == pytest.approx([200, 0], abs=4)

    @pytest.mark.parametrize(("age", "last"), [(0, 2300), (None, 1700)])
    def test_the_newest_command_is_executed_in_any_order(self, servos, peer, age, last):
        path = [[last - n, 1800, 2200, 1600, 2400, 2500] for n in range(100, -1, -1)]
        poses = [dict(reversed(pose(ticks).items())) | {"other": math.nan} for ticks in path]
        goals = len(servos.goals)
        peer("command", poses, age)
        eventually(lambda: servos.positions == pytest.approx(path[-1], abs=1))
        assert len(servos.goals) - goals < len(path)

    @pytest.mark.parametrize(
        ("command", "age"),
        [
            (pose(START) | {"gripper": math.nan}, 0),
            (pose(START) | {"wrist_roll": math.inf}, 0),
            (pose(START) | {"wrist_roll": 1e308}, 0),
            ({"shoulder_pan": 0.1}, 0),
            (pose(START), 1),
            (pose(START), -1),
        ],
    )
    def test_a_bad_command_is_ignored(self, servos, peer, command, age):
        peer("hear", "/follower/joint_states", 3)
        goals = len(servos.goals)
        peer("command", [command] * 20, age)
        assert len(peer("hear", "/follower/joint_states", 3)) == 3
        assert len(servos.goals) == goals

    def test_a_silent_bus_does_not_drop_the_arm(self, servos, peer):
        servos.silent = True
        time.sleep(0.5)
        servos.silent = False
        assert len(peer("hear", "/follower/joint_states", 3)) == 3
        assert servos.torque == {1}


def test_a_leader_is_published_and_left_limp(variables, peer):
    with closing(Servos(START)) as servos:
        flags = ("--teleop.type=so101_leader", f"--teleop.port={servos.port}", "--teleop.id=mine")
        with running(variables, *flags):
            assert peer("hear", "/leader/joint_states", 1)[0]["joints"] == pytest.approx(
                pose(START)
            )
            assert (servos.torque, servos.goals) == ({0}, [])


def test_a_plugin_in_its_own_units_namespace_and_rate(variables, peer):
    with running(variables, "--teleop.type=wand", "--units=radians", "--namespace=/a/b", "--hz=10"):
        states = peer("hear", "/a/b/joint_states", 4)
    assert states[0]["joints"] == {"tilt": 0.5, "gripper": 0.25}
    assert states[-1]["stamp"] - states[0]["stamp"] > 0.2


def test_a_missing_calibration_names_the_command_that_makes_it(variables):
    with closing(Servos(START)) as servos:
        flags = ("--robot.type=so101_follower", f"--robot.port={servos.port}", "--robot.id=other")
        assert f"lerobot-calibrate {' '.join(flags)}" in refusal(variables, *flags)
        assert (servos.torque, servos.goals) == ({0}, [])


def test_a_port_that_does_not_open_is_named(variables, tmp_path):
    words = refusal(variables, "--teleop.type=so101_leader", f"--teleop.port={tmp_path}/none")
    assert f"{tmp_path}/none" in words
    assert "lerobot-find-port" in words


def test_a_python_without_lerobot_is_refused():
    assert "has LeRobot" in refusal(os.environ, "--teleop.type=wand", python=sys.executable)


def test_a_share_of_the_range_becomes_an_angle_by_the_calibration():
    bus = SimpleNamespace(
        motors={"elbow": SimpleNamespace(norm_mode="range_m100_100", model="")},
        calibration={"elbow": SimpleNamespace(range_min=LOW, range_max=HIGH)},
        resolution=lambda _: 4096,
    )
    pair = SimpleNamespace(left_arm=SimpleNamespace(bus=bus))
    assert 100 / scale_of(pair, "left_elbow", None) == pytest.approx((HIGH - LOW) / 2 * TICK)


def test_units_are_never_guessed():
    with pytest.raises(Refusal, match="--units=degrees"):
        scale_of(SimpleNamespace(name="wand"), "tilt", None)
