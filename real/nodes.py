"""Starts the ROS nodes that a job needs beside it. A launch file starts the same `plan`."""

import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from real.robot_setup import RobotSetup
from real.safety.config_checks import reject_unsafe_config
from vla import trust
from vla.config import dump
from vla.errors import HoneError

SETTINGS, TOKEN = "HONE_NODE", "HONE_CONSOLE_TOKEN"
LAUNCHER = "HONE_LAUNCHER"
"""The id of the process with which a launch file's nodes and job end."""
WITH_PARENT = "--with-parent"
_RESPAWNS = 20


@dataclass(frozen=True)
class NodeSpec:
    name: str
    command: list[str]
    variables: dict[str, str]
    """The settings are among them, since any user of the machine can read a command line."""
    respawn: bool
    """A safety node that is started again is disarmed."""


def plan(setup: RobotSetup, simulation: Mapping[str, Any]) -> list[NodeSpec]:
    """`simulation` has a simulated robot's `sim` and `operator`, as plain data."""
    reject_unsafe_config(setup.robot)
    shared = {
        SETTINGS: json.dumps({"rig": dump(setup, RobotSetup), **simulation}),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        trust.VARIABLE: os.environ.get(trust.VARIABLE, ""),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    token = {TOKEN: os.environ.get(TOKEN) or secrets.token_urlsafe()}
    return [
        NodeSpec(
            name,
            [sys.executable, "-P", "-m", "real.ros2.run", name],
            shared | (token if name == "console" else {}),
            respawn=name != "robot",
        )
        for name in ["safety", *["console"] * setup.console.enabled, *["robot"] * setup.simulate]
    ]


class NodeSupervisor:
    """Its nodes end when this process does, however that happens."""

    def __init__(self, nodes: Sequence[NodeSpec]) -> None:
        self._nodes, self._closed, self._problem = nodes, threading.Event(), ""
        self.processes = {node.name: _start(node) for node in nodes}
        self._thread = threading.Thread(target=self._watch, name="nodes", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._problem:
            raise HoneError(self._problem)
        if launcher_has_ended():
            raise HoneError("The launcher has ended. The same command resumes.")

    def close(self) -> None:
        """In order, so that the robot still hears the safety node's last command."""
        self._closed.set()
        self._thread.join()
        for process in self.processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            process.kill()
            process.wait()

    def _watch(self) -> None:
        left = _RESPAWNS
        while not (self._closed.wait(0.2) or self._problem):
            for node in self._nodes:
                if (status := self.processes[node.name].poll()) is None:
                    continue
                self.processes[node.name].communicate()
                if node.respawn and status != 2 and (left := left - 1) >= 0:
                    print(f"The {node.name} node ended, and is started again.", file=sys.stderr)
                    self.processes[node.name] = _start(node)
                else:
                    self._problem = (
                        f"The {node.name} node has ended, with status {status}; see its last "
                        "output above. The same command resumes."
                    )


def launcher_has_ended() -> bool:
    """On SIGTERM, `ros2 launch` exits and leaves its processes running."""
    if launcher := os.environ.get(LAUNCHER):
        try:
            os.kill(int(launcher), 0)
        except OSError:
            return True
    return False


def _start(node: NodeSpec) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*node.command, WITH_PARENT],
        env=os.environ | node.variables,
        stdin=subprocess.PIPE,
        stdout=2,  # A command's own is for its result.
        process_group=0,  # Ctrl-C is for the job to handle.
    )
