"""Run one of a robot's nodes by itself, for a job that has nodes=false.

    hone node safety robot=cell.yaml teleop=gamepad
    hone node console robot=cell.yaml teleop=gamepad
    hone node robot robot=franka simulate=true operator=scripted

Give each the same robot, teleop, simulate, dry_run, namespace and domain as the job.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("node")

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from real.robot_setup import RobotSetup
from real.ros2.run import node
from vla.config import build, dump
from vla.errors import HoneError, suggest

from . import on_robot, settings

_NAMES = ("safety", "console", "robot")


def main(arguments: Sequence[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in ("-h", "--help"):
        name, rest = "safety", ["--help"]
    if name not in _NAMES:
        raise HoneError(f"There is no node {name!r}. {suggest(name, _NAMES)}")
    kind, file, simulation = RobotSetup, "rig", dict[str, Any]()
    if name == "robot":
        from real.jobs.operate import OperateConfig  # With torch, which the others do without.

        kind, file, rest = OperateConfig, "operate", [*rest, "simulate=true"]
    line, data = on_robot.read(file, rest, partial(settings.compose, kind))
    if line.help:
        return settings.show(__doc__, kind, line, data)
    config = build(kind, data)
    if name == "robot":
        simulation = {key: dump(getattr(config, key)) for key in ("sim", "operator")}
    node(name, {"rig": dump(config.setup, RobotSetup), **simulation}, threading.Event())
    return 0
