"""How an episode begins. All of an episode's chance belongs to its start."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Start:
    task: str
    """The task's name."""
    seed: int
    """Decides the layout, and with `trial` the action noise."""
    trial: int = 0
    """Tells apart several tries at one layout, as in a GRPO group."""
    instruction: str | None = None
    """The words given to the policy, in place of the task's own."""
    layout: tuple[tuple[float, ...], ...] | None = None
    """Each object's (x, y, z, qw, qx, qy, qz), in place of the seed's layout."""
