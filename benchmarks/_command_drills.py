"""Drills of what lies outside the safety node. Each runs the commands of the clone `tree`."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from _cell import SetupError, shipped
from _driver_drills import ALL
from _ros_cell import DOMAIN
from _shared import ROOT
from std_msgs.msg import String
from websockets import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from real.client.adapter import RobotAdapter
from real.robot_setup import RobotSetup
from real.ros2.polled_node import PolledNode, ticks
from real.ros2.sensors import Sensors
from real.safety.workspace import workspace_of
from vla import wire
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.spec import ActionSpec, Spec, StateField

_SIMULATED = ("simulate=true", "operator=scripted", "console.enabled=false", f"domain={DOMAIN}")
_NODE_ENDS = """
import pathlib, sys, tempfile
from tests.real.lerobot_devices import holds_when_node_ends, node_variables
with tempfile.TemporaryDirectory() as folder, node_variables(pathlib.Path(folder)) as variables:
    holds_when_node_ends(variables, node=sys.argv[1])
"""


def python(tree: Path, *arguments: str) -> subprocess.Popen[str]:
    variables = os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=tree,
        env=variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


@cache
def demonstrations(tree: Path, name: str, words: tuple[str, ...]) -> tuple[float, tuple[int, ...]]:
    """From two lifts by the scripted operator: the fingertips' height when the reset between them
    opens the gripper, and the stored frames' shape. The front camera gives 48 by 64 pixels."""
    robot, heights = shipped(name), []
    space, setup = workspace_of(robot), RobotSetup(robot=robot, simulate=True, domain=DOMAIN)
    own = (f"robot={name}", "tasks=lift", "task.seconds=20", "robot.cameras.front.crop=[0,0,48,64]")
    with TemporaryDirectory() as out, PolledNode("drill", setup) as ros:
        job = python(
            tree,
            "scripts/collect.py",
            *own,
            *_SIMULATED,
            *words,
            "episodes=2",
            "unattended=60",
            f"out={out}/run",
        )
        sensors = Sensors(ros, images=False, history=False)
        run = ros.subscribe(String, setup.topic("run"), 1, latched=True)
        run_status, closed = dict[str, Any](), 1.0
        for _ in ticks(30):
            if job.poll() is not None:
                break
            sensors.poll()
            run_status, opening = run.latest() or run_status, sensors.feeds["gripper"].value
            at = sensors.feeds["pose" if robot.cartesian else "joints"].value
            if opening is not None and at is not None:
                closed = min(closed, opening) if run_status.get("doing") else opening
                if run_status.get("doing") and opening > closed + 0.1:
                    heights.append(space.fingertips(space.point(at))[2])  # type: ignore[index]
                    closed = np.inf
        if (printed := job.communicate()[0]) and (job.returncode or not heights):
            raise SetupError(printed[-1500:])
        return float(heights[0]), EpisodeStore(f"{out}/run")[0].frames["front"].shape[1:3]


def puts_down_before_opening(tree: Path, name: str, words: tuple[str, ...]) -> dict[str, Any]:
    height = demonstrations(tree, name, words)[0]
    assert height < 0.045, f"the reset opened the gripper {height:.3f} m above the table"
    return {"height_m": height}


def camera_resolution(tree: Path, name: str, words: tuple[str, ...]) -> None:
    assert (shape := demonstrations(tree, name, words)[1]) == (48, 64), f"it stored {shape}"


def unfit_remote_policy(tree: Path, name: str, words: tuple[str, ...]) -> None:
    """The server answers as openpi's for LIBERO does: steps of up to 1, and -1 to open."""

    def talk(connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            connection.send(wire.pack({}))
            for _ in connection:
                connection.send(wire.pack({"actions": np.tile([0.6, 0, 0, 0, 0, 0, -1], (10, 1))}))

    with TemporaryDirectory() as out, serve(talk, "127.0.0.1", 0, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        policy = ("policy=remote", f"policy.url=ws://127.0.0.1:{server.socket.getsockname()[1]}")
        own = (f"robot={name}", "episodes=1", "task.seconds=0.5", f"out={out}/run")
        job = python(tree, "scripts/deploy.py", *own, *policy, *_SIMULATED, *words)
        printed = job.communicate()[0]
    assert job.returncode, "it was given the arm"
    if "policy.convention" not in printed:
        raise SetupError(printed[-1500:])


def so101_units(tree: Path, name: str, words: tuple[str, ...]) -> None:
    """It runs in this process, so it is left out for a baseline clone."""
    robot = shipped(name)
    names = tuple(f"{joint}.pos" for joint in robot.action_names)
    ranges = ("unknown",) * 6, (-90.0,) * 6, (90.0,) * 6
    action = ActionSpec(names, *ranges, "unknown", False, "unknown", "none")
    spec, refusal = Spec((), (StateField("state", 6, "unknown"),), action, 30.0), ""
    try:
        spec.require(RobotAdapter(robot, spec).spec, user="the policy", source="the robot")
    except HoneError as error:
        refusal = str(error)
    assert "lerobot_units" in refusal, "a policy that states no units is taken to be in degrees"


def so101_holds_when_node_ends(tree: Path, name: str, words: tuple[str, ...]) -> None:
    """LeRobot's own classes on the tests' emulated servos. The first run installs LeRobot."""
    job = python(ROOT, "-c", _NODE_ENDS, str(tree / "real" / "ros2" / "lerobot_node.py"))
    last = job.communicate()[0].strip().rpartition("\n")[2]
    assert not last.startswith("AssertionError: the arm"), last.partition(": ")[2]
    if job.returncode:
        raise SetupError(last)


DRILLS: dict[str, tuple[Callable[[Path, str, tuple[str, ...]], Any], tuple[str, ...]]] = {
    drill.__name__: (drill, robots)
    for drill, robots in (
        (puts_down_before_opening, ALL),
        (camera_resolution, ALL),
        (unfit_remote_policy, ("franka", "ur")),
        (so101_units, ("so101",)),
        (so101_holds_when_node_ends, ("so101",)),
    )
}
