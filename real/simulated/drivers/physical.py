"""A driver whose arm has real forces: loads, surfaces, and a hand that guides it."""

from abc import abstractmethod
from typing import Any

import numpy as np

from real.geometry import Vector, joint_motion, pose_error
from real.robot import Robot
from real.simulated.arm import HZ, SimulatedArm
from real.simulated.drivers.base import SimulatedDriver
from real.simulated.dynamics import STEP, ArmDynamics
from sims.scene import Scene
from vla.data.start import Start
from vla.errors import HoneError

_GUIDE_SECONDS = 0.4
_HEAVIEST = 20.0


class PhysicalDriver(SimulatedDriver):
    def __init__(self, robot: Robot, arm: SimulatedArm) -> None:
        super().__init__(robot, arm)
        env = arm.env
        scene = getattr(env.physics, "scene", None)  # A user's own Physics may have none.
        if not isinstance(scene, Scene):
            raise HoneError(
                f"The {robot.sim_driver} driver needs a MuJoCo model. "
                f"Use sim={robot.sim}, or robot.sim_driver=generic."
            )
        env.physics = self._dynamics = ArmDynamics(env.physics, scene)
        arm.lay_out(Start(env.tasks[0].name, 0))
        self._held: Vector | None = None
        """The joints at which the arm is kept, while no controller moves it."""
        self._guided: tuple[Vector, Vector, float] | None = None
        """The pose that a hand took the tool at, the place that it leads it to, and since when."""
        self._drills |= {"guide": self._guide, "load": self._load, "wall": self._wall}

    def readings(self) -> dict[str, Any]:
        read = super().readings()
        return read | {"gripper": min(max(read["gripper"], 0.0), 1.0)}

    def _advance(self) -> None:
        if self.active:
            self._guided = None
        if self.active and "block" not in self.faults:
            self._held = None
        elif self._held is None:
            self._held = self._dynamics.joints
        self._dynamics.run(round(1 / HZ / STEP), self._step)

    def _step(self) -> None:
        if self._guided:
            self._lead(*self._guided)
        elif self._held is None:
            self._control()
        else:
            self._hold(self._held)

    @abstractmethod
    def _control(self) -> None:
        """One physics step of the running controller."""

    def _hold(self, joints: Vector) -> None:
        self._dynamics.servo(joints)

    def _lead(self, start: Vector, end: Vector, since: float) -> None:
        """A hand is stronger than the joints, so it places them."""
        dynamics, pose = self._dynamics, self._dynamics.pose()
        share = min((self.now - since) / _GUIDE_SECONDS, 1)
        place = start[:3] + (end - start[:3]) * share**2 * (3 - 2 * share)
        rows = 6 if len(dynamics.dofs) >= 6 else 3
        motion = pose_error(np.concatenate([place, start[3:]]), pose)[:rows]
        change = joint_motion(dynamics.jacobian(pose[:3])[:rows], motion)
        dynamics.data.qvel[dynamics.dofs] = (0.3 * change / STEP).clip(-4, 4)
        dynamics.torque(0)
        self._held = dynamics.joints

    def _guide(self, x: float, y: float, z: float) -> None:
        if self.active:
            raise HoneError("A hand cannot guide an arm whose controller is active. Stop it first.")
        self._guided = self._dynamics.pose(), np.array([x, y, z]), self.now

    def _load(self, kg: float) -> None:
        if not 0 <= kg <= _HEAVIEST:
            raise HoneError(f"A load is from 0 to {_HEAVIEST:g} kg, not {kg:g}.")
        self._dynamics.hang(kg)

    def _wall(self, z: float) -> None:
        if z > (height := self._dynamics.pose()[2]) + 0.005:
            raise HoneError(f"A wall at {z:g} would be above the fingertips, at {height:.3f}.")
        self._dynamics.set_wall(z)

    def _mend(self) -> None:
        super()._mend()
        self._dynamics.hang(0)
        self._dynamics.set_wall(None)

    def _contact_force(self) -> Vector:
        return self._dynamics.external[:3] - self._dynamics.load

    def _grip_force(self) -> float:
        return self._dynamics.grip_force
