"""What every node must agree on, and what a job on a robot adds to that."""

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
    """Without it, the operator needs a device's buttons, or the services."""
    port: Annotated[int, Bound(lambda x: 0 < x < 2**16, "from 1 to 65535")] = 8765
    """On loopback alone. From another machine, forward it with ssh -L."""


@dataclass
class FlawsConfig:
    """Of the simulated robot."""

    delay: Annotated[float, NonNegative] = 0.0
    """Seconds by which commands reach it late, and its readings come late."""
    drops: Annotated[float, Fraction] = 0.0
    """The share of messages that is lost, in both directions."""
    noise: Annotated[float, NonNegative] = 0.0
    """The spread of its positions, in metres or radians."""
    pixel_noise: Annotated[float, NonNegative] = 0.0
    """The spread of its pixels, out of 255."""


@dataclass(kw_only=True)
class RobotSetup:
    robot: Robot
    teleop: TeleopDevice | None = None
    """The device to take over with. While it is silent, the arm holds. With null, there is none."""
    console: ConsoleConfig = field(default_factory=ConsoleConfig)
    dry_run: bool = False
    """Do all as usual, and send the robot nothing."""
    simulate: bool = False
    """Rehearse: a simulated robot speaks this one's topics, on loopback alone."""
    recheck: bool = False
    """Run the guided first-run check again, or in a rehearsal, which otherwise has none."""
    trust_domain: bool = False
    """Let anyone on the ROS domain arm the robot and release a stop, by the services."""
    flaws: FlawsConfig = field(default_factory=FlawsConfig)
    namespace: str = "/hone"
    """Of Hone's own topics and services."""
    domain: Annotated[int | None, Bound(lambda x: 0 <= x <= 232, "from 0 to 232")] = None
    """By default ROS_DOMAIN_ID, but for a rehearsal 87, to keep it from a real robot's driver."""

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
        return RobotSetup(**{own.name: getattr(self, own.name) for own in fields(RobotSetup)})

    @property
    def ros_domain(self) -> int:
        if self.domain is not None:
            return self.domain
        return SIMULATED_DOMAIN if self.simulate else int(os.environ.get("ROS_DOMAIN_ID") or 0)

    @property
    def action_topic(self) -> str:
        """A dry run has its own, which no safety node that moves a robot can hear."""
        return self.topic("dry_action" if self.dry_run else "action")

    def topic(self, name: str) -> str:
        return f"/{self.namespace.strip('/')}/{name}"
