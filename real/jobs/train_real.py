"""The main job's stages on a robot. The loops are the same; only the Env and the exams differ."""

import copy
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import torch

from algos.ahead import InferenceConfig, paced_actor
from algos.cluster.config import RayConfig
from algos.evaluation import Evaluation, describe, held_out, tally
from algos.jobs import train_sim
from algos.off_policy.collector import OffPolicyCollector
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.loop import Corrections
from algos.off_policy.replay import ReplayBuffer
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.loop import Learner, SnapshotLearner
from algos.rewards import resolve_reward, trains_its_critic
from algos.rollout.collector import Collector
from algos.rollout.episodes import Frames
from algos.runners.config import EvaluationConfig, TrainSimConfig, settled, without_labels
from algos.runners.evaluation import STAGES
from algos.runners.off_policy import Studio
from algos.runners.run import Run, checkpoint_path
from algos.runners.trainer import LocalTrainer
from algos.supervised.demonstrations import Mixture
from algos.supervised.trainer import SupervisedLearner
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from algos.twin.targets import Targets
from algos.validation import ValidationScores, validation_scores, validation_starts
from real.env import RobotEnv
from real.episodes.buffer import live_reward_critic
from real.episodes.log import EpisodeLog
from real.jobs.corrections import ReplayCorrections, RobotCollector
from real.jobs.operate import OperateConfig, operate
from real.jobs.recordings import export_videos, in_order, store_for
from real.jobs.robot_job import (
    FREE_ON_RESUME,
    RobotJob,
    checked_adapter,
    open_robot,
    run_episode,
    run_episodes,
)
from real.nodes import TOKEN
from real.task import Phase
from sims.env import Env, EnvConfig
from vla.agents.adapted import Adapted
from vla.backbones.compact import CompactConfig
from vla.backbones.plain import PlainConfig
from vla.checkpoint import read
from vla.config import NonNegative, dump
from vla.critics.reward import RewardModel
from vla.critics.takeovers import TakeoverReward
from vla.data.episode import Episode
from vla.data.start import Start
from vla.data.store import EpisodeStore, read_episode
from vla.errors import HoneError, require_extra
from vla.modular import ModularConfig
from vla.policy import Policy
from vla.spec import Spec

_VALIDATION_EPISODES = 20


@dataclass(kw_only=True)
class TrainRealConfig(TrainSimConfig, RobotJob):  # type: ignore[misc]
    demonstrations: Annotated[int, NonNegative] = 0
    """Teleoperate this many episodes first, into the run's `demonstrations`, in place of `src`."""

    def __post_init__(self) -> None:
        RobotJob.__post_init__(self)
        if isinstance(self.reward, TakeoverReward) and not self.teleop:
            raise HoneError("That reward is for takeovers. Choose a device with teleop=.")
        TrainSimConfig.__post_init__(self)
        if trains_its_critic(self.reward):
            raise HoneError("Train a critic first, with train-critic, and give reward.critic=RUN.")
        if self.evaluation.shift_episodes or self.starts.along_demonstrations:
            raise HoneError(
                "evaluation.shift_episodes and starts.along_demonstrations need a simulator. "
                "Leave them out."
            )
        if isinstance(self.algo, OnPolicyConfig) and self.inference != InferenceConfig():
            raise HoneError("PPO scores whole chunks as they were drawn. Leave out inference.*.")
        if self.unattended and not (self.operator or self.reward.ends_episodes):
            raise HoneError("With nobody there, a critic must judge. Add reward=classifier.")
        if self.demonstrations and (self.src or not self.teleop):
            raise HoneError("demonstrations= needs a teleop= to record them with, and no src=.")
        from_nothing = isinstance(self.algo, OffPolicyConfig) and self.encoder
        given = self.checkpoint or self.is_shown or self.policy.pretrained
        if not (given or from_nothing or self.simulate):
            raise HoneError("Give a checkpoint= to improve, or demonstrations to imitate as src=.")

    @property
    def is_shown(self) -> bool:
        return bool(self.src or self.demonstrations)

    @property
    def helped(self) -> bool:
        learns = isinstance(self.algo, OffPolicyConfig) and self.algo.agent.chooses_actions
        return bool(self.teleop and learns)

    @property
    def skips_base(self) -> bool:
        """The default policy cannot be taught on a robot, and an agent may do without it."""
        alone = isinstance(self.algo, OffPolicyConfig) and not self.algo.agent.needs_base
        backbone = self.policy.backbone if isinstance(self.policy, ModularConfig) else None
        needs_labels = isinstance(backbone, CompactConfig) and self.grounding.steps != 0
        taught = self.checkpoint or self.taught_in_sim
        return bool(alone and self.encoder and needs_labels and not taught)

    @property
    def retrains(self) -> bool:
        """A published model is not let onto a robot before it has imitated."""
        return bool(self.checkpoint) and super().retrains

    @property
    def validation_episodes(self) -> int:
        """By default, those of an evaluation up to a budget."""
        return self.validation.count(min(self.evaluation.episodes, _VALIDATION_EPISODES))

    @property
    def validation_steps(self) -> set[int]:
        steps = super().validation_steps
        return steps if self.validation.every else steps & {self.on_policy.iterations}

    @property
    def lag(self) -> int:
        """The robot never waits for an update."""
        return max(super().lag, 1)

    @property
    def taught_in_sim(self) -> bool:
        return self.simulate and not (self.checkpoint or self.is_shown or self.policy.pretrained)


