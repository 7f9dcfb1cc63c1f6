"""How an episode begins. All of its randomness is seeded by its start."""

from dataclasses import dataclass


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
