"""What a robot is to do, and how long an episode may last."""

from dataclasses import dataclass
from typing import Annotated

from vla.config import NonNegative, Positive

AWAITED = "take over to begin"
"""What a run is doing until a demonstration begins."""


@dataclass
class TaskConfig:
    instructions: tuple[str, ...] = ()
    """They take turns. A rehearsal has the tasks of its sim= instead."""
    seconds: Annotated[float | None, Positive] = None
    """The time limit of an episode. By default 10, or in a rehearsal that of its tasks."""
    verdict_seconds: Annotated[float | None, NonNegative] = None
    """The wait for a verdict once time is up. By default 2, or with a scripted operator none."""