def train_real(config: TrainRealConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary."""
    began = time.monotonic() if began is None else began
    config = check(config)
    notes = {"sim": dump(config.sim, EnvConfig)} if config.simulate else {}
    with RunFolder(config.out, "train-real", config, (*train_sim.FREE, *FREE_ON_RESUME)) as folder:
        if config.taught_in_sim:
            config = replace(config, checkpoint=_teach(config, folder.path / "base"))
        if config.demonstrations:
            shown = _demonstrate(config, folder.path / "demonstrations")
            config = replace(config, src=shown, demonstrations=0)
        return train_sim.conduct(config, folder, notes, _site, began)


def check(config: TrainRealConfig) -> TrainRealConfig:
    """What can be refused before anything is started. Returns the settings, filled in."""
    ungrounded = config.is_shown and not (config.checkpoint or config.skips_base)
    if ungrounded and config.grounding.steps != 0:
        config = replace(config, policy=without_labels(config.policy))
    config = settled(config)
    if config.taught_in_sim:
        with replace(config.sim, num_envs=1).build(1) as env:  # type: ignore[call-arg]
            try:
                checked_adapter(config, env.spec)
            except HoneError as error:
                raise HoneError(
                    "A policy that is taught in that sim= would not fit this robot. Record "
                    f"demonstrations on it with hone collect, and give them as src=.\n{error}"
                ) from error
    checked_adapter(config, _spec(config))
    config.plan()
    return config


def _spec(config: TrainRealConfig) -> Spec | None:
    return read(config.checkpoint, tensors=False).spec if config.checkpoint else None


def _demonstrate(config: TrainRealConfig, out: Path) -> str:
    os.environ.setdefault(TOKEN, secrets.token_urlsafe())  # The console's link stays the same.
    shared = [*(own.name for own in fields(RobotJob)), "seed", "sim", "operator", "record"]
    if not (out / "summary.json").exists():
        settings = {name: getattr(config, name) for name in shared}
        operate(OperateConfig(out=str(out), episodes=config.demonstrations, **settings), "collect")
    return str(out)


def _teach(config: TrainRealConfig, out: Path) -> str:
    say("There is no checkpoint to improve, so one is taught in the simulator first.")
    own = ("seed", "sim", "policy", "grounding", "imitation", "memory", "save_seconds")
    base = TrainSimConfig(
        str(out),
        **{
            field.name: getattr(config, field.name) for field in fields(config) if field.name in own
        },
        algo=OnPolicyConfig(iterations=0),
        evaluation=EvaluationConfig(config.evaluation.episodes, videos=0),
        cluster=config.cluster.here(),
    )
    if not (out / "summary.json").exists():
        train_sim.train_sim(base)
    return str(checkpoint_path(out, "imitation"))


@contextmanager
def _site(config: TrainRealConfig, run: Run) -> Iterator[train_sim.Site]:
    site: _AtRobot
    if isinstance(config.algo, OffPolicyConfig):
        site = RobotStudio(config, run.folder.path, run.clock)
    else:
        site = RobotWorkshop(config, run.folder.path, *config.cluster.here().claim(), run.clock)
    with closing(site):
        if count := config.validation_episodes:
            say(
                f"Choosing the final weights takes {count} robot episodes (validation.episodes) "
                "for each checkpoint: by default the first and the last."
            )
        yield site
        run.ledger.finished["site"] = site.env.timing() | site.validation_cost(run)
        exams = {label: run.ledger.finished.get(label) for label in ("before", "after")}
        site.env.run_status.update(
            result="; ".join(
                f"{label} RL, success in {describe(exam['evaluation'])}"
                for label, exam in exams.items()
                if exam
            ),
            report=str(run.folder.path.absolute() / "report.html"),
        )


class _AtRobot(LocalTrainer):
    """Each episode is kept as it ends, so an evaluation resumes too, and its films cost nothing."""

    config: TrainRealConfig

    has_spec_of_sim = False

    @cached_property
    def env(self) -> RobotEnv:
        env = self._built.enter_context(open_robot(self.config, _spec(self.config)))
        env.run_status.update(out=str(self._folder.absolute()))
        if path := self.config.starts.targets:
            env.targets = Targets(path, env.tasks)
        return env

    @cached_property
    def reward(self) -> RewardModel:
        settings = resolve_reward(self.config.reward, self.config.algo, self._folder)
        reward = settings.build(self.env.spec)
        self.env.reward_critic = live_reward_critic(settings, reward)
        return reward

    def grounding(self) -> SupervisedLearner | None:
        if (
            self.policy.grounder()
            and not self.config.checkpoint
            and self.config.grounding.fit.steps
        ):
            raise HoneError(
                "This policy's vision is grounded on a simulator's labels, and a robot has none. "
                "Give a checkpoint=, or use a policy that learns from pixels: policy=general."
            )
        return None

    def evaluate(self, name: str) -> Evaluation:
        self._end_stage()
        episodes = self._exam(self._store(f"evaluation/{STAGES[name]}"), self._test_starts())
        return tally([own.task for own in episodes], [bool(own.success) for own in episodes])

    def validate(self, name: str) -> ValidationScores:
        env, config, store = self.env, self.config, self._store(f"validation/{name}")
        starts = validation_starts(env.tasks, config.validation_episodes, config.seed)
        episodes = self._exam(store, starts)
        successes = [bool(episode.success) for episode in episodes]
        seconds = [len(episode) / env.spec.control_hz for episode in episodes]
        return validation_scores(starts, successes, [*map(float, successes)], seconds)

    def validation_cost(self, run: Run) -> dict[str, float]:
        """For the summary. Episodes by which weights are chosen count among the robot minutes."""
        stores = [self._store(f"validation/{one.name}") for one in run.ledger.candidates]
        files = [file for store in stores for file in (*store.files, *store.discarded)]
        lengths, count = [len(read_episode(file)) for file in files], sum(map(len, stores))
        algo, account = self.config.algo, run.ledger.finished["rl"]
        if not isinstance(algo, OffPolicyConfig):
            return {"validation_episodes": count}
        minutes = algo.robot_minutes(lengths, self.env.spec.control_hz)
        return {
            "validation_episodes": count,
            "validation_minutes": minutes,
            "robot_minutes": account["robot_minutes"] + minutes,
        }

    def film(self, label: str) -> list[dict[str, Any]]:
        store = self._store(f"evaluation/{label}")
        places = in_order(store, self._test_starts())[: self.config.evaluation.videos]
        return list(map(asdict, export_videos(store, places, self._folder, label)))

    def _test_starts(self) -> list[Start]:
        return held_out(self.env.tasks, self.config.evaluation.episodes, self.config.seed)

    def _exam(self, store: EpisodeStore, starts: Sequence[Start]) -> list[Episode]:
        """An episode for each of `starts`, with its success label, and without its frames."""
        env, config = self.env, self.config
        actor = paced_actor(self.policy, env, config.inference, explore=False)
        if config.unattended and not config.operator and len(store) < len(starts):
            env.client.wait_for_reset(
                "an evaluation needs your success labels; press Reset to begin"
            )
        torch.set_num_threads(1)  # A batch of one gains nothing by more.
        log = EpisodeLog("evaluation", store, len(starts), needs_labels=True)
        run_episodes(env, log, partial(run_episode, env, actor), starts.__getitem__)
        return [store.read(place, ()) for place in in_order(store, starts)]

    def _store(self, name: str) -> EpisodeStore:
        return store_for(self.config.record, self._folder / name, self.env)

    def _with_own(self, mixture: Mixture) -> Mixture:
        """Such rollouts would cost robot time. The default learning rate is lower instead."""
        return mixture

    def _from_expert(self) -> list[Episode]:
        return []


class RobotStudio(_AtRobot, Studio):
    def _new_policy(self) -> Policy:
        if self.config.skips_base:  # It only carries the Spec to the agent, so nothing is loaded.
            return ModularConfig(backbone=PlainConfig()).build(self._spec).eval()
        return super()._new_policy()

    def _try_operator(self) -> None:
        """It is the simulated robot's node that has one."""
        paced_actor(self.policy, self.env, self.config.inference, explore=False)

    def _guides(self) -> list[Episode]:
        return []

    def _station(self, policy: Adapted, stack: ExitStack) -> tuple[Env, OffPolicyCollector]:
        env, config = self.env, self.config
        phase: Phase = "practice" if config.helped else "on-policy"
        log = EpisodeLog(phase, self._store("practice"), self.algo.episodes)
        stack.enter_context(env.phase(log))
        frames: Frames = "all" if self.reward.needs_frames else "none"
        return env, OffPolicyCollector(
            env, policy, self.reward, None, self._clock, config.inference, frames
        )

    def _corrections(self, replay: ReplayBuffer) -> Corrections:
        return ReplayCorrections(self.env, replay, self.reward)

    def _recorder(self, replay: ReplayBuffer) -> Callable[[Episode], object]:
        return lambda episode: None


class RobotWorkshop(_AtRobot):
    def reinforcement(self) -> tuple[Collector[Any], Learner[Any]]:  # type: ignore[override]
        """A thread plays with a copy of what learns, while the last batch is learned from."""
        config, policy, learner = self.config, self.policy, self.improver(0)
        self.reward.share(policy)
        frozen = {id(own): own for own in policy.parameters() if not own.requires_grad}
        needs_labels = not config.reward.ends_episodes  # Or one would be learned as a failure.
        log = EpisodeLog("on-policy", self._store("practice"), None, needs_labels=needs_labels)
        self._stage.enter_context(self.env.phase(log))
        self._stage.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(0.0005)  # Or each of the actor's calls could wait 5 ms for its turn.
        collector = RobotCollector(
            self.env,
            copy.deepcopy(policy, frozen),
            self.reward,
            config.on_policy.needs_bootstrap,
            self._clock,
            config.memory.cache_bytes,
        )
        if not isinstance(config.cluster, RayConfig):
            return collector, SnapshotLearner(learner)
        require_extra("ray", "ray")
        from algos.cluster.improver import improving

        imitator = checkpoint_path(self._folder.absolute(), "imitation")
        remote = improving(
            config.cluster, learner, imitator, config.seed, config.memory.micro_batch
        )
        return collector, SnapshotLearner(self._stage.enter_context(remote))
