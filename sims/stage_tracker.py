"""Follows each env of a batch through the stages of its task."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sims.tasks.staged import StagedTask
from sims.tasks.task import Task, World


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

    def update(
        self, world: World, task: Tensor, step: Tensor, mask: Tensor, failed: Tensor | None = None
    ) -> Tensor:
        """Record the envs of `mask`, given each one's `task` and `step`. Returns the dense reward.

        A failure gives back all the progress, so that it cannot pay to fail.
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
        return self._weight * (self._potential - before)
