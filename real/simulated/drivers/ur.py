"""Universal_Robots_ROS2_Driver 3.8 behind MoveIt Servo, with a Robotiq gripper."""

from collections.abc import Generator
from typing import Any

import numpy as np

from real.geometry import Vector
from real.robot import Robot
from real.simulated.arm import SimulatedArm
from real.simulated.drivers import robotiq
from real.simulated.drivers.calls import TRIGGER, Fields, Handler, Work, triggered, wait
from real.simulated.drivers.controller_manager import ControllerManager
from real.simulated.drivers.fingers import Fingers
from real.simulated.drivers.physical import PhysicalDriver
from real.simulated.drivers.servo import Servo
from real.simulated.dynamics import STEP

CONTROLLER, _TRAJECTORIES = "forward_position_controller", "scaled_joint_trajectory_controller"
SAFETY_MODE = "/io_and_status_controller/safety_mode"
PROGRAM_RUNNING = "/io_and_status_controller/robot_program_running"
ROBOT_MODE = "/io_and_status_controller/robot_mode"
SERVO_STATUS = "/servo_node/status"
_TYPES = {
    CONTROLLER: "position_controllers/JointGroupPositionController",
    _TRAJECTORIES: "ur_controllers/ScaledJointTrajectoryController",
    "io_and_status_controller": "ur_controllers/GPIOController",
    "joint_state_broadcaster": "joint_state_broadcaster/JointStateBroadcaster",
    "tcp_pose_broadcaster": "pose_broadcaster/PoseBroadcaster",
    "force_torque_sensor_broadcaster": (
        "force_torque_sensor_broadcaster/ForceTorqueSensorBroadcaster"
    ),
}
_PUBLISHERS = {
    "joints": "joint_state_broadcaster",
    "pose": "tcp_pose_broadcaster",
    "wrench": "force_torque_sensor_broadcaster",
}
_NORMAL, _PROTECTIVE_STOP, _RUNNING = 1, 3, 7
_LAG = 0.034
"""Assumed: seconds by which the joints trail their command. It is servoj's lookahead of 30 ms, and
4 ms for the command to go and the measurement to come back."""
_STOP_FORCE, _BIAS = 150.0, 8.0
"""Assumed, in newtons."""
_GRIPPER = (0.0, 0.0, 0.15)
"""From the flange to the fingertips, unless the robot's file says."""
_LOCKED_SECONDS = 5.0
_RELEASE_SECONDS, _CONNECT_SECONDS, _STOPPER_SECONDS = 0.5, 0.3, 0.1
"""Assumed: for a stop to lift, the program to connect, and controller_stopper to react."""


