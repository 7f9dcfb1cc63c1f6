"""Runs one ROS node: `python -m real.ros2.run NAME`, as `real.nodes` plans it."""

import json
import os
import secrets
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from real.nodes import SETTINGS, TOKEN, WITH_PARENT, launcher_has_ended
from real.robot_setup import RobotSetup
from real.ros2 import require_ros
from vla.config import build
from vla.errors import HoneError


def node(name: str, settings: Mapping[str, Any], stop: threading.Event) -> None:
    """Until `stop` or a signal. Each imports what it needs, so the safety node has no torch."""
    require_ros()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    setup = build(RobotSetup, settings["rig"])

    def stopping() -> bool:
        return stop.is_set() or launcher_has_ended()

    if name != "console":
        with suppress(PermissionError):  # Where it may, it goes before other work.
            os.nice(-10)
    if name == "safety":
        from real.ros2 import safety_node

        safety_node.run(setup, stopping)
    elif name == "console":
        from real.ros2 import console_node

        console_node.run(setup, os.environ.get(TOKEN) or secrets.token_urlsafe(), stopping)
    else:
        import torch

        from algos.operators.operator import OperatorConfig
        from real.ros2 import sim_node
        from sims.env import EnvConfig

        torch.set_num_threads(1)
        sim = build(EnvConfig, settings["sim"], "sim")  # type: ignore[type-abstract]
        operator = settings["operator"] and build(OperatorConfig, settings["operator"])  # type: ignore[type-abstract]
        with torch.inference_mode():
            sim_node.run(setup, sim, operator, stopping)


def _main(name: str, *flags: str) -> int:
    stop = threading.Event()

    def end_with_parent() -> None:
        os.read(0, 1)  # Nothing is written. It closes when the parent ends, however that happens.
        stop.set()

    if WITH_PARENT in flags:
        threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        node(name, json.loads(os.environ[SETTINGS]), stop)
    except HoneError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
