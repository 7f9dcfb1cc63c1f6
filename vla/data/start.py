"""How an episode begins. All of its randomness is seeded by its start."""

from dataclasses import dataclass, field

from vla.config import IF_SET


@dataclass(frozen=True)
class Exercise:
    """Some stages of a task, each with a reward of its own. The instruction stays the task's."""

    first: int
    """How many stages are done at the start."""
    last: int
    """The episode is a success once this many are done."""
    distractors: bool = True
    """Whether the objects that the task does not name are on the table."""
    close_together: bool = False
    """Whether those that it names lie in a smaller region."""
    head_start: float = 0.0
    """If the first stage moves a drawer, the share of the way that it has moved already."""


@dataclass(frozen=True)
class Start:
    task: str
    """The task's name."""
    seed: int
    """Decides the layout, and with `trial` the action noise."""
    trial: int = 0
    """Distinguishes several rollouts from one layout, as in a GRPO group."""
    instruction: str | None = None
    """The instruction given to the policy, in place of the task's own."""
    layout: tuple[tuple[float, ...], ...] | None = None
    """Each object's (x, y, z, qw, qx, qy, qz), in place of the seed's layout."""
    snapshot: tuple[float, ...] | None = None
    """A simulator state from another episode to begin from, as `sims.env.HasSnapshots` gave it."""
    official: int | None = None
    """Which of a benchmark's own starts for the task to use, in place of the seed's layout."""
    run_on: bool = False
    """Go on after a success, until the time limit, in a simulator that `sims.env.CanRunOn`."""
    exercise: Exercise | None = field(default=None, metadata=IF_SET)
    """For training, a part of a staged task in place of the whole."""
