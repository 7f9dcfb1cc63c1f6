"""A job on the simulated robot, started as a launch file does it, and a node that watches it."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
from _shared import script
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import String

from real.local_socket import ask_safety
from real.nodes import SETTINGS, NodeSpec, NodeSupervisor
from real.robot_setup import RobotSetup
from real.ros2.driver import command_type
from real.ros2.link import StatusSubscriber
from real.ros2.polled_node import PolledNode, stamp_of, stamped
from real.ros2.sensors import message_type, xyz
from real.safety.status import Status
from real.teleop import Stick
from scripts.arguments import overridden
from vla.config import build


class Watcher:
    """Its times are those at which it receives messages, so each is a little late."""

    def __init__(self, ros: PolledNode) -> None:
        self.ros, setup, robot = ros, ros.setup, ros.setup.robot
        self._statuses, self.status, self.run_status = (
            StatusSubscriber(ros),
            Status(),
            dict[str, Any](),
        )
        self._commands = ros.subscribe(command_type(robot.command), robot.command.topic, 64)
        self._poses = robot.pose and ros.subscribe(
            message_type(robot, "pose"), robot.pose.topic, 64
        )
        self._run = ros.subscribe(String, setup.topic("run"), 1, latched=True)
        self._stick = setup.teleop if isinstance(setup.teleop, Stick) else None
        self._joys = self._stick and ros.subscribe(Joy, self._stick.topic, 16)
        self._drills = ros.publisher(String, setup.topic("drill"))
        self._actions = ros.publisher(JointState, setup.action_topic)
        self.commands: list[tuple[float, bytes]] = []
        self.path: list[tuple[float, float, float, float]] = []
        """The stamp and the position of each pose."""
        self.episodes: list[list[float]] = []
        """The stamps at which each began and ended."""
        self.interventions: list[float] = []
        """Seconds from each Joy that asks for one, until the status after its first command."""
        self._asked: float | None = None
        self._held = self._in_episode = False

    def until(self, done: Callable[[], object], seconds: float = 120) -> float:
        """Returns the time at which it was so."""
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.status}, {self.run_status.get('doing')!r}")
            time.sleep(0.004)
            self._listen()
        return time.monotonic()

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end, 2 * seconds + 10)

    def ask(self, request: str) -> str:
        return ask_safety(self.ros.setup, request)

    def drill(self, word: str) -> None:
        self._drills.publish(String(data=word))

    def act(self, name: str, action: Sequence[float]) -> None:
        message = JointState(name=self.ros.setup.robot.action_names, position=action)
        self._actions.publish(stamped(message, self.ros.clock(), name))

    def still_since(self, since: float) -> bool:
        """Whether no command since then has asked for motion."""
        sent = [self._commands.read(data) for at, data in self.commands if at > since]
        if self.ros.setup.robot.command.kind == "twist":
            return not np.any([xyz(own.twist.linear) + xyz(own.twist.angular) for own in sent])
        return all(own.pose == sent[0].pose for own in sent)

    def _listen(self) -> None:
        now, clock = time.monotonic(), time.time()
        self.status, self.run_status = (
            self._statuses() or Status(),
            self._run.latest() or self.run_status,
        )
        self.commands = self.commands[-500:] + [(now, data) for data in self._commands.raw()]
        for data in self._poses.raw() if self._poses else ():
            self.path.append((stamp_of(data), *xyz(self._poses.read(data).pose.position)))  # type: ignore[union-attr]
        if (in_episode := self.run_status.get("doing") == "") != self._in_episode:
            if in_episode:
                self.episodes.append([])
            self.episodes[-1].append(clock)
            self._in_episode = in_episode
        if self._stick and self._joys:
            for data in self._joys.raw():
                held = bool(self._joys.read(data).buttons[self._stick.buttons["hold"]])
                self._asked = stamp_of(data) if held and not self._held else self._asked
                self._held = held
        if self._asked and self.status.control == "operator":
            self.interventions.append(clock - self._asked)
            self._asked = None


class SimulatedRun:
    def __init__(self, command: Sequence[str], nodes: NodeSupervisor, watcher: Watcher) -> None:
        self._command, self.nodes, self.watcher = command, nodes, watcher
        self.start()

    def start(self) -> None:
        self.job = subprocess.Popen([*self._command, "nodes=false"], stdout=subprocess.PIPE)

    def kill(self) -> None:
        self.job.kill()
        self.job.wait()

    def summary(self) -> dict[str, Any]:
        """Once the job has ended."""
        self.watcher.until(lambda: self.job.poll() is not None, 7200)
        printed = self.job.communicate()[0]
        if self.job.returncode:
            sys.exit(self.job.returncode)
        return dict(json.loads(printed))


@contextmanager
def simulated_run(command: str, *arguments: str) -> Iterator[SimulatedRun]:
    words = [*script(command), *overridden(arguments)]
    planned = subprocess.run([*words, "--plan"], stdout=subprocess.PIPE)
    if planned.returncode:
        sys.exit(planned.returncode)
    nodes = [NodeSpec(**node) for node in json.loads(planned.stdout)]
    setup = build(RobotSetup, json.loads(nodes[0].variables[SETTINGS])["rig"])
    if not setup.simulate:
        sys.exit("This is for the simulated robot alone. Add simulate=true.")
    with ExitStack() as stack:
        others = stack.enter_context(closing(NodeSupervisor(nodes)))
        running = SimulatedRun(
            words, others, Watcher(stack.enter_context(PolledNode("watcher", setup)))
        )
        stack.callback(running.kill)
        yield running
