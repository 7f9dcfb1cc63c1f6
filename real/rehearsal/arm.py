"""The tabletop's simulator as a robot: it follows whatever it was last sent, a tick at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from real.robot import Robot
from real.space import Vector, from_rotvec, inverse, multiply, to_rotvec
from sims.env import EnvConfig
from sims.tabletop import TabletopConfig, TabletopEnv
from vla.data.start import Start
from vla.errors import HoneError

HZ = 50
_STIFFNESS = np.repeat([1000.0, 30.0], 3)
"""N/m and N m/rad. The wrench is what such a spring would give between the tool and its target."""


def tabletop(sim: EnvConfig, robot: Robot) -> TabletopConfig:
    """`sim`, as it is run for `robot`. Its latency has no effect: that is `flaws.delay` here."""
    if not isinstance(sim, TabletopConfig):
        raise HoneError("The simulated robot needs one of our tabletops. Use sim=mujoco or so101.")
    return replace(
        sim,
        num_envs=1,
        cameras=tuple(robot.eyes),
        control_hz=HZ,
        substeps=max(round(sim.substeps * sim.control_hz / HZ), 1),
        max_move=min(
            sim.max_move * sim.control_hz / robot.control_hz,
            robot.limits.step[0] if robot.cartesian else np.inf,
        ),
    )


class SimulatedArm:
    def __init__(self, sim: EnvConfig, robot: Robot) -> None:
        env = tabletop(sim, robot).build(1)
        assert isinstance(env, TabletopEnv)
        self.env, self._robot, self._all = env, robot, torch.tensor([True])
        self._most = torch.tensor(env.physics.arm.max_speed) / robot.control_hz
        count, named = len(self.joints), len(robot.joints.names)
        if count < named or (count > named and not robot.cartesian):
            raise HoneError(
                f"The robot has {named} joints, and this sim's arm has {count}. "
                "Choose another with sim=, or give yours as sim.arm.file."
            )
        self._task = env.tasks[0]
        self.lay_out(Start(self._task.name, 0))
        self.target, self.opening = self.pose if robot.cartesian else self.joints, 1.0
        """A pose or joints, as the robot takes them; and the gripper's."""

    @property
    def joints(self) -> Vector:
        return self.env.reading.joints[0].double().numpy()

    @property
    def pose(self) -> Vector:
        world = self.env.reading.world
        return torch.cat([world.tool_position[0], world.tool_quaternion[0]]).double().numpy()

    @property
    def succeeded(self) -> bool:
        return bool(self._task.success(self.env.reading.world))

    def readings(self) -> dict[str, Any]:
        reading = self.env.reading
        return {
            "joints": self.joints[: len(self._robot.joints.names)],
            "pose": self.pose,
            "gripper": float(reading.world.gripper_width) / self.env.physics.max_width,
            "wrench": -_STIFFNESS * self._gap() if self._robot.cartesian else np.zeros(6),
            "fault": bool(reading.unstable),
        }

    def frames(self) -> dict[str, Any]:
        return {name: own[0].numpy() for name, own in self.env.physics.render(self._all).items()}

    def drift(self, twist: Vector) -> None:
        """Move the target on by a tick at that velocity."""
        turn = multiply(from_rotvec(twist[3:] / HZ), self.target[3:])
        self.target = np.concatenate([self.target[:3] + twist[:3] / HZ, turn])

    def tick(self) -> None:
        env, physics = self.env, self.env.physics
        joints = torch.tensor(self._gap() if self._robot.cartesian else self.target).float()[None]
        if self._robot.cartesian:
            joints = env.controller.track(env.reading, joints, self._most)
        physics.advance(self._all, joints, torch.tensor([self.opening * physics.max_width]))
        env.reading = physics.read()

    def lay_out(self, start: Start) -> None:
        """As a person would: the things move, and the arm stays where it is."""
        env, size = self.env, len(self.joints) + 1
        arm = env.snapshots()[0][:size]
        env.reset([start])
        env.reset([replace(start, snapshot=arm + env.snapshots()[0][size:])])
        self._task = next(task for task in env.tasks if task.name == start.task)

    def _gap(self) -> Vector:
        pose, target = self.pose, self.target
        turn = to_rotvec(multiply(target[3:], inverse(pose[3:])))
        return np.concatenate([target[:3] - pose[:3], turn])
