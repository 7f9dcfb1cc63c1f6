"""A run with a planner. A run of its own, in the folder `policy`, trains the low-level policy.

Then the planner goes through the usual stages around that frozen policy: grounding teaches it to
read instructions, imitation to choose sub-tasks, and on-policy RL improves its choices.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from algos.curriculum import Snapshots, StartsConfig
from algos.optim import seeded, unfrozen
from algos.planning.config import PlannerTraining
from algos.planning.imitation import SubtaskImitation, scripted_turns
from algos.planning.instructions import TaggingObjective, keywords, subtasks_of_tasks, vocabulary
from algos.planning.rewards import PlannerReward
from algos.runners.config import EvaluationConfig, TrainSimConfig
from algos.runners.on_policy import on_policy_runner
from algos.runners.pipeline import Runner
from algos.runners.run import Run
from algos.runners.trainer import LocalTrainer
from algos.supervised.trainer import SupervisedLearner
from algos.tracking.progress import say
from sims.subtasks import SubtaskConfig, staged_tasks
from sims.tabletop import TabletopEnv
from vla.checkpoint import read
from vla.errors import HoneError
from vla.planning.hierarchical import HierarchicalConfig, HierarchicalPolicy
from vla.policy import Policy

POLICY = "policy"
"""The folder of the low-level policy's run."""


def policy_run(config: TrainSimConfig, planner: PlannerTraining) -> TrainSimConfig:
    """The low-level policy's run. It is evaluated on as many starts as it is validated on."""
    _require_room(config, planner)
    episodes = config.validation_episodes or config.evaluation.episodes
    return replace(
        config,
        planner=None,
        out=str(Path(config.out) / POLICY),
        sim=SubtaskConfig(config.sim),
        read=replace(config.read, subtasks=True),
        evaluation=EvaluationConfig(episodes, videos=0),
    )


def planner_runner(
    config: TrainSimConfig, planner: PlannerTraining, run: Run, stack: ExitStack
) -> tuple[TrainSimConfig, Runner]:
    """The settings of the planner's stages, and their runner. A given planner goes on with RL."""
    _require_room(config, planner)
    source = config.checkpoint or str(run.folder.path / POLICY)
    given = read(source).policy()
    tasks = staged_tasks(config.sim)
    plans = {task.name: [stage.instruction for stage in task.stages] for task in tasks}
    reward = PlannerReward(planner.rewards, plans, given.chunk)
    # These were the policy's.
    config = replace(config, src=None, co_train=None, starts=StartsConfig())
    config = replace(config, planner=None, algo=planner.algo, reward=reward)
    if isinstance(given, HierarchicalPolicy):
        return config, on_policy_runner(config, run, stack)
    subtasks, words = subtasks_of_tasks(tasks), vocabulary(tasks)
    stages = (stage for task in tasks for stage in task.stages)
    objects = {s.instruction: tuple(filter(None, (s.object, s.target))) for s in stages}
    policy = HierarchicalConfig(given.config, subtasks, words, {}, planner.model, objects)
    config = replace(config, checkpoint=None, policy=policy)
    trainer = PlannerTrainer(config, planner, source, run.folder.path, *config.cluster.claim())
    return config, on_policy_runner(config, run, stack, trainer)


def _require_room(config: TrainSimConfig, planner: PlannerTraining) -> None:
    """What would otherwise show only once the policy has been trained."""
    tasks = staged_tasks(config.sim)
    if (longest := max(len(task.stages) for task in tasks)) > planner.model.max_subtasks:
        raise HoneError(f"A task has {longest} stages. Set planner.model.max_subtasks={longest}.")


class PlannerTrainer(LocalTrainer):
    policy: HierarchicalPolicy

    def __init__(
        self,
        config: TrainSimConfig,
        planner: PlannerTraining,
        source: str,
        folder: Path,
        threads: int,
        device: torch.device,
    ) -> None:
        """`source` is the checkpoint of the low-level policy."""
        super().__init__(config, folder, threads, device)
        self._planner, self._source = planner, source

    def load_demonstrations(self) -> Snapshots:
        """The expert's were for the policy."""
        return {}

    def grounding(self) -> SupervisedLearner:
        self.stage.enter_context(unfrozen(tagger := self.policy.planner.tagger))
        objective, seed = TaggingObjective(tagger, staged_tasks(self.config.sim)), self.config.seed
        self.learner = SupervisedLearner(objective, self._planner.tagging, seed, soap=True)
        return self.learner

    def imitation(self) -> SupervisedLearner | None:
        self.end_stage()
        self._require_reading()
        config, policy, count = self.config, self.policy, self._planner.imitation.episodes
        known = keywords(staged_tasks(config.sim))  # An untrained tagger would have been refused.
        policy.config = replace(policy.config, keywords=known)
        if not self._planner.imitation.steps:
            return None
        say(f"Rolling out {count} episodes under a scripted planner, for the planner to imitate")
        assert isinstance(self.env, TabletopEnv)
        episodes = scripted_turns(self.env, policy.policy, count, config.seed)
        cache, limit = config.memory.dataset_cache(self.folder), config.memory.micro_batch
        objective = SubtaskImitation(policy, episodes, cache, limit)
        self.learner = SupervisedLearner(objective, self._planner.imitation, config.seed)
        return self.learner

    def _require_reading(self) -> None:
        policy = self.policy
        for task in staged_tasks(self.config.sim):
            plan = policy.planner.tagger.plan(task.instruction)
            if [policy.config.subtasks[n] for n in plan] != [s.instruction for s in task.stages]:
                raise HoneError(
                    f"The planner has not learned to read {task.instruction!r}, which must name "
                    "its stages in order. Reword it or raise planner.tagging.steps, with another "
                    f"out= and checkpoint={self._source}."
                )

    def _new_policy(self) -> Policy:
        assert isinstance(self.config.policy, HierarchicalConfig)
        with seeded(self.config.seed):
            return HierarchicalPolicy(self.config.policy, read(self._source).policy()).eval()
