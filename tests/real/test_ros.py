"""The tests that need rclpy run in an environment that has it. Their DDS stays on loopback."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.commands import ROOT
from tests.peers import ros_python
from tests.real.rigs import free_port, patient, untrained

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


def test_the_fault_drills_on_a_robot_that_takes_twists(env, tmp_path):
    """How soon it holds is for the benchmark to measure, and for test_guard.py to bound."""
    robot = ("robot=ur", "simulate=true", "robot.axes=[x,y,z]", "robot.reset.speed=1")
    words = (f"checkpoint={untrained(env, tmp_path)}", "domain=71", f"console.port={free_port()}")
    command = [ros_python(), ROOT / "benchmarks" / "drills.py", *robot, *words, *patient("ur")]
    done = subprocess.run([*command, "task.seconds=2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    for drill in ("frozen_camera", "nan", "clock_forwards", "clock_back", "gamepad", "actor"):
        assert found[drill]["still"], drill
    assert found["safety"]["still"]
    assert found["console"] == found["learner"] == {"undisturbed": True}
    assert (found["lost"], found["resumed"], found["finished"] >= 9) == (0, True, True)
