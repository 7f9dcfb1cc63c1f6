"""Converts between a robot's SI readings and commands, and a policy's observations and actions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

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
    def __init__(self, robot: Robot, policy: Spec | None = None) -> None:
        """Follows the `policy`'s Spec where there is a choice: cameras and their sizes, state
        fields, LeRobot's units, and the action range. The robot's limits hold for any range, and a
        policy whose steps they would nearly always clip is refused."""
        self.robot, self.space = robot, workspace_of(robot)
        self._joint_units = _joint_units(robot, policy)
        self._units = units_of(robot, self._joint_units)
        self._home = np.array(robot.home[3:])
        cameras = tuple(Camera(name, *camera.size) for name, camera in robot.active_cameras.items())
        available = self._fields()
        default_fields = [n for n in available if not (robot.cartesian and n == "joint_positions")]
        self.spec = Spec(
            cameras, tuple(available[n] for n in default_fields), self._action(), robot.control_hz
        )
        self._parts = default_fields
        if policy:
            self._match_spec(policy, available)
        self.spec = replace(self.spec, robot=self._facts())

    def state(self, readings: Mapping[str, Any]) -> NDArray[np.float32]:
        parts = {"joint_positions": readings["joints"]}
        if self.robot.cartesian:  # A quaternion's sign means nothing, but a network would see it.
            position, quaternion = np.split(readings["pose"], [3])
            parts["tool_position"] = position
            parts["tool_quaternion"] = quaternion if quaternion @ self._home >= 0 else -quaternion
        if gripper := self.robot.gripper:
            parts["gripper_width"] = [readings["gripper"] * gripper.width]
        if self.robot.units == "lerobot":
            parts["state"] = self._units.to_policy(self.hold_action(readings))
        return np.concatenate([parts[name] for name in self._parts]).astype(np.float32)

    def to_robot(self, action: NDArray[np.float32]) -> Vector:
        """A tool's step beyond the limit is shortened as a whole, to keep its direction."""
        command = self._units.to_robot(action.astype(np.float64))
        if self.robot.cartesian:
            free, step = self.space.free, np.zeros(len(self.space.free))
            step[free] = command[: free.sum()]
            excess = (abs(step) / self.space.step).reshape(2, 3).max(1).clip(min=1)
            command[: free.sum()] = (step / excess.repeat(3))[free]
        return command

    def from_robot(self, action: Vector) -> NDArray[np.float32]:
        return self._units.to_policy(action).astype(np.float32)

    def position(self, readings: Mapping[str, Any]) -> Vector:
        return self.space.point(readings["pose" if self.robot.cartesian else "joints"])

    def hold_action(self, readings: Mapping[str, Any]) -> Vector:
        """The robot's action that keeps it where it is."""
        arm = np.zeros(len(self.robot.axes)) if self.robot.cartesian else readings["joints"]
        return np.append(arm, [readings["gripper"]] if self.robot.gripper else [])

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

    def _match_spec(self, policy: Spec, available: dict[str, StateField]) -> None:
        """What the robot cannot match is left as it is, for the comparison of Specs to report."""
        spec, wanted = self.spec, policy.action
        if {camera.name for camera in policy.cameras} <= self.robot.active_cameras.keys():
            spec = replace(spec, cameras=policy.cameras)
        if all(f.name in available and available[f.name].agrees(f) for f in policy.state):
            spec, self._parts = (replace(spec, state=policy.state), [f.name for f in policy.state])
        if (wanted.names, wanted.units) == (spec.action.names, spec.action.units):
            if self.robot.cartesian and wanted.relative:
                limits = self.space.step[self.space.free].tolist()
                steps = np.abs([wanted.low, wanted.high]).max(0)[: len(limits)].tolist()
                require_steps(wanted, steps, limits, "The policy")
            spec = replace(spec, action=replace(spec.action, low=wanted.low, high=wanted.high))
        # One of LeRobot's datasets says no more of its actions and its state than their names.
        same = (wanted.names, policy.state_size) == (spec.action.names, spec.state_size)
        moved = any(
            name in wanted.names and name != action_name
            for name, action_name in zip(policy.state_names, wanted.names, strict=False)
        )
        if self._joint_units and wanted.space == "unknown" and same and not moved:
            spec = replace(spec, state=policy.state, action=wanted)
            spec = joint_units.with_units(spec, self._joint_units)
        self.spec = spec


def _joint_units(robot: Robot, policy: Spec | None) -> joint_units.JointUnits | None:
    """Degrees are assumed only with no policy or data to match, as when recording a new dataset."""
    if robot.units != "lerobot":
        if robot.lerobot_units:
            raise HoneError("robot.lerobot_units is for a robot with units=lerobot. Leave it out.")
        return None
    if policy and policy.action.names == tuple(f"{name}.pos" for name in robot.action_names):
        if stated := joint_units.units_of(policy.action):
            return stated
        joints = len(robot.joints.names)
        if np.abs([policy.action.low[:joints], policy.action.high[:joints]]).max() <= MAX_RADIANS:
            raise HoneError(
                "The policy's joints stay so near 0 that they seem to be in radians, and this "
                "robot has LeRobot's units. Train it on data in degrees, with no read.degrees."
            )
        if not robot.lerobot_units:
            raise joint_units.unknown_units_error("The policy", "robot.lerobot_units")
    return robot.lerobot_units or "degrees"
