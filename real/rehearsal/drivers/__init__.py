"""Robots' drivers as their source says that they behave, on a simulated arm and with no ROS."""

from real.rehearsal.arm import SimulatedArm
from real.rehearsal.drivers.base import SimulatedDriver
from real.rehearsal.drivers.franka import FrankaDriver
from real.rehearsal.drivers.generic import GenericDriver
from real.rehearsal.drivers.lerobot import LeRobotDriver
from real.rehearsal.drivers.ur import URDriver
from real.robot import Robot
from sims.env import EnvConfig
from vla.errors import HoneError

__all__ = ["SimulatedDriver", "simulated"]

_DRIVERS: dict[str, type[SimulatedDriver]] = {
    "generic": GenericDriver,
    "franka": FrankaDriver,
    "ur": URDriver,
    "lerobot": LeRobotDriver,
}


def simulated(robot: Robot, sim: EnvConfig) -> SimulatedDriver:
    """Close its `arm.env` when done."""
    driver = _DRIVERS[robot.sim_driver]
    if robot.command.kind not in driver.takes:
        raise HoneError(
            f"The {robot.sim_driver} driver takes {' or '.join(driver.takes)} commands, and "
            f"this robot sends {robot.command.kind}. Set robot.sim_driver=generic."
        )
    return driver(robot, SimulatedArm(sim, robot))
