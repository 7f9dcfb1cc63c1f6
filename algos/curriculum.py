"""Start pickers for training: harder tasks, hard layouts, exercises, and states from demos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch

from algos.exercises.picker import ExercisePicker, ExercisesConfig, attempts
from algos.rollout.starts import Purpose, RoundRobin
from algos.twin.targets import HardLayouts
from sims.env import TaskInfo, stages_of
from vla.config import IF_SET, Bound, Fraction, Positive
from vla.data.start import Start
from vla.policy import Tensors

Snapshots = Mapping[str, Sequence[tuple[float, ...]]]
"""A task's name -> simulator states along its demonstrations."""
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples fill the unit interval evenly, so even a small batch has each task's share."""
_SNAPSHOT_STREAM, _TARGET_STREAM = 3, 9


@dataclass
class StartsConfig:
    curriculum: bool = False
    """Sample the tasks whose success is nearest to 50% more often. Otherwise they take turns."""
    even: Annotated[float, Fraction] = 0.25
    """Fraction of the curriculum's starts divided evenly among tasks, so that none is forgotten."""
    window: Annotated[float, Bound(lambda x: x > 1, "above 1")] = 50.0
    """Episodes in the moving average of each task's success, for the curriculum."""
    along_demonstrations: Annotated[float, Fraction] = 0.0
    """Fraction of episodes that start from a state sampled uniformly from the demonstrations."""
    targets: str | None = None
    """The output of map-failures: layouts from which the policy fails in a twin."""
    targeted: Annotated[float, Fraction] = 0.5
    """Fraction of episodes that start from a layout in `starts.targets`."""
    backward: dict[str, str] = field(default_factory=dict)
    """For off-policy RL with few resets: each forward task's name, and that of the task that undoes
    it. The two then take turns, from wherever the last episode has left the scene."""
    attempts: Annotated[int, Positive] = 3
    """With `starts.backward`, failures in a row after which the scene is reset after all."""
    exercises: ExercisesConfig | None = field(default=None, kw_only=True, metadata=IF_SET)
    """With starts.exercises.chooser=model, some episodes are parts of a staged task."""


class TrainingStarts:
    """A start depends on its number, and on the results that `learn` has been given so far."""

    def __init__(
        self,
        config: StartsConfig,
        tasks: Sequence[TaskInfo],
        seed: int,
        snapshots: Snapshots,
        *,
        run_on: bool = False,
        folder: Path | None = None,
    ) -> None:
        """`folder` is the run's, for the log of any exercises."""
        self._config, self._snapshots, self._run_on = config, snapshots, run_on
        self._names = [task.name for task in tasks]
        self._plain = RoundRobin(tasks, Purpose.TRAINING, seed, reword=True)
        self._wins, self._tries = np.zeros((2, len(tasks)))
        self._targets = HardLayouts(config.targets, tasks).layouts if config.targets else {}
        self._stage_counts = {task.name: len(stages_of(task)) for task in tasks}
        self._exercises = config.exercises and ExercisePicker(config.exercises, tasks, folder)

    def shares(self) -> dict[str, float]:
        """Of each task, by p (1 - p): the variance of its outcome, which is what RL learns from."""
        success = (self._wins + 1) / (self._tries + 2)
        variance, even = success * (1 - success), self._config.even
        shares = even / len(success) + (1 - even) * variance / variance.sum()
        return dict(zip(self._names, shares.tolist(), strict=True))

    def pick(self, first: int, count: int) -> list[Start]:
        tasks = None
        if self._config.curriculum:
            edges = np.cumsum(list(self.shares().values()))[:-1]
            tasks = np.searchsorted(edges, np.arange(first, first + count) * _GOLDEN % 1).tolist()
        starts = [self._advanced(start) for start in self._plain.pick(first, count, tasks)]
        starts = self._exercises.assign(starts) if self._exercises else starts
        return [replace(start, run_on=True) for start in starts] if self._run_on else starts

    def learn(self, starts: Sequence[Start], successes: Sequence[bool]) -> dict[str, float]:
        """Record the results of episodes that did not start from a snapshot. Returns metrics."""
        if not self._config.curriculum:
            return {}
        used = {f"share/{name}": share for name, share in self.shares().items()}
        decay = 1 - 1 / self._config.window
        for start, success in zip(starts, successes, strict=True):
            task = self._names.index(start.task)
            self._wins[task] = decay * self._wins[task] + success
            self._tries[task] = decay * self._tries[task] + 1
        return used

    def learn_stages(
        self, starts: Sequence[Start], reached: Sequence[int], successes: Sequence[bool]
    ) -> dict[str, float]:
        """The success of each stage, among the episodes of the whole task that came to it."""
        results: dict[str, list[bool]] = {}
        for start, count, success in zip(starts, reached, successes, strict=True):
            if start.snapshot is None and start.exercise is None:
                for k, won in attempts(start, self._stage_counts[start.task], count, success):
                    results.setdefault(f"stage_success/{start.task}/{k + 1}", []).append(won)
        own = self._exercises.learn(starts, reached, successes) if self._exercises else {}
        return {name: sum(flags) / len(flags) for name, flags in results.items()} | own

    def state_dict(self) -> Tensors:
        state = {"wins": torch.tensor(self._wins), "tries": torch.tensor(self._tries)}
        own = self._exercises.state_dict() if self._exercises else {}
        return (state if self._config.curriculum else {}) | own

    def load_state_dict(self, state: Tensors) -> None:
        if self._config.curriculum:
            self._wins, self._tries = (state[key].numpy().copy() for key in ("wins", "tries"))
        if self._exercises:
            self._exercises.load_state_dict(state)

    def _advanced(self, start: Start) -> Start:
        if layouts := self._targets.get(start.task):
            rng = np.random.default_rng((start.seed, 0, _TARGET_STREAM))
            if rng.random() < self._config.targeted:
                return replace(start, layout=layouts[int(rng.integers(len(layouts)))])
        if not (snapshots := self._snapshots.get(start.task)):
            return start
        rng = np.random.default_rng((start.seed, 0, _SNAPSHOT_STREAM))
        if rng.random() >= self._config.along_demonstrations:
            return start
        return replace(start, snapshot=snapshots[int(rng.integers(len(snapshots)))])
