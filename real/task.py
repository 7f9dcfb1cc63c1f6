"""What a robot is to do, and how long an episode may last."""

from dataclasses import dataclass
from typing import Annotated, Literal

from vla.config import NonNegative, Positive

Phase = Literal["practice", "on-policy", "evaluation", "teleoperation", "deployment"]
UNASSISTED = ("evaluation", "on-policy")
"""The phases in which an intervention ends the episode as a failure."""
LABELS = ("discard", "failure", "success")
"""What an operator can make of an episode. Of two at once, the first counts."""
AWAITING_OPERATOR = "take over to begin"
"""What a run is doing until a demonstration begins."""
OPERATOR_HAS_CONTROL = "the operator has control"
"""What it is doing while that keeps the arm from going home."""


@dataclass
class TaskConfig:
    instructions: tuple[str, ...] = ()
    """They take turns. A rehearsal has the tasks of its sim= instead."""
    seconds: Annotated[float | None, Positive] = None
    """The time limit of an episode. By default 60. With operator= or unattended= it is 10, or in a
    rehearsal that of its tasks."""
    verdict_seconds: Annotated[float | None, NonNegative] = None
    """The wait for a success label once time is up. By default it lasts until a person answers.
    It is 2 in deploy, with a critic or unattended, and 0 with a scripted operator."""
