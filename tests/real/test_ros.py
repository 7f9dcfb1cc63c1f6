"""The tests that need rclpy run in an environment that has it. Their DDS stays on loopback."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.commands import ROOT
from tests.peers import ros_python
from tests.real.robots import free_port

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.mark.parametrize(
    "name", ["wire", "driver", "job", "console", pytest.param("guide", marks=pytest.mark.heavy)]
)
def test_with_rclpy(name, pytestconfig):
    tests = Path(__file__).with_name("ros") / f"{name}_tests.py"
    command = [ros_python(), "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", tests]
    command += ["--heavy"] * pytestconfig.getoption("heavy")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    if "skipped" in done.stdout:
        pytest.skip(done.stdout)


def test_the_drills_that_need_processes():
    """And two of those that test_drills.py runs with no ROS."""
    robot = ("robot=ur", "simulate=true", "robot.axes=[x,y,z]", "robot.reset.speed=1")
    words = (*robot, "domain=71", f"console.port={free_port()}", "--max-age=0.6")
    only = ["buffered_target", "recovery/franka", "stranger/so101", "launcher_ends/so101"]
    only += ["frozen_camera", "nan", "clock_forwards", "clock_back", "gamepad"]
    only += ["console", "learner", "safety", "actor"]
    command = [ros_python(), ROOT / "benchmarks" / "drills.py", *words, "--only", *only]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["failed"], len(found["drills"])) == ([], len(only)), found["results"]
