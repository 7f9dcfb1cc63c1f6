"""The RL stage of the off-policy methods: a base, an agent, and a robot or a simulator."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import torch

from algos.cluster.config import RayConfig
from algos.cluster.local import ClusterConfig
from algos.off_policy.async_learner import AsyncLearner, LearnerHandle
from algos.off_policy.collector import demonstration
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.distillation import distil, distillable
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from algos.off_policy.loop import Collection, OffPolicyParts, train_off_policy
from algos.off_policy.process import LearnerProcess
from algos.off_policy.replay import EpisodeEntry, ReplayBuffer
from algos.off_policy.reset_free import ResetFree, scene_resets
from algos.off_policy.rows import as_demonstration
from algos.optim import seeded
from algos.reward_critics.monitoring import HackingMonitor
from algos.rollout.collector import score_episodes
from algos.rollout.starts import StartPicker
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import keeps_agent
from algos.runners.pipeline import RLStage
from algos.runners.rewards import trains_its_critic
from algos.runners.run import Run, cannot_resume
from algos.runners.trainer import LocalTrainer
from algos.supervised.demonstrations import Demonstrations, StoredEpisodes, without_frames
from algos.supervised.trainer import FitConfig
from algos.twin.seeding import seed_replay
from sims.env import Env
from vla.agents.adapted import Adapted, adapt
from vla.checkpoint import read
from vla.critics.reward import EnvReward, RewardModel
from vla.critics.stages import StageReward
from vla.data.episode import Episode
from vla.data.formats.opening import open_dataset
from vla.errors import HoneError, require_extra
from vla.modular import ModularPolicy
from vla.policy import nest, unnest

if TYPE_CHECKING:
    from algos.cluster.slots import Slots

RECORDING = "practice"
"""The run's dataset of online episodes."""
StartLearner = Callable[[LearnerArgs, LearnerState], LearnerHandle]
_NOTE = (
    "unassisted {success:.0%}, interventions {taken_over:.0%}, {robot_minutes:.1f} robot minutes"
)


