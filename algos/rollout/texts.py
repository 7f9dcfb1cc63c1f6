"""Keeps the steps at which a rollout's instructions and sub-tasks change."""

from collections.abc import Sequence

from algos.rollout.batch import EpisodeTexts, Steps
from sims.env import TaskInfo
from sims.tasks.staged import StagedTask
from vla.data.episode import Changes, subtasks_of

_NO_CHANGES = EpisodeTexts()


class TextLog:
    """The indices of the `Steps` that it is given are on the host."""

    def __init__(self, count: int) -> None:
        self._instructions: list[Changes] = [()] * count
        self._subtasks: list[Changes] = [()] * count

    def observed(self, steps: Steps, instructions: Sequence[str]) -> None:
        _note(self._instructions, steps, instructions)

    def planned(self, steps: Steps, subtasks: Sequence[str]) -> None:
        _note(self._subtasks, steps, subtasks)

    def label_stages(
        self, tasks: Sequence[TaskInfo], stages: list[list[int]], lengths: list[int]
    ) -> None:
        """With no planner, a step's sub-task is the stage that was due. `tasks` are each one's."""
        for number, task in enumerate(tasks):
            if isinstance(task, StagedTask) and task.own_stages[1:] and not self._subtasks[number]:
                completed = stages[number][: lengths[number]]
                self._subtasks[number] = subtasks_of(task.subtask_instructions(completed))

    def episodes(self, lengths: list[int]) -> list[EpisodeTexts]:
        """Without what came with a last observation, which no action followed."""
        each = zip(self._instructions, self._subtasks, lengths, strict=True)
        return [
            EpisodeTexts(*(tuple(c for c in own if c[0] < end) for own in (told[1:], subtasks)))
            if len(told) > 1 or subtasks
            else _NO_CHANGES
            for told, subtasks, end in each
        ]


def _note(changes: list[Changes], steps: Steps, texts: Sequence[str]) -> None:
    for number, step, text in zip(steps.episode.tolist(), steps.step.tolist(), texts, strict=True):
        if not changes[number] or changes[number][-1][1] != text:
            changes[number] += ((step, text),)
