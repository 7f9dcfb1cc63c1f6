"""A planner imitates a scripted one, which reads the simulator's count of completed stages."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from algos.feature_cache import FeatureCache, Features
from algos.optim import Terms, loss_term
from algos.rollout.actors import actor_for
from algos.rollout.episodes import Frames, Keep, roll_out
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised.behaviour_cloning import Examples
from algos.supervised.trainer import SupervisedObjective
from sims.subtasks import SubtaskEnv
from sims.tabletop import TabletopEnv
from vla.data.episode import Episode
from vla.planning.hierarchical import HierarchicalPolicy
from vla.policy import Policy

_STARTS = Purpose.SELF_IMITATION


def scripted_turns(env: TabletopEnv, policy: Policy, count: int, seed: int) -> Iterator[Episode]:
    """The low-level `policy`, exploring, under a scripted planner that names the stage that is due.

    Unlike the expert's episodes, these have the near misses that a planner must see through.
    """
    told, tasks = SubtaskEnv(env), {task.name: task for task in env.tasks}
    actor, picker = actor_for(policy, told, explore=True), RoundRobin(env.tasks, _STARTS, seed)
    for first in range(0, count, env.num_envs):
        starts = picker.pick(first, min(env.num_envs, count - first))
        frames: Frames = "decisions" if actor.history == 1 else "all"
        rollout = roll_out(told, actor, starts, Keep(frames=frames))
        for own in rollout.keep(~rollout.outcome["fault"]).episodes():
            subtasks, whole = ((0, own.instruction), *own.instruction_changes), tasks[own.task]
            yield replace(
                own, instruction=whole.instruction, instruction_changes=(), subtasks=subtasks
            )


class SubtaskImitation(SupervisedObjective):
    """At each frame, the cross-entropy of the tokens of the sub-task that it is labelled with."""

    def __init__(
        self,
        policy: HierarchicalPolicy,
        episodes: Iterable[Episode],
        cache: FeatureCache,
        micro_batch: int | None,
    ) -> None:
        """Each episode's frames are let go once they are encoded."""
        super().__init__()
        labelled: list[Episode] = []

        def noted() -> Iterator[Episode]:
            for episode in episodes:
                labelled.append(replace(episode, frames={}))
                yield episode

        examples = Examples.of(policy, noted(), cache, micro_batch)
        places = zip(*(examples.labels[key].tolist() for key in ("episode", "step")), strict=True)
        texts = [labelled[number].subtasks_at([step])[0] for number, step in places]
        self._subtasks = torch.tensor([*map(policy.config.subtasks.index, texts)])
        self.policy, self._features = policy, examples.features

    def draw(self, size: int) -> tuple[Features, Tensor]:
        rows = torch.randint(len(self._subtasks), (size,))
        return self._features[rows], self._subtasks[rows].to(self.policy.device)

    def forward(self, batch: tuple[Features, Tensor]) -> Terms:
        encoded = batch[0].read(self.policy)
        choice, is_label = self.policy.choice(encoded), encoded["plan"] == batch[1][:, None]
        log_prob, _ = choice.score(is_label.byte().argmax(1))
        right = is_label.take_along_dim(choice.likeliest()[:, None], 1)[:, 0]
        return {
            "loss": loss_term(-log_prob.sum(1)),
            "accuracy": loss_term(right.float(), weight=0),
        }
