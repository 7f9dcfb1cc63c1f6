"""Measuring a run's checkpoints on validation starts, and the rule that picks the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Any

from algos.evaluation import TRIES, tally
from algos.rollout.episodes import Collect, retry_faults
from algos.rollout.starts import Purpose, RoundRobin
from sims.env import TaskInfo
from vla.config import Fraction, NonNegative, Positive
from vla.data.start import Start

_ENOUGH = 200
"""Episodes that tell a gain of about five points from noise."""


@dataclass
class ValidationConfig:
    """The final policy is the run's best on starts that are neither trained nor tested on."""

    episodes: Annotated[int | None, NonNegative] = None
    """Validation episodes for each checkpoint. By default evaluation.episodes, or with on-policy
    and offline training a third of that, down to 200. With 0, the last weights are final."""
    every: Annotated[int | None, Positive] = None
    """On-policy iterations between validations. By default there are two to five in a run."""
    solved: Annotated[float | None, Fraction] = 0.98
    """On-policy RL stops once the 95% interval of its last two validations' success is above this,
    and the return has stopped rising. That takes 200 episodes or more. With null it never does."""
    patience: Annotated[int | None, Positive] = None
    """It also stops once this many validations in a row have not beaten the best before them. By
    default it does not, since a sparse reward often gives nothing for long, and then does."""

    def has_levelled_off(self, scores: Sequence["ValidationScores"]) -> bool:
        """Whether to stop, given a run's validations so far."""
        if self.patience and (earlier := scores[: -self.patience]):
            top = max(earlier, key=lambda own: (sum(own.values), sum(own.returns)))
            if not any(own.beats(top) for own in scores[-self.patience :]):
                return True
        if self.solved is None or len(scores) < 2:
            return False
        before, now = scores[-2:]
        pooled = tally([""] * 2 * len(now.values), [*map(bool, before.values + now.values)])
        return pooled["low"] >= self.solved and not exceeds(now.returns, before.returns, 2)

    def count(self, evaluated: int, *, fewer: bool = True) -> int:
        """Validation episodes, in a run whose evaluations have `evaluated`."""
        if self.episodes is not None:
            return self.episodes
        return min(evaluated, max(_ENOUGH, evaluated // 3)) if fewer else evaluated

    def steps(self, iterations: int, affordable: int) -> set[int]:
        """The iterations after which to validate. The last is always one."""
        if self.every:
            return {*range(self.every, iterations, self.every), iterations}
        times = min(max(affordable, 2), 5)
        return {math.ceil(iterations * number / times) for number in range(1, times + 1)}


@dataclass
class ValidationScores:
    """One checkpoint's scores. A run validates on fixed starts, so comparisons are paired."""

    values: list[float]
    """1 for a success, or else 0. With no Env, minus the action error on each part of the data."""
    returns: list[float] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)

    def beats(self, other: "ValidationScores") -> bool:
        """By more than noise. The return decides only if success is the same from every start."""
        if self.values == other.values:
            return exceeds(self.returns, other.returns)
        return exceeds(self.values, other.values)


@dataclass
class Candidate:
    name: str
    """The name of its checkpoint file."""
    scores: ValidationScores
    is_start: bool = False
    """Whether it is the one that the others must beat."""


def exceeds(one: Sequence[float], other: Sequence[float], errors: float = 1.0) -> bool:
    """Whether the mean of paired values is higher by more than that many standard errors.

    For successes this is McNemar's test: only the starts on which the two differ count.
    """
    differences = [a - b for a, b in zip(one, other, strict=True)]
    return sum(differences) > errors * math.hypot(*differences)


def best(candidates: Sequence[Candidate]) -> Candidate:
    """Of those that beat the start, the latest that the highest scorer does not beat.

    One that is passed over is never the best again, whatever is added after it. A start that has
    no success and no reward has nothing to lose, so it need not be beaten.
    """
    start = next((one for one in candidates if one.is_start), None)
    if start and any(start.scores.values + start.scores.returns):
        candidates = [one for one in candidates if one.scores.beats(start.scores)] or [start]
    top = max(reversed(candidates), key=lambda c: (sum(c.scores.values), sum(c.scores.returns)))
    return next(one for one in reversed(candidates) if not top.scores.beats(one.scores))


def validation_starts(tasks: Sequence[TaskInfo], count: int, seed: int) -> list[Start]:
    return RoundRobin(tasks, Purpose.VALIDATION, seed).pick(0, count)


def validate(collect: Collect, starts: Sequence[Start], control_hz: float) -> ValidationScores:
    """One rollout from each start. One that never ends without a fault is a failure."""
    places, completed, _ = retry_faults(collect, [starts] * TRIES)
    successes, returns, steps = [False] * len(starts), [0.0] * len(starts), [0] * len(starts)
    outcome = completed.outcome
    columns = outcome["success"], completed.returns.nan_to_num(0, 0, 0), outcome["length"]
    for place, *result in zip(places, *(column.tolist() for column in columns), strict=True):
        successes[place], returns[place], steps[place] = result
    return validation_scores(starts, successes, returns, [count / control_hz for count in steps])


def validation_scores(
    starts: Sequence[Start],
    successes: Sequence[bool],
    returns: Sequence[float],
    seconds: Sequence[float],
) -> ValidationScores:
    result = tally([start.task for start in starts], successes)
    finished = [time for time, success in zip(seconds, successes, strict=True) if success]
    metrics = {
        "held_out": result["success"],
        **{f"held_out/{name}": task["success"] for name, task in result["tasks"].items()},
        "held_out_return": fmean(returns),
        **({"held_out_seconds": fmean(finished)} if finished else {}),
    }
    return ValidationScores([float(success) for success in successes], list(returns), metrics)


MISALIGNED = (
    "The return has risen while success has fallen, so the reward favours something other than "
    "the task. Check the reward, and whether ending an episode by a success forfeits later rewards."
)


def describe_choice(validation: dict[str, Any]) -> str:
    """What was chosen and by what measure, from that part of a summary."""
    chosen, metrics = validation["chosen"], validation["checkpoints"][validation["chosen"]]
    if validation["measure"] == "success":
        figure = f"{metrics['held_out']:.1%} of {validation['episodes']} validation episodes"
    else:
        figure = f"an action error of {metrics['validation_error']:.3f} on held-out data"
    words = f"The final policy is the checkpoint {chosen}, with {figure}."
    if not validation["is_last"]:
        words = f"Nothing beat the start. {words}" if chosen == validation["start"] else words
        words += " The last weights are in checkpoints/latest.safetensors."
    if validation["measure"] != "success":
        words += " That error is not success, which needs a simulator or a robot to measure."
    return words
