"""franka_ros2 3.4 with the Cartesian impedance controller of crisp_controllers."""

from typing import Any

import numpy as np

from real.geometry import Vector, joint_motion, pose_error
from real.robot import Robot
from real.simulated.arm import HZ, SimulatedArm
from real.simulated.drivers.calls import Fields, Handler, Work, wait
from real.simulated.drivers.controller_manager import ControllerManager
from real.simulated.drivers.fingers import Fingers
from real.simulated.drivers.franka_hand import STATE_HZ, FrankaHand
from real.simulated.drivers.physical import PhysicalDriver
from real.simulated.dynamics import STEP, cross
from vla.errors import HoneError

CONTROLLER, BROADCASTER = "cartesian_impedance_controller", "franka_robot_state_broadcaster"
_JOINT_BROADCASTER, _FINGERTIPS = "joint_state_broadcaster", "fr3_hand_tcp"
_TYPES = {
    CONTROLLER: "crisp_controllers/CartesianController",
    BROADCASTER: "franka_robot_state_broadcaster/FrankaRobotStateBroadcaster",
    _JOINT_BROADCASTER: "joint_state_broadcaster/JointStateBroadcaster",
}
_STIFFNESS = np.repeat([500.0, 30.0], 3)
_DAMPING = 2 * np.sqrt(_STIFFNESS)
_ERROR_CLIP = np.repeat([0.1, 0.5], 3)
_FLANGE = np.array([0, 0, -0.1034])
_TORQUE_RATE = 500.0
"""N m/s."""
_FRICTION = np.array([0.546, 0.872, 0.641, 1.279, 0.839, 0.303, 0.565]) / 2
"""N m in each joint: the plateaus of crisp's friction model, which by default it leaves off."""
_REFLEX_FORCE = 45.0
"""Assumed, since each cell sets its own collision thresholds."""
_ESTIMATE_SECONDS = 0.05
"""Assumed: the time constant of the robot's estimate of the external wrench."""
_RECOVERY_SECONDS = 0.5


