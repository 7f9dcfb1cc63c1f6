"""What a robot is to do, and how long an episode may last."""

from dataclasses import dataclass
from typing import Annotated, Literal

from vla.config import NonNegative, Positive

Phase = Literal["practice", "on-policy", "evaluation", "teleoperation", "deployment"]
UNASSISTED = ("evaluation", "on-policy")
"""The phases in which an intervention ends the episode as a failure."""
LABELS = ("discard", "failure", "success")
"""The labels that an operator can give an episode. Of two at once, the first counts."""
AWAITING_OPERATOR = "take over to begin"
"""The run's activity until a demonstration begins."""
OPERATOR_HAS_CONTROL = "the operator has control"
"""Its activity while an intervention keeps the arm from going home."""


@dataclass
class TaskConfig:
    instructions: tuple[str, ...] = ()
    """The task's instructions, used in turn. A simulated robot has those of its tasks= instead."""
    seconds: Annotated[float | None, Positive] = None
    """An episode's time limit, in seconds. By default 60. With operator= or unattended= it is 10,
    or for a simulated robot that of its tasks."""
    verdict_seconds: Annotated[float | None, NonNegative] = None
    """Seconds to wait for a success label once time is up. By default, until a person answers; 2 in
    deploy, with a reward critic or unattended; and 0 with a scripted operator."""
