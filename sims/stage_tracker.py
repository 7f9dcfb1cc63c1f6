"""Follows each env of a batch through the stages of its task."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sims.tasks.staged import StagedTask
from sims.tasks.task import Task, World
from vla.data.start import Start


class StageTracker:
    def __init__(
        self, tasks: Sequence[Task], count: int, weight: float, device: torch.device
    ) -> None:
        """`weight` is that of the dense reward."""
        self._staged = {i: task for i, task in enumerate(tasks) if isinstance(task, StagedTask)}
        self._weight, self._potential = weight, torch.zeros(count, device=device)
        self._times = torch.arange(max(task.max_steps for task in tasks) + 1, device=device)
        self.history = self._times.new_zeros(count, len(self._times))
        """As `HasStages.stage_history`."""
        self._needed = self._times.new_zeros(count)
        """How many stages each env's episode has to complete."""
        self._partial = torch.zeros(count, dtype=torch.bool, device=device)
        """Whether that is fewer than all."""
        self._exercise, self._rewarded = self._partial.clone(), self._needed.clone()
        """Whether the episode is an exercise, and the most stages that it has had completed."""
        self._tasks = {task.name: task for task in tasks}

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> Tensor:
        """Returns the time limit of each of `starts`, which is shorter for an exercise."""
        found = []
        for start in starts:
            task = self._tasks[start.task]
            limit, needed, whole = task.max_steps, 0, 0
            if isinstance(task, StagedTask):
                needed = whole = len(task.own_stages)
                if start.exercise:
                    limit, needed = task.exercise_steps(start.exercise), start.exercise.last
            found.append((limit, needed, needed < whole))
        limits, self._needed[rows], partial = rows.new_tensor(found).unbind(1)
        self._partial[rows] = partial.bool()
        self._exercise[rows] = rows.new_tensor([bool(s.exercise) for s in starts]).bool()
        self._rewarded[rows] = 0
        return limits

    def success(self, of_whole_task: Tensor) -> Tensor:
        """bool [B], after `update`: an exercise succeeds as soon as its last stage is done."""
        return torch.where(self._partial, self.history[:, -1] >= self._needed, of_whole_task)

    def features(self) -> Tensor:
        """[B, 3], for a value function: stages completed, stages left, and rewards to come."""
        left = self._needed - (completed := self.history[:, -1])
        rewards = (self._needed - 1 - self._rewarded).clamp(min=0) * self._exercise
        return torch.stack([completed, left, rewards], -1) / 2

    def update(
        self, world: World, task: Tensor, step: Tensor, mask: Tensor, failed: Tensor | None = None
    ) -> Tensor:
        """Record the envs of `mask`, given each one's `task` and `step`. Returns further rewards.

        An exercise has 1 for each of its stages before the last, once. The dense reward is the
        change in progress, and a failure gives all that back, so that it cannot pay to fail.
        """
        completed, potential = torch.zeros_like(step), torch.zeros_like(self._potential)
        for index, own in self._staged.items():
            completed = torch.where(task == index, own.completed(world), completed)
            if self._weight:
                potential = torch.where(task == index, own.progress(world), potential)
        onwards = mask[:, None] & (self._times >= step[:, None])
        self.history = torch.where(onwards, completed[:, None], self.history)
        before = self._potential
        self._potential = torch.where(
            mask, potential if failed is None else potential * ~failed, before
        )
        most = self._rewarded.maximum(completed.minimum(self._needed - 1) * mask)
        stages, self._rewarded = (most - self._rewarded) * self._exercise, most
        return self._weight * (self._potential - before) + stages
