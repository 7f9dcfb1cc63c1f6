"""Staged tasks in which the policy is told only the present stage, as a planner would tell it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from sims.env import Env, EnvConfig, NamedTask, Step, rows_to_reset
from sims.tabletop import TabletopConfig, TabletopEnv
from sims.tasks.outlines import span
from sims.tasks.placing_conditions import Placed
from sims.tasks.staged import RELATIONS, StagedTask
from sims.tasks.task import Task
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import Observation
from vla.transfer import constant

_CLEAR = 0.03
"""Metres from an object's top up to the tool."""
_STILLS, _MOST_STILLS = 32, 1024
"""Scenes that are rendered at once, for each sub-task and in all."""


def staged_tasks(sim: EnvConfig) -> list[StagedTask]:
    tasks = sim.tasks if isinstance(sim, TabletopConfig) else []
    staged = [task for task in tasks if isinstance(task, StagedTask) and task.only is None]
    if not staged or len(staged) < len(tasks):
        raise HoneError(
            "A planner needs a tabletop whose tasks all have stages, such as tasks=drawer_chain."
        )
    return staged


class _Subtask(StagedTask):
    @classmethod
    def of(cls, task: StagedTask, k: int) -> Self:
        alone = task.subtask(k)
        return cls(**{own.name: getattr(alone, own.name) for own in fields(alone)})

    def wordings(self) -> list[str]:
        """A planner has only these words for it."""
        return [self.instruction]


@dataclass
class SubtaskConfig(EnvConfig):
    labels_objects = True

    whole: EnvConfig
    """A tabletop with staged tasks."""

    def __post_init__(self) -> None:
        staged_tasks(self.whole)

    @property
    def tasks(self) -> list[StagedTask]:
        """Each sub-task alone, once for each set of stages that some task has done before it."""
        places = {
            (stage, frozenset(task.stages[:k])): (task, k)
            for task in staged_tasks(self.whole)
            for k, stage in enumerate(task.stages)
        }
        return [_Subtask.of(task, k) for task, k in places.values()]

    def build(self, threads: int = 1) -> "SubtaskEnv":
        env = self.whole.build(threads)
        assert isinstance(env, TabletopEnv)
        return SubtaskEnv(env)

    def grounding_sim(self) -> EnvConfig:
        assert isinstance(self.whole, TabletopConfig)
        tasks: list[Task] = [*self.tasks]
        return replace(self.whole, tasks=tasks, num_envs=min(_STILLS * len(tasks), _MOST_STILLS))

    def env_count(self) -> int | None:
        return self.whole.env_count()

    def with_envs(self, count: int) -> Self:
        return replace(self, whole=self.whole.with_envs(count))


class SubtaskEnv(Env):
    """An episode is a whole task, so each stage begins wherever the last has left the arm.

    Completing a stage adds 1 to the reward, and undoing one takes 1 off. A sub-task that puts an
    object down lasts until the hand has risen clear of it, so that any other can follow.
    """

    has_stages = True

    def __init__(self, env: TabletopEnv) -> None:
        self._env, self.spec, self.device = env, env.spec, env.device
        self.num_envs, self.max_steps = env.num_envs, env.max_steps
        staged = [task for task in env.tasks if isinstance(task, StagedTask)]
        places = {s.instruction: (task, k) for task in staged for k, s in enumerate(task.stages)}
        self._subtasks = [task.subtask(k) for task, k in places.values()]
        self._texts = list(places)
        self.tasks = [NamedTask(task.name, task.stages[0].instruction) for task in staged]
        self._numbers = {task.name: number for number, task in enumerate(staged)}
        plans = [[self._texts.index(stage.instruction) for stage in t.stages] for t in staged]
        size = max(map(len, plans)) + 1
        with self.device:
            self._plans = torch.tensor([own + own[-1:] * (size - len(own)) for own in plans])
            """[tasks, size]: the sub-task after each count of completed stages."""
            self._lengths = torch.tensor([len(plan) for plan in plans])
            self._task, self._steps, self._passed = torch.zeros(3, env.num_envs, dtype=torch.long)

    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        rows = rows_to_reset(self, starts, mask)
        self._env.reset(starts, mask)
        self._task[rows] = self._task.new_tensor([self._numbers[start.task] for start in starts])
        self._steps[rows], self._passed[rows] = 0, self.completed()[rows]

    def step(self, actions: Tensor) -> Step:
        step = self._env.step(actions)
        times = self._steps[:, None] + pad(step.ran.cumsum(1), (1, 0))
        self._steps, completed = times[:, -1], self.completed()
        self._passed = torch.where(self._is_clear(), completed, self._passed.minimum(completed))
        return replace(step, reward=step.reward + self.stage_history().gather(1, times).diff())

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        due = self._due() if mask is None else self._due()[mask]
        instructions = [self._texts[number] for number in due.tolist()]
        return replace(self._env.observe(mask, images=images), instructions=instructions)

    def privileged(self) -> Tensor:
        """The sub-task's objects from the tool, and the stages that are left, at unit scale."""
        world = self._env.reading.world
        each = [task.targets(world) - world.tool_position[:, None] for task in self._subtasks]
        most = max(own.shape[1] for own in each)
        offsets = torch.stack([pad(own, (0, 0, 0, most - own.shape[1])) for own in each], 1)
        own = offsets[torch.arange(self.num_envs, device=self.device), self._due()].flatten(1)
        left = self._lengths[self._task] - self.completed()
        return torch.cat([10 * own, (50 * own).tanh(), left[:, None] / 2 - 1], -1)

    def completed(self) -> Tensor:
        return self._env.completed()

    def stage_history(self) -> Tensor:
        return self._env.stage_history()

    def expert(self) -> Tensor:
        controller = self._env.controller
        rise = controller.narrow(constant([0, 0, _CLEAR, 0, 0, 0, 1], self._env.reading.joints))
        return torch.where((self._passed < self.completed())[:, None], rise, self._env.expert())

    def snapshots(self) -> list[tuple[float, ...]]:
        return self._env.snapshots()

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self._env.view(mask, size)

    def close(self) -> None:
        self._env.close()

    def _due(self) -> Tensor:
        return self._plans[self._task, self._passed]

    def _is_clear(self) -> Tensor:
        """bool [B]: the hand is above whatever the present sub-task puts down."""
        world, clear = self._env.reading.world, []
        for task in self._subtasks:
            above = world.tool_position[:, 2] > span(world, task.named[0], 0.0)[1] + _CLEAR
            clear.append(above | (not issubclass(RELATIONS[task.own_stages[0].relation], Placed)))
        return torch.stack(clear, 1).gather(1, self._due()[:, None])[:, 0]
