"""`hone doctor robot=...`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from real.client.adapter import RobotAdapter
from real.robot_setup import RobotSetup
from real.ros2 import require_ros
from vla import checkpoint
from vla.config import build
from vla.errors import HoneError

from . import on_robot, settings


@dataclass(kw_only=True)
class RobotDoctorConfig(RobotSetup):
    checkpoint: str | None = None
    """A run folder or a checkpoint file, whose Spec is compared with the robot's."""


def show(about: str | None, arguments: Sequence[str]) -> int:
    line, data = on_robot.read("rig", arguments, partial(settings.compose, RobotDoctorConfig))
    return settings.show(about, RobotDoctorConfig, line, data)


def findings(arguments: Sequence[str]) -> Iterator[tuple[str, bool, str]]:
    _, data = on_robot.read("rig", arguments, partial(settings.compose, RobotDoctorConfig))
    config = build(RobotDoctorConfig, data)
    if config.checkpoint:
        spec = checkpoint.read(config.checkpoint, tensors=False).spec
        try:
            gaps = spec.mismatches(RobotAdapter(config.robot, spec).spec)
        except HoneError as error:
            gaps = [str(error)]
        yield "checkpoint", not gaps, "\n".join(gaps) or "its Spec fits the robot"
    require_ros()
    from real.ros2.doctor import diagnose

    yield from diagnose(config.setup)
