"""The settings that every node and job on a robot must share."""

import os
from dataclasses import dataclass, field, fields
from typing import Annotated

from real.endpoints import require_name
from real.robot import Robot
from real.teleop import TeleopDevice
from vla.config import Bound, Fraction, NonNegative

SIMULATED_DOMAIN = 87


@dataclass
class ConsoleConfig:
    enabled: bool = True
    """Serve the web console. Without it, the operator needs a device's buttons or the services."""
    port: Annotated[int, Bound(lambda x: 0 < x < 2**16, "from 1 to 65535")] = 8765
    """The console's port, on loopback only. From another machine, forward it with ssh -L."""


@dataclass
class FlawsConfig:
    """Latency, message loss and sensor noise of the simulated robot."""

    delay: Annotated[float, NonNegative] = 0.0
    """Latency of the simulated robot's commands and readings, in seconds each way."""
    drops: Annotated[float, Fraction] = 0.0
    """Fraction of the simulated robot's messages that is lost, in each direction."""
    noise: Annotated[float, NonNegative] = 0.0
    """Standard deviation of the noise on measured positions, in metres or radians."""
    pixel_noise: Annotated[float, NonNegative] = 0.0
    """Standard deviation of the noise on camera pixels, out of 255."""


@dataclass(kw_only=True)
class RobotSetup:
    robot: Robot
    teleop: TeleopDevice | None = None
    """The teleoperation device, or null for none. While it is silent, the arm holds."""
    console: ConsoleConfig = field(default_factory=ConsoleConfig)
    dry_run: bool = False
    """Run as usual, but send the robot no commands."""
    simulate: bool = False
    """Use a simulated robot on this robot's topics, on loopback only."""
    recheck: bool = False
    """Run the guided first-run check even if it was passed before, or the robot is simulated."""
    trust_domain: bool = False
    """Let anyone on the ROS domain arm the robot and release a stop, by the services."""
    flaws: FlawsConfig = field(default_factory=FlawsConfig)
    namespace: str = "/hone"
    """The ROS namespace of Hone's own topics and services."""
    domain: Annotated[int | None, Bound(lambda x: 0 <= x <= 232, "from 0 to 232")] = None
    """The ROS domain. By default ROS_DOMAIN_ID, or 87 in simulation, away from real drivers."""

    def __post_init__(self) -> None:
        require_name(self.namespace)
        self.simulate = self.simulate or self.robot.simulated
        if self.simulate:
            self.robot = self.robot.as_simulated()
        if self.teleop:
            self.teleop.require_compatible(self.robot)

    @property
    def setup(self) -> "RobotSetup":
        """Without what a subclass adds."""
        return RobotSetup(**{key.name: getattr(self, key.name) for key in fields(RobotSetup)})

    @property
    def ros_domain(self) -> int:
        if self.domain is not None:
            return self.domain
        return SIMULATED_DOMAIN if self.simulate else int(os.environ.get("ROS_DOMAIN_ID") or 0)

    @property
    def action_topic(self) -> str:
        """A dry run has its own topic, to which no safety node that moves a robot subscribes."""
        return self.topic("dry_action" if self.dry_run else "action")

    def topic(self, name: str) -> str:
        return f"/{self.namespace.strip('/')}/{name}"
