"""A drill's cell over ROS 2, in real time: the safety node is a process, of any clone."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from _cell import CONFIGS, Cell, shipped
from _driver_drills import ALL, drill
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Float64
from std_srvs.srv import Trigger

from real.endpoints import VALUE, Call, SensorTopic
from real.geometry import Vector
from real.local_socket import ask_safety
from real.nodes import SETTINGS, WITH_PARENT
from real.robot_setup import RobotSetup
from real.ros2 import loopback
from real.ros2.link import StatusSubscriber
from real.ros2.polled_node import PolledNode, PolledSubscription, stamped, ticks
from real.ros2.sim_node import SimNode
from real.safety.status import Status
from real.simulated.arm import HZ
from real.teleop import REQUESTS
from vla.config import build
from vla.files import read_yaml

DOMAIN = 76
_LAUNCHER = """
import os, subprocess, sys
from real.ros2.hone_ros.hone_ros.jobs import processes
node = processes("teleop", {"hone": sys.argv[1], "robot": "sim"})[0]
own = {"HONE_NODE": os.environ["HONE_NODE"]}
print(subprocess.Popen(node["command"], env=os.environ | node["variables"] | own).pid, flush=True)
sys.stdin.read()
"""
"""It starts the safety node as a launch file does, and like `ros2 launch` just exits on SIGTERM."""


class RosCell(Cell):
    def __init__(self, name: str, baseline: Path | None, max_age: float | None) -> None:
        """A `baseline` clone brings its own robot file. `max_age` replaces every sensor's."""
        self.tree, self._baseline, self._max_age = baseline or CONFIGS.parent, baseline, max_age
        self._file = read_yaml(self.tree / "configs" / "robot" / f"{name}.yaml") | {"cameras": {}}
        robot, wrench = shipped(name), self._file.get("wrench")
        super().__init__(replace(robot, wrench=wrench and SensorTopic(wrench["topic"])))
        self._stack = ExitStack()
        self._relays: list[tuple[PolledSubscription, Call]] = []

    def start(self, *, recheck: bool = False, launched: bool = False) -> None:
        self.setup = setup = RobotSetup(
            robot=self.robot, teleop=self.device, simulate=True, domain=DOMAIN
        )
        self.ros = ros = self._stack.enter_context(PolledNode("drill", setup))
        self._node, self._statuses = SimNode(ros, self.driver, None), StatusSubscriber(ros)
        self._device, self._joy = self.device, ros.publisher(Joy, self.device.topic)
        self._actions = ros.publisher(JointState, setup.action_topic)
        self._services = {n: ros.node.create_client(Trigger, setup.topic(n)) for n in REQUESTS}
        settings = json.dumps({"rig": self._settings(recheck)})
        node = (
            ["-c", _LAUNCHER, self._hone()]
            if launched
            else ["-m", "real.ros2.run", "safety", WITH_PARENT]
        )
        self.process = self._stack.enter_context(
            subprocess.Popen(
                [sys.executable, *node],
                cwd=self.tree,
                env=os.environ | loopback() | {SETTINGS: settings, "PYTHONPATH": str(self.tree)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        self._ticks = ticks(HZ)

    def ask(self, request: str) -> str:
        if not self._baseline:
            return ask_safety(self.setup, request)
        return self.call_service(request)

    def call_service(self, request: str) -> str:
        """As anyone on the ROS domain can."""
        self.need("no service", self._services[request].service_is_ready, 10)
        reply = self._services[request].call_async(Trigger.Request())
        self.need("no reply", lambda: self.ros.spin() or reply.done(), 5)  # type: ignore[func-returns-value]
        return str(reply.result().message)

    def close(self) -> None:
        if hasattr(self, "process"):
            self.process.communicate()
        self._stack.close()
        super().close()

    def _hone(self) -> str:
        """The `hone` command of its clone."""
        hone = Path(self._stack.enter_context(TemporaryDirectory()), "hone")
        hone.write_text(
            f"#!{sys.executable}\nfrom scripts.cli import main\nraise SystemExit(main())"
        )
        hone.chmod(0o755)
        return str(hone)

    def _settings(self, recheck: bool) -> dict[str, Any]:
        robot, teleop = (
            self._file,
            read_yaml(self.tree / "configs" / "teleop" / f"{self.teleop}.yaml"),
        )
        for sensor in (teleop, *(robot.get(name) for name in self.robot.sensors)):
            sensor |= {"max_age": self._max_age} if self._max_age else {}
        setup = {"robot": robot, "teleop": teleop, "domain": DOMAIN}
        if not self._baseline:
            return setup | {"simulate": True, "recheck": recheck}
        for key in ("prepare", "recover"):
            robot[key] = [self._relayed(call) for call in robot.get(key, ())]
        if command := robot["gripper"].get("command"):
            robot["gripper"]["command"] = self._relayed(command, VALUE)
        return setup

    def _relayed(self, call: dict[str, Any], value: object = 0.0) -> dict[str, Any]:
        """The vendors' interface packages are not needed: a topic passes the call on as it is."""
        topic = f"/relay/call{len(self._relays)}"
        self._relays.append(
            (self.ros.subscribe(Float64, topic, 8, reliable=True), build(Call, call))
        )
        return {"name": topic, "type": "std_msgs/msg/Float64", "fields": {"data": value}}

    def _act(self, name: str, action: Vector) -> None:
        message = JointState(name=self.robot.action_names, position=action.tolist())
        self._actions.publish(stamped(message, self.ros.clock(), name))

    def _tick(self) -> None:
        now = next(self._ticks)
        for inbox, call in self._relays:
            for message in inbox.messages():
                self.driver.call(call.name, call.type, call.given(message.data))
        if joy := self.driver.joystick.message(*self._device.write(self.stick, self.buttons)):
            self._joy.publish(stamped(Joy(axes=joy[0], buttons=joy[1]), self.ros.clock()))
        self._node.tick(now)
        self.status = self._statuses() or Status()


@drill(*ALL)
def stranger(cell: Cell) -> None:
    """Someone else on the domain calls the services, and publishes a gamepad's Start."""
    assert isinstance(cell, RosCell)
    cell.start()
    cell.need("no status", lambda: cell.status.guard and not cell.status.holds, 20)
    cell.call_service("arm")
    assert not cell.until(lambda: cell.status.state == "armed", 0.3), "the service armed it"
    cell.buttons = {"arm"}
    assert not cell.until(lambda: cell.status.state == "armed", 0.3), "a Joy message armed it"
    cell.buttons = set()
    cell.arm()
    cell.call_service("stop")
    cell.call_service("release")
    cell.wait(0.2)
    assert cell.status.state == "stopped", "the service released the stop"
    cell.ask("release")
    cell.buttons = {"arm"}
    assert cell.until(lambda: cell.ready, 3), "the operator's own gamepad cannot arm it"


@drill(*ALL)
def launcher_ends(cell: Cell) -> dict[str, Any]:
    assert isinstance(cell, RosCell)
    cell.start(launched=True)
    cell.need("no status", lambda: cell.status.guard, 120)
    assert cell.process.stdout
    node = psutil.Process(int(cell.process.stdout.readline()))
    try:
        cell.arm()
        policy = cell.moving(0.3)
        cell.wait(0.5, policy)
        cell.process.terminate()
        cell.process.wait()
        cell.wait(0.6, policy)
        start = cell.tip
        cell.wait(1, policy)
    finally:
        with suppress(psutil.NoSuchProcess):
            node.terminate()
    moved = float(np.linalg.norm(cell.tip - start))
    assert moved < 0.0005, f"it went on by {moved:.4f} m"
    return {"moved_m": moved}
