"""Start pickers. Each purpose has seeds of its own, so no two ever share a start."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Protocol, runtime_checkable

import numpy as np

from sims.env import TaskInfo
from vla.data.start import Start
from vla.errors import HoneError

_INDEX_BITS, _SEED_BITS = 28, 32


class Purpose(IntEnum):
    TRAINING = 0
    EVALUATION = 1
    DEMONSTRATION = 2
    GROUNDING = 3
    MAPPING = 4
    SEEDING = 5
    VALIDATION = 6
    SELF_IMITATION = 7


class StartPicker(Protocol):
    def pick(self, first: int, count: int) -> list[Start]:
        """The starts numbered from `first`. A run never asks for a number twice."""
        ...


@runtime_checkable
class AdaptivePicker(Protocol):
    """A StartPicker that wants to know what came of its starts."""

    def learn(self, starts: Sequence[Start], successes: Sequence[bool]) -> dict[str, float]:
        """Returns metrics."""
        ...


@runtime_checkable
class StagePicker(Protocol):
    """A StartPicker that wants to know how far through their stages its episodes came."""

    def learn_stages(
        self, starts: Sequence[Start], reached: Sequence[int], successes: Sequence[bool]
    ) -> dict[str, float]:
        """`reached` is the most stages that each had completed at once. Returns metrics."""
        ...


class RoundRobin:
    """The tasks take turns. A start depends on its number alone, so there is no state to save."""

    def __init__(
        self, tasks: Sequence[TaskInfo], purpose: Purpose, seed: int, *, reword: bool = False
    ) -> None:
        """With `reword`, each start gets one of its task's paraphrases at random."""
        if not 0 <= seed < 2**_SEED_BITS:
            raise HoneError(f"seed must be from 0 to {2**_SEED_BITS - 1}, not {seed}.")
        self._names = [task.name for task in tasks]
        self._paraphrases = [task.wordings() for task in tasks] if reword else None
        self._base = (purpose << _SEED_BITS | seed) << _INDEX_BITS

    def pick(self, first: int, count: int, tasks: Sequence[int] | None = None) -> list[Start]:
        """`tasks` says whose turn each is, by index, if not the next one's."""
        if first + count > 2**_INDEX_BITS:
            raise HoneError(f"One seed has {2**_INDEX_BITS} starts. Go on with another seed.")
        numbers = range(first, first + count)
        return list(map(self._start, numbers, tasks or (n % len(self._names) for n in numbers)))

    def _start(self, number: int, task: int) -> Start:
        seed = self._base | number
        if self._paraphrases is None:
            return Start(self._names[task], seed)
        choices = self._paraphrases[task]
        choice = int(np.random.SeedSequence(seed).generate_state(1)[0]) % len(choices)
        return Start(self._names[task], seed, instruction=choices[choice])


def training_instructions(tasks: Sequence[TaskInfo]) -> list[str]:
    """The paraphrases that training may use in place of the tasks' own instructions."""
    own = {task.instruction for task in tasks}
    return [words for task in tasks for words in task.wordings() if words not in own]