class URDriver(PhysicalDriver):
    takes = ("twist", "pose")
    latched = (SAFETY_MODE, PROGRAM_RUNNING, ROBOT_MODE)

    def __init__(self, robot: Robot, arm: SimulatedArm) -> None:
        super().__init__(robot, arm)
        dynamics, self.wrench_frame = self._dynamics, "tool0_controller"
        dynamics.tune(4 * dynamics.kp, 2 * dynamics.kv, strength=2)
        self._fingers = Fingers(dynamics, robotiq.FORCE)
        self._gripper = robotiq.Robotiq(self._fingers)
        timeout = robot.command.timeout or 0.1
        self._servo = Servo(robot.command.kind, timeout, dynamics.joint_range.double().numpy())
        self._manager = manager = ControllerManager("ur5e", _TYPES, [CONTROLLER, _TRAJECTORIES])
        self._measured = self._commanded = dynamics.joints
        """At the motors, which do not yield to a load. What the model yields is the links' flex."""
        self._flange = -np.array(robot.command.lever if any(robot.command.lever) else _GRIPPER)
        self._stopped_at: float | None = None
        self._playing, self._factory_tcp = True, False
        self._suspended: set[str] = set()
        """The controllers that controller_stopper will activate again."""
        self._bias, self._tare = _BIAS, np.zeros(6)
        self._servers = [
            Handler("unlock_protective_stop", TRIGGER, self._unlock),
            Handler("close_safety_popup", TRIGGER, self._close_popup),
            Handler("play", TRIGGER, self._play),
            Handler("resend_robot_program", TRIGGER, self._play),
            Handler("stop", TRIGGER, self._stop),
            Handler("zero_ftsensor", TRIGGER, self._zero),
            *manager.servers(),
            *self._servo.servers(),
            *self._gripper.servers(),
        ]
        self._drills |= {
            "protective_stop": self._protective_stop,
            "deactivate": self._deactivate,
            "activate": self._activate,
            "factory_tcp": lambda: setattr(self, "_factory_tcp", True),
            "bias": self._drift,
        }

    @property
    def active(self) -> bool:
        return self._playing and CONTROLLER in self._manager.active

    def readings(self) -> dict[str, Any]:
        read, active = super().readings(), self._manager.active
        read["pose"] = self._tcp()
        read["wrench"] = self._sensed() - self._tare
        read["fault"] |= self._stopped_at is not None
        silent = [name for name, publisher in _PUBLISHERS.items() if publisher not in active]
        return {name: value for name, value in read.items() if name not in silent}

    def topics(self) -> dict[str, dict[str, Any]]:
        topics: dict[str, dict[str, Any]] = {
            SAFETY_MODE: {"mode": _NORMAL if self._stopped_at is None else _PROTECTIVE_STOP},
            PROGRAM_RUNNING: {"data": self._playing},
            ROBOT_MODE: {"mode": _RUNNING},
        }
        return topics if self._servo.paused else topics | {SERVO_STATUS: self._servo.status}

    def _tcp(self) -> Vector:
        return self._dynamics.pose(self._flange if self._factory_tcp else None)

    def _sensed(self) -> Vector:
        """What acts on the tool, along the TCP's axes and about it."""
        dynamics = self._dynamics
        wrench = dynamics.wrench_at(self._tcp()[:3])
        local = (wrench.reshape(2, 3) @ dynamics.rotation).ravel()
        local[2] += self._bias
        return local

    def _command(self, values: Vector) -> None:
        self._servo.receive(values)

    def _grip(self, opening: float) -> None:
        self._gripper.drive(opening)

    def _advance(self) -> None:
        dynamics = self._dynamics
        self._fingers.tick()
        tool0 = dynamics.pose(self._flange)
        self._servo.aim(tool0, dynamics.jacobian(tool0[:3]))
        super()._advance()
        if self._playing and np.linalg.norm(dynamics.external[:3]) > _STOP_FORCE:
            self._protective_stop()

    def _step(self) -> None:
        sent = self._servo.cycle(self._measured)
        if self._guided:
            self._measured = self._dynamics.joints
        if self._held is not None:
            self._commanded = self._measured
        elif sent is not None:
            self._commanded = sent
        super()._step()

    def _control(self) -> None:
        dynamics, speed = self._dynamics, (self._commanded - self._measured) / _LAG
        self._measured = self._measured + speed * STEP
        dynamics.servo(self._measured + speed * dynamics.kv / dynamics.kp)

    def _hold(self, joints: Vector) -> None:
        self._dynamics.servo(self._measured)

    def _protective_stop(self) -> None:
        self._stopped_at = self.now
        self._end_program()

    def _end_program(self) -> None:
        if self._playing:
            self._playing = False
            self._suspended = self._manager.active & {CONTROLLER, _TRAJECTORIES}
            self._manager.active -= self._suspended

    def _unlock(self, _: Fields) -> Work:
        yield
        if self._stopped_at is not None:
            if self.now - self._stopped_at < _LOCKED_SECONDS:
                return triggered(False, "A protective stop stays locked for 5 s")
            self._later(self._release(self._stopped_at))
        return triggered(True, "Protective stop releasing")

    def _release(self, stopped_at: float) -> Generator[None, None, None]:
        yield from wait(_RELEASE_SECONDS)
        if self._stopped_at == stopped_at:
            self._stopped_at = None

    def _close_popup(self, _: Fields) -> Work:
        yield
        return triggered(True)

    def _play(self, _: Fields) -> Work:
        yield
        if self._stopped_at is not None:
            return triggered(False, "Failed to execute: play")
        self._later(self._connect())
        return triggered(True, "Starting program")

    def _connect(self) -> Generator[None, None, None]:
        yield from wait(_CONNECT_SECONDS)
        if self._stopped_at is None and not self._playing:
            self._playing = True
            yield from wait(_STOPPER_SECONDS)
            if self._playing:
                self._manager.activate(self._suspended)

    def _stop(self, _: Fields) -> Work:
        yield
        self._end_program()
        return triggered(True, "Stopped")

    def _zero(self, _: Fields) -> Work:
        """Whatever it bears at that moment becomes its zero, a contact too."""
        yield from wait(0.1)
        self._tare = self._sensed()
        return triggered(True)

    def _drift(self, newtons: float) -> None:
        """With no load, it now reads that along the tool's z."""
        self._bias, self._tare = newtons, np.zeros(6)

    def _deactivate(self) -> None:
        self._manager.active.discard(CONTROLLER)
        self._suspended.discard(CONTROLLER)

    def _activate(self) -> None:
        self._stopped_at, self._playing = None, True
        self._manager.restore()

    def _mend(self) -> None:
        super()._mend()
        self._factory_tcp = self._servo.paused = False
        self._drift(0.0 if self._tare.any() else _BIAS)
        self._activate()

    def _target(self) -> Vector | None:
        return self._servo.latest
