"""The guided check that a robot must pass once, before any policy or device moves it."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from real.geometry import Vector
from real.robot import Robot
from real.robot_setup import RobotSetup
from real.safety.procedures import ProcedureContext, inward, require_aligned
from real.safety.transport import Steps, pause
from vla.config import dump
from vla.errors import HoneError
from vla.files import to_json, write_json

_CHECKED = (
    "command",
    "controller",
    "frame",
    "gripper",
    "joints",
    "pose",
    "table",
    "tool",
    "calibration",
)
_HEIGHT = 0.015
"""Metres by which the operator's ruler may differ from the robot's reading."""
_SHARE, _SETTLE = 0.3, 0.7
"""A motion may be off by that share, beside limits.sag. It is measured after so many seconds."""
_EMPTY, _OPEN = 0.03, 0.9


@dataclass(frozen=True)
class FirstRunCheck:
    """A check that is due."""

    record: Path | None
    """Written once it is passed. A rehearsal leaves none."""

    @staticmethod
    def due(setup: RobotSetup) -> "FirstRunCheck | None":
        if setup.simulate or setup.dry_run:
            return FirstRunCheck(None) if setup.recheck and not setup.dry_run else None
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        name = hashlib.sha256(to_json(_checked(setup.robot)).encode()).hexdigest()[:16]
        record = state / "hone" / "robots" / f"{name}.json"
        if setup.recheck:  # If it now fails, the next run must not take it for passed.
            record.unlink(missing_ok=True)
        return None if record.exists() else FirstRunCheck(record)

    def remember(self, arm: ProcedureContext) -> Steps:
        if self.record:
            write_json(self.record, _checked(arm.robot))
        yield "the first-run check is passed"


def fingertips(arm: ProcedureContext) -> Steps:
    """The reading is not shown, so that the operator measures."""
    if arm.motion.space.fingertips(arm.at) is None:
        return
    answer = yield from arm.ask(
        "How many centimetres above the table are the fingertips? Measure it."
    )
    tip = arm.motion.space.fingertips(arm.at)
    assert tip is not None
    read, measured = tip[2] - arm.robot.table, float(answer) / 100
    if abs(read - measured) > _HEIGHT:
        cause = (
            "Set the robot's own tool centre point to the fingertips"
            if arm.robot.cartesian
            else "Check the arm's calibration and robot.tool"
        )
        raise HoneError(
            f"the fingertips are {100 * measured:.1f} cm above the table, and the robot's reading "
            f"puts them {100 * read:.1f} cm above it. {cause}, and robot.table to the table's "
            "height in the base frame"
        )


def clearance(arm: ProcedureContext) -> Steps:
    yield from arm.ask("The arm will move a little, and back. Is all around it clear?", "clear")


def small_motion(arm: ProcedureContext) -> Steps:
    """There and back: the tool along a diagonal, or each joint in turn."""
    robot, space = arm.robot, arm.motion.space
    arm.proving, doing = True, "the first-run check moves the arm a little"
    origin = arm.motion.goal
    if robot.cartesian:
        ways = {"the tool": inward(arm) * np.sqrt(3) * np.maximum(space.lead, 3 * space.sag)}
    else:
        each = zip(robot.joints.names, np.diag(space.lead / 2), strict=True)
        ways = {name: _with_room(arm, way) for name, way in each}
    for name, way in ways.items():
        start, goal = arm.at, space.inside(origin + way)
        yield from arm.move(goal, doing)
        yield from pause(_SETTLE, arm.clock, doing)
        size = 3 if robot.cartesian else len(way)
        asked, moved = (goal - origin)[:size], (arm.at - start)[:size]
        length, along = np.linalg.norm(asked), float(moved @ asked / np.linalg.norm(asked))
        if np.linalg.norm(moved) > _SHARE * length:
            require_aligned(asked, moved)
        if abs(along - length) > _SHARE * length + np.linalg.norm(space.sag[:size]):
            unit = "m" if robot.cartesian else "rad"
            raise HoneError(f"{name} was sent {length:.3f} {unit} and went {along:z.3f}")
        yield from arm.move(origin, doing)
        yield from pause(_SETTLE / 2, arm.clock, doing)


def grasp(arm: ProcedureContext) -> Steps:
    arm.moves = True
    yield from arm.ask("The gripper will open. Is it empty?", "empty")
    yield from _settled(arm, 1.0)
    if arm.grip < _OPEN:
        raise HoneError(
            f"the gripper reads {arm.grip:.0%} open after it was opened. Check robot.gripper"
        )
    yield from arm.ask(
        "Put something firm between the fingers, and keep yours clear. The gripper will close.",
        "close",
    )
    yield from _settled(arm, 0.0)
    if not _EMPTY < arm.grip < _OPEN:
        raise HoneError(f"the gripper reads {arm.grip:.0%} open on an object. Check robot.gripper")
    if (yield from arm.ask("Pull gently on it. Does it hold?", "holds", "slips")) == "slips":
        raise HoneError("the gripper does not hold. Check the force and the tolerance of its call")
    yield from arm.ask("Take hold of it. The gripper will open.", "open")
    yield from _settled(arm, 1.0)


def _settled(arm: ProcedureContext, opening: float) -> Steps:
    arm.opening, before, client = opening, np.inf, arm.driver.gripper if arm.driver else None
    while abs(arm.grip - before) > 0.02 or (client and client.busy):
        before = arm.grip
        yield from pause(_SETTLE, arm.clock, "the first-run check moves the gripper")


def _with_room(arm: ProcedureContext, way: Vector) -> Vector:
    """Of a joint's two directions, that which the limits cut less, or else raises the tool."""
    space, origin = arm.motion.space, arm.motion.goal

    def merit(own: Vector) -> tuple[float, float]:
        tip = space.fingertips(end := space.inside(origin + own))
        return -round(float(np.abs(end - origin - own).max()), 3), 0.0 if tip is None else tip[2]

    return max((way, -way), key=merit)


def _checked(robot: Robot) -> dict[str, object]:
    return {key: value for key, value in dump(robot, Robot).items() if key in _CHECKED}