class FrankaDriver(PhysicalDriver):
    takes = ("pose",)

    def __init__(self, robot: Robot, arm: SimulatedArm) -> None:
        if len(arm.joints) != len(_FRICTION):
            arm.env.close()
            raise HoneError("The franka driver needs an arm of seven joints. Use sim=mujoco.")
        super().__init__(robot, arm)
        dynamics = self._dynamics
        dynamics.model.dof_frictionloss[dynamics.dofs] = _FRICTION
        self._fingers = Fingers(dynamics, 30.0)
        self._hand = FrankaHand(self._fingers)
        self._manager = manager = ControllerManager(
            "FrankaHardwareInterface", _TYPES, [CONTROLLER], self._activated, self._configured
        )
        self._about_base = bool(robot.wrench and robot.wrench.topic.endswith("in_base_frame"))
        self.wrench_frame = robot.frame if self._about_base else _FINGERTIPS
        self._flange, self._bias, self._estimate = False, 0.0, np.zeros(6)
        self._buffered: Vector | None = None
        """A target that the controller has received, and has not run with yet."""
        self._activated(CONTROLLER)
        recovery = Handler("error_recovery", "franka_msgs/action/ErrorRecovery", self._recover)
        kind = "rcl_interfaces/srv/GetParameters"
        parameters = Handler("get_parameters", kind, self._parameters, {"names": [""]})
        self._servers = [recovery, parameters, *manager.servers(), *self._hand.servers()]
        self._drills |= {
            "reflex": manager.fail,
            "deactivate": lambda: manager.active.discard(CONTROLLER),
            "activate": manager.restore,
            "flange": lambda: self._control_frame(flange=True),
            "unhomed": lambda: setattr(self._hand, "homed", False),
            "bias": lambda newtons: setattr(self, "_bias", newtons),
        }

    @property
    def active(self) -> bool:
        return CONTROLLER in self._manager.active

    @property
    def _offset(self) -> Vector | None:
        return _FLANGE if self._flange else None

    def readings(self) -> dict[str, Any]:
        read, active = super().readings(), self._manager.active
        read["wrench"] = self._wrench()
        read["fault"] |= self._manager.hardware_error
        joints = BROADCASTER if BROADCASTER in self.robot.joints.topic else _JOINT_BROADCASTER
        published = {"joints": joints in active, "gripper": self.due(STATE_HZ), "fault": True}
        return {name: read[name] for name in read if published.get(name, BROADCASTER in active)}

    def _wrench(self) -> Vector:
        """What the robot applies to its surroundings, as libfranka has it."""
        dynamics, applied = self._dynamics, -self._estimate
        applied[2] += self._bias
        if self._about_base:
            applied[3:] += cross(dynamics.pose()[:3], applied[:3])
            return applied
        return (applied.reshape(2, 3) @ dynamics.rotation).ravel()

    def _command(self, values: Vector) -> None:
        if self.publishers <= 1:
            self._buffered = values

    def _grip(self, opening: float) -> None:
        position = opening * self._fingers.max_width / 2
        self._start(self._hand.command({"command.position": position, "command.max_effort": 20}))

    def _advance(self) -> None:
        dynamics = self._dynamics
        self._fingers.tick()
        if self.active:
            if self._buffered is not None:
                self._goal, self._buffered = self._buffered, None
            jacobian = dynamics.jacobian(dynamics.pose()[:3])
            self._nullspace = np.eye(len(_FRICTION)) - joint_motion(jacobian, jacobian)
        super()._advance()
        change = dynamics.wrench_at(dynamics.pose()[:3]) - self._estimate
        self._estimate += change * (1 - np.exp(-1 / HZ / _ESTIMATE_SECONDS))
        if self.active and np.abs(self._estimate[:3]).max() > _REFLEX_FORCE:
            self._manager.fail()

    def _control(self) -> None:
        """As with use_local_jacobian, the error is clipped along the tool's axes."""
        dynamics, goal = self._dynamics, self._goal
        pose, rotation = dynamics.pose(self._offset), dynamics.rotation
        error = pose_error(goal, pose).reshape(2, 3)
        local = np.minimum(np.maximum((error @ rotation).ravel(), -_ERROR_CLIP), _ERROR_CLIP)
        spring = ((_STIFFNESS * local).reshape(2, 3) @ rotation.T).ravel()
        jacobian, speeds = dynamics.jacobian(pose[:3]), dynamics.velocities
        torques = (spring - _DAMPING * (jacobian @ speeds)) @ jacobian
        torques += self._nullspace @ (self._posture - dynamics.joints)
        most = _TORQUE_RATE * STEP
        self._torques += np.minimum(np.maximum(torques - self._torques, -most), most)
        dynamics.torque(self._torques)

    def _activated(self, name: str) -> None:
        """The target becomes where the arm is, until the buffered one replaces it."""
        if name == CONTROLLER:
            self._goal = self._dynamics.pose(self._offset)
            self._posture, self._torques = self._dynamics.joints, np.zeros(len(_FRICTION))

    def _configured(self, name: str) -> None:
        if name == CONTROLLER:
            self._buffered = None

    def _parameters(self, fields: Fields) -> Work:
        """The controller's. As in rclcpp, one unknown name leaves the whole answer empty."""
        yield from ()
        frame = "fr3_hand" if self._flange else _FINGERTIPS
        known: dict[str, Any] = {
            "end_effector_frame": {"type": 4, "string_value": frame},
            "use_local_jacobian": {"type": 1, "bool_value": True},
        }
        gains = [f"task.k_{part}_{axis}" for part in ("pos", "rot") for axis in "xyz"]
        for name, value in zip(gains, _STIFFNESS.tolist(), strict=True):
            known[name] = {"type": 3, "double_value": value}
        names = fields["names"] if known.keys() >= set(fields["names"]) else []
        blank = {"bool_value": False, "integer_value": 0, "double_value": 0.0, "string_value": ""}
        return "succeeded", {"values": [blank | known[name] for name in names]}

    def _control_frame(self, *, flange: bool) -> None:
        """As if the controller had been configured anew."""
        self._flange, self._buffered = flange, None
        self._activated(CONTROLLER)

    def _recover(self, _: Fields) -> Work:
        yield from wait(_RECOVERY_SECONDS)
        self._manager.hardware_error = False
        return "succeeded", {}

    def _mend(self) -> None:
        super()._mend()
        self._hand.homed, self._bias, self._estimate = True, 0.0, np.zeros(6)
        if self._flange or self._held is not None or not self.active:
            self._control_frame(flange=False)
        self._manager.restore()

    def _target(self) -> Vector | None:
        return self._goal if self.active and self._buffered is None else self._buffered