OpenCollection = Callable[[Adapted, ReplayBuffer, ExitStack], Collection]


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

    def prepare(
        self,
        from_expert: Callable[[], list[Episode]],
        stack: ExitStack,
        slots: "Slots | None" = None,
    ) -> RLStage:
        """Try all that could be refused. `from_expert` gives demonstrations if `src` does not.

        If the rollouts have `slots` on Ray, the learner has one of those.
        """
        config, algo, trainer, run = self._config, self._algo, self._trainer, self._run
        if run.pending("rl"):
            if not isinstance(trainer.policy, Adapted):
                (trial := self._new_agent()).require_suitable()
                if algo.distillation.every:
                    distillable(trial)
                trial.release()
            self._reset_free(trainer.env)
            if config.seeding:
                config.seeding.build(trainer.policy.spec).close()
            if not run.state.step or run.pending("before") or algo.distillation.every:
                self._demonstrations = self._load_demonstrations(from_expert)
            threads = trainer.threads - collector_threads(algo, trainer.threads)
            starter = _learner_starter(config.cluster, threads, trainer.device, slots)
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
                    replay.append(*demonstration(policy, episode, self._reward))
            if config.seeding:
                with run.clock("seeding"):
                    seed_replay(config.seeding, policy, self._reward, replay, config.seed)
            trainer.learner = learner = stack.enter_context(closing(self._learner(policy, replay)))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(collector_threads(algo, trainer.threads))
            validate = partial(self._validate, policy, selection)
            parts = OffPolicyParts(
                source,
                replay,
                learner,
                starts,
                validate,
                run.clock,
                counted=run.state.episodes,
                distil=partial(self._distil, policy, demonstrations, source, replay),
                reset_free=self._reset_free(source.env),
            )
            monitor = HackingMonitor(run.folder.metrics())
            note = _NOTE + (f" of {algo.minutes:g}" if algo.minutes else "")
            with run.progress(
                trainer, "rl", algo.episodes, note, at_most=bool(algo.minutes), in_episodes=True
            ) as log:
                for step, metrics in train_off_policy(parts, algo, run.state.step):
                    log(step, metrics | monitor.check(metrics))
            validate(run.state.step)  # With no episodes, the loop has not.
        if algo.distillation.every:
            trainer.policy = policy.release() or policy
        selection.write_final()
        return _robot_time(algo, replay.entries, policy.spec.control_hz)

    def _reset_free(self, env: Env) -> ResetFree | None:
        starts = self._config.starts
        return ResetFree(env, starts.backward, starts.attempts) if starts.backward else None

    def _validate(
        self, policy: Adapted, selection: CheckpointSelection, episodes: int
    ) -> dict[str, float]:
        """With distillation, what is kept is the base alone, so that is what is measured."""
        if self._algo.distillation.every and policy.base:
            self._trainer.policy = policy.base
        try:
            return selection.consider_step(episodes)
        finally:
            self._trainer.policy = policy

    def _distil(
        self,
        policy: Adapted,
        demonstrations: Demonstrations,
        source: Collection,
        replay: ReplayBuffer,
        episodes: int,
    ) -> dict[str, float]:
        """Its successes among the first `episodes`, though a resumed run may have more."""
        config, settings, folder = self._config, self._algo.distillation, self._run.folder.path
        online = [entry for entry in replay.entries if not entry.demonstration][:episodes]
        own: Demonstrations = ()
        if kept := sum(entry.kept for entry in online):
            with open_dataset(recording := str(folder.absolute() / RECORDING)) as dataset:
                labelled = islice(dataset.episodes(frames=False), kept)
                successes = [number for number, episode in labelled if episode.success]
            own = StoredEpisodes(recording, policy.spec, None, successes)
        if not len(own):
            return {}
        shown = (episode for episode in demonstrations if episode.success is not False)
        fit = FitConfig(settings.steps, settings.batch_size, settings.lr or config.imitation.lr)
        cache, micro_batch = config.memory.dataset_cache(folder), config.memory.micro_batch
        with self._run.clock("distillation"):
            metrics = distil(policy, chain(shown, own), fit, config.seed, cache, micro_batch)
        source.base_changed(episodes)
        return metrics | {"distilled_episodes": len(own)}

    def _learner(self, policy: Adapted, replay: ReplayBuffer) -> AsyncLearner:
        """It goes on from the agent and Q-functions of `checkpoint`, if train-offline left any."""
        config, algo = self._config, self._algo
        state = nest("acting", {k: v.cpu().clone() for k, v in policy.agent.weights().items()})
        if config.checkpoint and keeps_agent(config.checkpoint, algo):
            state |= nest("learning", unnest("learning", read(config.checkpoint).state))
            algo = replace(algo, offline_updates=0)
        memory, seeding = config.memory.cache_bytes, bool(config.seeding)
        shaped = config.reward if isinstance(config.reward, StageReward) else None
        args = LearnerArgs(algo, policy.shape, replay.folder, config.seed, memory, seeding, shaped)
        start = self._start_learner or partial(OffPolicyLearner, device=self._trainer.device)
        first = LearnerState(0, state)
        return AsyncLearner(partial(start, args), first, asynchronous=bool(self._start_learner))

    def _new_agent(self) -> Adapted:
        trainer, config = self._trainer, self._config
        critics = self._algo.q_shape(trainer.env.privileged().shape[1])
        with seeded(config.seed):
            policy = adapt(trainer.policy, self._algo.agent, config.encoder, critics)
        return policy.to(trainer.device)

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
        episodes: Iterable[Episode]
        if config.src:
            failures = algo.offline or algo.src_failures
            episodes = self._trainer.stored_demonstrations(config.src, failures=failures)
        else:
            episodes = from_expert() if algo.demo_ratio else []
        reward = EnvReward() if isinstance(config.reward, StageReward) else self._reward
        for episode in map(as_demonstration, episodes if algo.agent.chooses_actions else ()):
            if not trains_its_critic(config.reward):
                (scored,) = score_episodes([episode], reward)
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
        "scene_resets": scene_resets(online),
        "demonstrations": len(shown),
        "demonstration_minutes": algo.robot_minutes((entry.steps for entry in shown), hz),
    }


def collector_threads(algo: OffPolicyConfig, threads: int) -> int:
    """Of a machine's `threads`. The learner has the rest. A batch of one gains nothing by more."""
    return max(threads // 2, 1) if algo.envs > 1 else 1


@contextmanager
def _learner_starter(
    cluster: ClusterConfig, threads: int, device: torch.device, slots: "Slots | None"
) -> Iterator[StartLearner | None]:
    """How to start a learner apart from the actor. With no `threads` or GPU, they take turns."""
    if isinstance(cluster, RayConfig):
        require_extra("ray", "ray")
        from algos.cluster.remote import joined
        from algos.runners.remote_learners import RemoteOffPolicy

        with nullcontext() if slots else joined(cluster):
            yield partial(RemoteOffPolicy, cluster, slots)
    elif threads or device.type != "cpu":
        own = ClusterConfig(max(threads, 1), str(device))
        yield lambda args, state: LearnerProcess(args, own, state)
    else:
        yield None
