"""The main job's RL stage when it is off-policy: one env, as a robot would run it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from algos.cluster.config import RayConfig
from algos.cluster.local import ClusterConfig
from algos.off_policy.async_learner import AsyncLearner, LearnerHandle
from algos.off_policy.collector import OffPolicyCollector, as_demonstration
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from algos.off_policy.loop import Corrections, OffPolicyParts, train_off_policy
from algos.off_policy.process import LearnerProcess
from algos.off_policy.replay import EpisodeEntry, ReplayBuffer
from algos.optim import seeded
from algos.reward_critics.monitoring import with_hacking_check
from algos.rewards import trains_its_critic
from algos.rollout.collector import score_episodes
from algos.rollout.recording import encoding
from algos.rollout.starts import StartPicker
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import TrainSimConfig, keeps_agent
from algos.runners.run import Run, cannot_resume
from algos.runners.trainer import LocalTrainer
from algos.supervised.demonstrations import Demonstrations, without_frames
from algos.supervised.trainer import SupervisedLearner
from algos.tracking.clock import Clock
from algos.tracking.progress import say
from algos.twin.seeding import sow
from sims.env import Env, EnvConfig, HasExpert, TaskInfo
from vla.agents.adapted import Adapted, adapt
from vla.checkpoint import read
from vla.data.episode import Episode
from vla.data.store import EpisodeStore
from vla.errors import HoneError, require_extra
from vla.modular import ModularPolicy
from vla.policy import BlackBox, Policy, Tensors, nest, unnest

Hire = Callable[[LearnerArgs, LearnerState], LearnerHandle]
_NOTE = (
    "unassisted {success:.0%}, interventions {taken_over:.0%}, {robot_minutes:.1f} robot minutes"
)


class Studio(LocalTrainer):
    """A Workshop whose policy, once it has been taught, is frozen and given an agent."""

    accepts_black_box = True

    def __init__(self, config: TrainSimConfig, folder: Path, clock: Clock) -> None:
        assert isinstance(config.algo, OffPolicyConfig)
        self.algo = config.algo
        super().__init__(config, folder, *config.cluster.here().claim(), clock)
        self._hire: Hire | None = None
        self._shown: Demonstrations = ()

    def open(self) -> Sequence[TaskInfo]:
        """All that could be refused is tried now, before any training."""
        tasks = super().open()
        if self._pending("rl"):
            if not isinstance(self.policy, Adapted):
                self._adapted().release()
            self._try_operator()
            if self.config.seeding:
                self.config.seeding.build(self.policy.spec).close()
            begun = self.ledger.step and not self._pending("before")
            self._shown = [] if begun else self._guidance()
            self._hire = self._built.enter_context(
                _tutors(self.config.cluster, self._threads, self._device)
            )
        return tasks

    def imitation(self) -> SupervisedLearner | None:
        """A base that was given is left as it is. The demonstrations are for the replay buffer."""
        if self.config.checkpoint or isinstance(self.policy, BlackBox):
            self.imitated = []
            if self.config.co_train:
                say("co_train.src is left out, since off-policy RL does not teach a given base.")
        return super().imitation()

    def practise(
        self, run: Run, picker: StartPicker, selection: CheckpointSelection
    ) -> dict[str, Any]:
        """The stage. Returns what it has cost, for the summary."""
        config, algo, folder = self.config, self.algo, self._folder.absolute()
        self._end_stage()
        with ExitStack() as stack:
            shown, self._shown = self._shown, []
            self.policy = policy = self._with_agent(shown)
            self.reward.share(policy.base or policy)
            env, collector = self._station(policy, stack)
            replay = ReplayBuffer(folder / "replay")
            for episode in islice(shown, len(replay), None) if algo.agent.chooses_actions else ():
                replay.append(*collector.demonstration(episode))
            if config.seeding:
                with self._clock("seeding"):
                    sow(config.seeding, policy, self.reward, replay, config.seed)
            if sum(not entry.demonstration for entry in replay.entries) < run.ledger.step:
                raise cannot_resume(f"{replay.folder} lacks episodes that the run has played.")

            algo = replace(algo, offline_updates=0) if self._drilled else algo
            brief = LearnerArgs(
                algo, policy.shape, replay.folder, config.seed, config.memory.cache_bytes
            )
            brief = replace(brief, has_twin_data=bool(config.seeding))
            first = {name: tensor.cpu().clone() for name, tensor in policy.agent.weights().items()}
            hire = self._hire or partial(OffPolicyLearner, device=self._device)
            link = AsyncLearner(
                partial(hire, brief),
                LearnerState(0, nest("acting", first) | self._drilled),
                asynchronous=bool(self._hire),
            )
            self.learner = stack.enter_context(closing(link))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)  # A batch of one gains nothing by more.
            record = self._recorder(replay)
            validate = selection.consider_step
            bench = OffPolicyParts(
                env, collector, replay, link, picker, validate, record, self._clock
            )
            corrections = self._corrections(replay)
            bench = replace(bench, corrections=corrections, counted=run.ledger.episodes)
            loop = with_hacking_check(partial(train_off_policy, bench, algo), run.folder.metrics())
            note = _NOTE + (f" of {algo.minutes:g}" if algo.minutes else "")
            at_most = bool(algo.minutes)
            run.follow(self, "rl", algo.episodes, loop, note, at_most=at_most, in_episodes=True)
            validate(run.ledger.step)  # With no episodes, the loop has not.
        return self._account(replay.entries)

    def _try_operator(self) -> None:
        if self.config.operator:
            self.config.operator.build(self.env).close()

    def _station(self, policy: Adapted, stack: ExitStack) -> tuple[Env, OffPolicyCollector]:
        """Where practice takes place, for as long as `stack` lasts."""
        config = self.config
        env = stack.enter_context(_alone(config.sim).build(1))
        if operator := config.operator.build(env) if config.operator else None:
            stack.callback(operator.close)
        return env, OffPolicyCollector(env, policy, self.reward, operator, self._clock)

    def _corrections(self, replay: ReplayBuffer) -> Corrections | None:
        """A simulator's success labels are final."""
        return None

    def _account(self, entries: Sequence[EpisodeEntry]) -> dict[str, Any]:
        hz, entries = self.policy.spec.control_hz, [e for e in entries if not e.simulated]
        played, shown = ([e for e in entries if e.demonstration == kind] for kind in (False, True))
        return {
            "robot_minutes": self.algo.robot_minutes((entry.steps for entry in played), hz),
            "operator_steps": sum(entry.taken_over for entry in played),
            "demonstrations": len(shown),
            "demonstration_minutes": self.algo.robot_minutes((entry.steps for entry in shown), hz),
        }

    @cached_property
    def _drilled(self) -> Tensors:
        """The agent and the critics of `checkpoint`, if train-offline has left them there."""
        if not self.config.checkpoint or not keeps_agent(self.config.checkpoint, self.algo):
            return {}
        return nest("learning", unnest("learning", read(self.config.checkpoint).state))

    def _new_policy(self) -> Policy:
        if self.config.checkpoint and self._drilled:
            return read(self.config.checkpoint).policy()
        return super()._new_policy()

    def _adapted(self) -> Adapted:
        with seeded(self.config.seed):
            return adapt(self.policy, self.algo.agent, self.config.encoder).to(self._device)

    def _with_agent(self, shown: Demonstrations) -> Adapted:
        if isinstance(self.policy, Adapted):
            return self.policy
        policy = self._adapted()
        if shown:
            policy.agent.fit_demonstrations(without_frames(shown))
        elif isinstance(self.policy, ModularPolicy):
            policy.agent.state_norm.load_state_dict(self.policy.state_norm.state_dict())
        return policy

    def _guidance(self) -> Demonstrations:
        """The demonstrations: the user's, or else the expert's if they would be used."""
        if self.config.src:
            shown = self._stored(self.config.src, failures=self.algo.offline)
        else:
            shown = self._guides() if self.algo.demo_ratio else []
        for episode in map(as_demonstration, shown if self.algo.agent.chooses_actions else ()):
            if not trains_its_critic(self.config.reward):
                (found,) = score_episodes([episode], self.reward)
                if misfit := self.algo.unreachable_return(found.rewards):
                    raise HoneError(misfit)
        return shown

    def _guides(self) -> list[Episode]:
        if not isinstance(self.env, HasExpert):
            raise HoneError(
                f"{type(self.env).__name__} has no scripted expert to fill the replay buffer. Give "
                "demonstrations with src=, or do without: algo.demo_ratio=0."
            )
        return self._from_expert()

    def announce(self, learners: int = 1, *, sharded: bool = False) -> None:
        """A base that does not imitate is only run, and needs no room to learn in."""
        if not self.config.checkpoint or isinstance(self.policy, Adapted | BlackBox):
            return super().announce()
        with _frozen(self.policy):
            return super().announce()

    def _recorder(self, replay: ReplayBuffer) -> Callable[[Episode], object]:
        if not (self.algo.record or self.config.record):
            return lambda episode: None
        folder = self._folder / "practice"
        store = EpisodeStore.create(folder, self.env.spec, encoding(self.config.record))
        # A kill may have come between recording an episode and adding it to the replay buffer.
        store.truncate(sum(not (entry.demonstration or entry.fault) for entry in replay.entries))
        return store.append


@contextmanager
def _tutors(cluster: ClusterConfig, threads: int, device: torch.device) -> Iterator[Hire | None]:
    """How to start a learner apart from the actor. With one core and no GPU, they take turns."""
    if isinstance(cluster, RayConfig):
        require_extra("ray", "ray")
        from algos.cluster.remote_learner import tutors

        with tutors(cluster) as hire:
            yield hire
    elif threads > 1 or device.type != "cpu":
        own = ClusterConfig(max(threads - 1, 1), str(device))
        yield lambda brief, lesson: LearnerProcess(brief, own, lesson)
    else:
        yield None


@contextmanager
def _frozen(policy: Policy) -> Iterator[None]:
    learns = list(policy.trainable().values())
    policy.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learns:
            parameter.requires_grad_(True)


def _alone(sim: EnvConfig) -> EnvConfig:
    named = any(field.name == "num_envs" for field in fields(sim))
    return replace(sim, num_envs=1) if named else sim  # type: ignore[call-arg]
