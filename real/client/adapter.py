"""Between a robot's readings and commands, which are SI, and what a policy sees and does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from real.client.units import units_of
from real.geometry import Vector
from real.robot import Robot
from real.safety.workspace import workspace_of
from vla.action_range import require_steps
from vla.data import joint_units
from vla.data.scales import MAX_RADIANS
from vla.errors import HoneError
from vla.spec import ActionSpec, Camera, RobotFacts, Spec, StateField

_STATE_UNIT = {"degrees": "lerobot", "range": "lerobot range"}


class RobotAdapter:
    def __init__(self, robot: Robot, like: Spec | None = None) -> None:
        """It takes the Spec `like` in all that is a choice: which cameras, at what size, which
        state fields, LeRobot's units, and the range of actions. The robot's limits hold whatever
        that range is, and steps that they would nearly always cut short are refused."""
        self.robot, self.space = robot, workspace_of(robot)
        self._joint_units = _joint_units(robot, like)
        self._units = units_of(robot, self._joint_units)
        self._home = np.array(robot.home[3:])
        cameras = tuple(Camera(name, *camera.size) for name, camera in robot.active_cameras.items())
        offered = self._fields()
        usual = [n for n in offered if not (robot.cartesian and n == "joint_positions")]
        self.spec = Spec(
            cameras, tuple(offered[n] for n in usual), self._action(), robot.control_hz
        )
        self._parts = usual
        if like:
            self._become(like, offered)
        self.spec = replace(self.spec, robot=self._facts())

    def state(self, sensed: Mapping[str, Any]) -> NDArray[np.float32]:
        parts = {"joint_positions": sensed["joints"]}
        if self.robot.cartesian:  # A quaternion's sign means nothing, but a network would see it.
            position, turn = np.split(sensed["pose"], [3])
            parts["tool_position"] = position
            parts["tool_quaternion"] = turn if turn @ self._home >= 0 else -turn
        if gripper := self.robot.gripper:
            parts["gripper_width"] = [sensed["gripper"] * gripper.width]
        if self.robot.units == "lerobot":
            parts["state"] = self._units.to_policy(self.hold_action(sensed))
        return np.concatenate([parts[name] for name in self._parts]).astype(np.float32)

    def frames(self, sensed: Mapping[str, Any]) -> dict[str, NDArray[np.uint8]]:
        return {
            c.name: np.asarray(
                cv2.resize(sensed[c.name], (c.width, c.height), interpolation=cv2.INTER_AREA),
                np.uint8,
            )
            for c in self.spec.cameras
        }

    def to_robot(self, action: NDArray[np.float32]) -> Vector:
        """A tool's step beyond the limit is shortened as a whole, to keep its direction."""
        own = self._units.to_robot(action.astype(np.float64))
        if self.robot.cartesian:
            free, step = self.space.free, np.zeros(len(self.space.free))
            step[free] = own[: free.sum()]
            excess = (abs(step) / self.space.step).reshape(2, 3).max(1).clip(min=1)
            own[: free.sum()] = (step / excess.repeat(3))[free]
        return own

    def from_robot(self, action: Vector) -> NDArray[np.float32]:
        return self._units.to_policy(action).astype(np.float32)

    def position(self, sensed: Mapping[str, Any]) -> Vector:
        return self.space.point(sensed["pose" if self.robot.cartesian else "joints"])

    def hold_action(self, sensed: Mapping[str, Any]) -> Vector:
        """The robot's action that asks for nothing new."""
        arm = np.zeros(len(self.robot.axes)) if self.robot.cartesian else sensed["joints"]
        return np.append(arm, [sensed["gripper"]] if self.robot.gripper else [])

    def _facts(self) -> RobotFacts:
        robot, home = self.robot, np.array(self.robot.home)
        joints = np.zeros(len(robot.joints.names)) if robot.cartesian else home
        return RobotFacts(
            tuple(self.space.step[self.space.free].tolist()),
            tuple(self.state({"pose": home, "joints": joints, "gripper": 1.0}).tolist()),
            robot.gripper.width if robot.gripper else None,
            units_chosen=robot.lerobot_units == self._joint_units,
        )

    def _fields(self) -> dict[str, StateField]:
        robot, joints = self.robot, len(self.robot.joints.names)
        if self._joint_units:
            names = self._action().names
            return {"state": StateField("state", len(names), _STATE_UNIT[self._joint_units], names)}
        fields = [StateField("tool_position", 3, "m"), StateField("tool_quaternion", 4, "wxyz")]
        fields = fields * robot.cartesian + [StateField("joint_positions", joints, "rad")]
        fields += [StateField("gripper_width", 1, "m")] * bool(robot.gripper)
        return {field.name: field for field in fields}

    def _action(self) -> ActionSpec:
        robot, space, names = self.robot, self.space, self.robot.action_names
        if robot.cartesian:
            high = space.step[space.free]
            low, units = -high, ["rad" if axis[0] == "r" else "m" for axis in robot.axes]
        else:
            low, high, units = space.low, space.high, ["rad"] * len(space.low)
        units = [*units, "fraction"]
        if self._joint_units:
            names = tuple(f"{name}.pos" for name in names)
            units = [*[joint_units.UNIT[self._joint_units]] * len(low), "percent"]
        size = len(names)
        ends = [self._units.to_policy(np.append(*end)[:size]) for end in ((low, 0), (high, 1))]
        return ActionSpec(
            names,
            tuple(units[:size]),
            tuple(np.minimum(*ends).tolist()),
            tuple(np.maximum(*ends).tolist()),
            "end_effector" if robot.cartesian else "joint",
            relative=robot.cartesian,
            frame="base",
            gripper="high_opens" if robot.gripper else "none",
        )

    def _become(self, like: Spec, offered: dict[str, StateField]) -> None:
        """What it cannot take is left as it is, for the comparison of Specs to name."""
        spec, theirs = self.spec, like.action
        if {camera.name for camera in like.cameras} <= self.robot.active_cameras.keys():
            spec = replace(spec, cameras=like.cameras)
        if all(field.name in offered and offered[field.name].agrees(field) for field in like.state):
            spec, self._parts = replace(spec, state=like.state), [f.name for f in like.state]
        if (theirs.names, theirs.units) == (spec.action.names, spec.action.units):
            if self.robot.cartesian and theirs.relative:
                limits = self.space.step[self.space.free].tolist()
                steps = np.abs([theirs.low, theirs.high]).max(0)[: len(limits)].tolist()
                require_steps(theirs, steps, limits, "The policy")
            spec = replace(spec, action=replace(spec.action, low=theirs.low, high=theirs.high))
        # One of LeRobot's datasets says no more of its actions and its state than their names.
        same = (theirs.names, like.state_size) == (spec.action.names, spec.state_size)
        moved = any(
            name in theirs.names and name != own
            for name, own in zip(like.state_names, theirs.names, strict=False)
        )
        if self._joint_units and theirs.space == "unknown" and same and not moved:
            spec = replace(spec, state=like.state, action=theirs)
            spec = joint_units.with_units(spec, self._joint_units)
        self.spec = spec


def _joint_units(robot: Robot, like: Spec | None) -> joint_units.JointUnits | None:
    """Degrees are assumed only where nothing came before: for what Hone is about to record."""
    if robot.units != "lerobot":
        if robot.lerobot_units:
            raise HoneError("robot.lerobot_units is for a robot with units=lerobot. Leave it out.")
        return None
    if like and like.action.names == tuple(f"{name}.pos" for name in robot.action_names):
        if stated := joint_units.units_of(like.action):
            return stated
        joints = len(robot.joints.names)
        if np.abs([like.action.low[:joints], like.action.high[:joints]]).max() <= MAX_RADIANS:
            raise HoneError(
                "The policy's joints stay so near 0 that they seem to be in radians, and this "
                "robot has LeRobot's units. Train it on data in degrees, with no read.degrees."
            )
        if not robot.lerobot_units:
            raise joint_units.unknown_units_error("The policy", "robot.lerobot_units")
    return robot.lerobot_units or "degrees"
