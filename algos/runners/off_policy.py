"""The RL stage of the off-policy methods: a frozen base, an agent, and one env, as on a robot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from algos.cluster.config import RayConfig
from algos.cluster.local import ClusterConfig
from algos.off_policy.async_learner import AsyncLearner, LearnerHandle
from algos.off_policy.collector import OffPolicyCollector, as_demonstration
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from algos.off_policy.loop import Collection, OffPolicyParts, train_off_policy
from algos.off_policy.process import LearnerProcess
from algos.off_policy.replay import EpisodeEntry, ReplayBuffer
from algos.optim import seeded
from algos.reward_critics.monitoring import HackingMonitor
from algos.rollout.collector import score_episodes
from algos.rollout.recording import encoding
from algos.rollout.starts import StartPicker
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import TrainSimConfig, keeps_agent
from algos.runners.evaluation import SimEvaluator
from algos.runners.pipeline import RLStage, Runner
from algos.runners.rewards import build_reward, trains_its_critic
from algos.runners.run import Run, cannot_resume
from algos.runners.trainer import LocalTrainer
from algos.supervised.demonstrations import Demonstrations, without_frames
from algos.twin.seeding import seed_replay
from sims.env import HasExpert
from vla.agents.adapted import Adapted, adapt
from vla.checkpoint import read
from vla.critics.reward import RewardModel
from vla.data.episode import Episode
from vla.data.store import EpisodeStore
from vla.errors import HoneError, require_extra
from vla.modular import ModularPolicy
from vla.policy import nest, unnest

StartLearner = Callable[[LearnerArgs, LearnerState], LearnerHandle]
_NOTE = (
    "unassisted {success:.0%}, interventions {taken_over:.0%}, {robot_minutes:.1f} robot minutes"
)


OpenCollection = Callable[[Adapted, ReplayBuffer, ExitStack], Collection]


def off_policy_runner(
    config: TrainSimConfig, algo: OffPolicyConfig, run: Run, stack: ExitStack
) -> Runner:
    """In a simulator."""
    folder = run.folder.path
    trainer = LocalTrainer(config, folder, *config.cluster.here().claim())
    stack.callback(trainer.close_env)

    def open_collection(
        reward: RewardModel, policy: Adapted, replay: ReplayBuffer, stage: ExitStack
    ) -> Collection:
        env = stage.enter_context(config.sim.single().build(1))
        if operator := config.operator.build(env) if config.operator else None:
            stage.callback(operator.close)
        collector = OffPolicyCollector(env, policy, reward, operator, run.clock)
        if not (algo.record or config.record):
            return Collection(env, collector)
        store = EpisodeStore.create(folder / "practice", env.spec, encoding(config.record))
        # A kill may have come between recording an episode and adding it to the replay buffer.
        store.truncate(sum(not (entry.demonstration or entry.fault) for entry in replay.entries))
        return Collection(env, collector, store.append)

    def from_expert() -> list[Episode]:
        if not isinstance(trainer.env, HasExpert):
            raise HoneError(
                f"{type(trainer.env).__name__} has no scripted expert to fill the replay buffer. "
                "Give demonstrations with src=, or do without: algo.demo_ratio=0."
            )
        return trainer.expert_demonstrations()

    def prepare() -> RLStage:
        reward = build_reward(config, folder, trainer.env.spec)
        if config.operator:
            config.operator.build(trainer.env).close()
        collection = partial(open_collection, reward)
        stage = OffPolicyStage(algo, run, trainer, reward, collection)
        return stage.prepare(from_expert, stack)

    return Runner(trainer, SimEvaluator(trainer), prepare)


class OffPolicyStage:
    def __init__(
        self,
        algo: OffPolicyConfig,
        run: Run,
        trainer: LocalTrainer,
        reward: RewardModel,
        open_collection: OpenCollection,
    ) -> None:
        self._config, self._algo, self._run, self._trainer = trainer.config, algo, run, trainer
        self._reward, self._open_collection = reward, open_collection
        self._demonstrations: Demonstrations = ()
        self._start_learner: StartLearner | None = None

    def prepare(self, from_expert: Callable[[], list[Episode]], stack: ExitStack) -> RLStage:
        """Try all that could be refused. `from_expert` gives demonstrations if `src` does not."""
        config, trainer, run = self._config, self._trainer, self._run
        if run.pending("rl"):
            if not isinstance(trainer.policy, Adapted):
                self._new_agent().release()
            if config.seeding:
                config.seeding.build(trainer.policy.spec).close()
            if not run.state.step or run.pending("before"):
                self._demonstrations = self._load_demonstrations(from_expert)
            starter = _learner_starter(config.cluster, trainer.threads, trainer.device)
            self._start_learner = stack.enter_context(starter)
        return self.train

    def train(self, starts: StartPicker, selection: CheckpointSelection) -> dict[str, Any]:
        """Returns the robot time that it has cost."""
        config, algo, run, trainer = self._config, self._algo, self._run, self._trainer
        trainer.end_stage()
        with ExitStack() as stack:
            demonstrations, self._demonstrations = self._demonstrations, ()
            trainer.policy = policy = self._with_agent(demonstrations)
            self._reward.share(policy.base or policy)
            replay = ReplayBuffer(run.folder.path.absolute() / "replay")
            # First, since opening the collection cuts its recording down to the replay buffer.
            if sum(not entry.demonstration for entry in replay.entries) < run.state.step:
                raise cannot_resume(f"{replay.folder} lacks episodes that the run has collected.")
            source = self._open_collection(policy, replay, stack)
            if algo.agent.chooses_actions:
                for episode in islice(demonstrations, len(replay), None):
                    replay.append(*source.collector.demonstration(episode))
            if config.seeding:
                with run.clock("seeding"):
                    seed_replay(config.seeding, policy, self._reward, replay, config.seed)
            trainer.learner = learner = stack.enter_context(closing(self._learner(policy, replay)))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)  # A batch of one gains nothing by more.
            validate, counted = selection.consider_step, run.state.episodes
            parts = OffPolicyParts(source, replay, learner, starts, validate, run.clock, counted)
            monitor = HackingMonitor(run.folder.metrics())
            note = _NOTE + (f" of {algo.minutes:g}" if algo.minutes else "")
            with run.progress(
                trainer, "rl", algo.episodes, note, at_most=bool(algo.minutes), in_episodes=True
            ) as log:
                for step, metrics in train_off_policy(parts, algo, run.state.step):
                    log(step, metrics | monitor.check(metrics))
            validate(run.state.step)  # With no episodes, the loop has not.
        selection.write_final()
        return _robot_time(algo, replay.entries, policy.spec.control_hz)

    def _learner(self, policy: Adapted, replay: ReplayBuffer) -> AsyncLearner:
        """It goes on from the agent and Q-functions of `checkpoint`, if train-offline left any."""
        config, algo = self._config, self._algo
        state = nest("acting", {k: v.cpu().clone() for k, v in policy.agent.weights().items()})
        if config.checkpoint and keeps_agent(config.checkpoint, algo):
            state |= nest("learning", unnest("learning", read(config.checkpoint).state))
            algo = replace(algo, offline_updates=0)
        memory, seeding = config.memory.cache_bytes, bool(config.seeding)
        args = LearnerArgs(algo, policy.shape, replay.folder, config.seed, memory, seeding)
        start = self._start_learner or partial(OffPolicyLearner, device=self._trainer.device)
        first = LearnerState(0, state)
        return AsyncLearner(partial(start, args), first, asynchronous=bool(self._start_learner))

    def _new_agent(self) -> Adapted:
        trainer, config = self._trainer, self._config
        with seeded(config.seed):
            return adapt(trainer.policy, self._algo.agent, config.encoder).to(trainer.device)

    def _with_agent(self, demonstrations: Demonstrations) -> Adapted:
        if isinstance(base := self._trainer.policy, Adapted):
            return base
        policy = self._new_agent()
        if demonstrations:
            policy.agent.fit_demonstrations(without_frames(demonstrations))
        elif isinstance(base, ModularPolicy):
            policy.agent.state_norm.load_state_dict(base.state_norm.state_dict())
        return policy

    def _load_demonstrations(self, from_expert: Callable[[], list[Episode]]) -> Demonstrations:
        config, algo = self._config, self._algo
        if config.src:
            episodes = self._trainer.stored_demonstrations(config.src, failures=algo.offline)
        else:
            episodes = from_expert() if algo.demo_ratio else []
        for episode in map(as_demonstration, episodes if algo.agent.chooses_actions else ()):
            if not trains_its_critic(config.reward):
                (scored,) = score_episodes([episode], self._reward)
                if problem := algo.unreachable_return(scored.rewards):
                    raise HoneError(problem)
        return episodes


def _robot_time(
    algo: OffPolicyConfig, entries: Sequence[EpisodeEntry], hz: float
) -> dict[str, Any]:
    real = [entry for entry in entries if not entry.simulated]
    online, shown = ([e for e in real if e.demonstration == kind] for kind in (False, True))
    return {
        "robot_minutes": algo.robot_minutes((entry.steps for entry in online), hz),
        "operator_steps": sum(entry.taken_over for entry in online),
        "demonstrations": len(shown),
        "demonstration_minutes": algo.robot_minutes((entry.steps for entry in shown), hz),
    }


@contextmanager
def _learner_starter(
    cluster: ClusterConfig, threads: int, device: torch.device
) -> Iterator[StartLearner | None]:
    """How to start a learner apart from the actor. With one core and no GPU, they take turns."""
    if isinstance(cluster, RayConfig):
        require_extra("ray", "ray")
        from algos.cluster.remote import joined
        from algos.runners.remote_learners import RemoteOffPolicy

        with joined(cluster):
            yield partial(RemoteOffPolicy, cluster)
    elif threads > 1 or device.type != "cpu":
        own = ClusterConfig(max(threads - 1, 1), str(device))
        yield lambda args, state: LearnerProcess(args, own, state)
    else:
        yield None
