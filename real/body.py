"""Between a robot's readings and commands, which are SI, and what a policy sees and does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from real.robot import Robot
from real.space import Vector, space_of
from vla.spec import ActionSpec, Camera, Spec, StateField


class Body:
    def __init__(self, robot: Robot, like: Spec | None = None) -> None:
        """It takes the Spec `like` in all that is a choice: which cameras, at what size, which
        state fields, and the range of actions. The robot's limits hold whatever that range is."""
        self.robot, self.space = robot, space_of(robot)
        size = len(robot.action_names)
        self._scale = np.ones(size)
        if robot.units == "lerobot":
            self._scale = np.array([*[180 / np.pi] * len(robot.joints.names), 100])[:size]
        self._home = np.array(robot.home[3:])
        cameras = tuple(Camera(name, *camera.size) for name, camera in robot.eyes.items())
        offered = self._fields()
        usual = [n for n in offered if not (robot.cartesian and n == "joint_positions")]
        self.spec = Spec(
            cameras, tuple(offered[n] for n in usual), self._action(), robot.control_hz
        )
        self._parts = usual
        if like:
            self._become(like, offered)

    def state(self, sensed: Mapping[str, Any]) -> NDArray[np.float32]:
        parts = {"joint_positions": sensed["joints"]}
        if self.robot.cartesian:  # A quaternion's sign means nothing, but a network would see it.
            position, turn = np.split(sensed["pose"], [3])
            parts["tool_position"] = position
            parts["tool_quaternion"] = turn if turn @ self._home >= 0 else -turn
        if gripper := self.robot.gripper:
            parts["gripper_width"] = [sensed["gripper"] * gripper.width]
        if self.robot.units == "lerobot":
            parts["state"] = self.stay(sensed) * self._scale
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
        return action / self._scale

    def from_robot(self, action: Vector) -> NDArray[np.float32]:
        return (action * self._scale).astype(np.float32)

    def where(self, sensed: Mapping[str, Any]) -> Vector:
        return self.space.point(sensed["pose" if self.robot.cartesian else "joints"])

    def stay(self, sensed: Mapping[str, Any]) -> Vector:
        """The robot's action that asks for nothing new."""
        arm = np.zeros(len(self.robot.axes)) if self.robot.cartesian else sensed["joints"]
        return np.append(arm, [sensed["gripper"]] if self.robot.gripper else [])

    def _fields(self) -> dict[str, StateField]:
        robot, joints = self.robot, len(self.robot.joints.names)
        if robot.units == "lerobot":
            return {"state": StateField("state", len(self._scale), "lerobot", self._action().names)}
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
        if robot.units == "lerobot":
            names, units = tuple(f"{n}.pos" for n in names), [*["deg"] * len(low), "percent"]
        size = len(names)
        return ActionSpec(
            names,
            tuple(units[:size]),
            tuple((np.append(low, 0)[:size] * self._scale).tolist()),
            tuple((np.append(high, 1)[:size] * self._scale).tolist()),
            "end_effector" if robot.cartesian else "joint",
            relative=robot.cartesian,
            frame="base",
            gripper="high_opens" if robot.gripper else "none",
        )

    def _become(self, like: Spec, offered: dict[str, StateField]) -> None:
        """What it cannot take is left as it is, for the comparison of Specs to name."""
        spec, theirs = self.spec, like.action
        if {camera.name for camera in like.cameras} <= self.robot.eyes.keys():
            spec = replace(spec, cameras=like.cameras)
        if all(field.name in offered and offered[field.name].agrees(field) for field in like.state):
            spec, self._parts = replace(spec, state=like.state), [f.name for f in like.state]
        if (theirs.names, theirs.units) == (spec.action.names, spec.action.units):
            spec = replace(spec, action=replace(spec.action, low=theirs.low, high=theirs.high))
        # One of LeRobot's datasets says no more of its actions and its state than their names.
        same = (theirs.names, like.state_size) == (spec.action.names, spec.state_size)
        moved = any(
            name in theirs.names and name != own
            for name, own in zip(like.state_names, theirs.names, strict=False)
        )
        if self.robot.units == "lerobot" and theirs.space == "unknown" and same and not moved:
            spec = replace(spec, state=like.state, action=theirs)
        self.spec = spec
