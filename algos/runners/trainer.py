"""The main job's policy, simulator and present learner, in one process.

`cluster=local` has one. On Ray, each learner is one.
"""

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from algos import memory
from algos.curriculum import Snapshots
from algos.evaluation import Evaluation, evaluate, held_out
from algos.off_policy.config import OffPolicyConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.reference import ReferencePolicy
from algos.optim import seeded, unfrozen
from algos.rewards import resolve_reward
from algos.rollout.actors import actor_for
from algos.rollout.collector import LocalCollector
from algos.rollout.episodes import roll_out
from algos.rollout.recording import recorded
from algos.rollout.starts import training_instructions
from algos.rollout.video import record_videos
from algos.runners import shards
from algos.runners.config import TrainSimConfig
from algos.runners.run import Stateful, TrainState, checkpoint_path, read_latest
from algos.shifts import Shifts
from algos.strategy import Strategy
from algos.supervised import demonstrations
from algos.supervised.demonstrations import Demonstrations, Mixture, mixed_in, without_frames
from algos.supervised.grounding import estimation_learner, grounding_learner
from algos.supervised.trainer import Examples, SupervisedLearner, behaviour_cloning
from algos.tracking.clock import Clock
from algos.tracking.progress import say
from algos.validation import ValidationScores, validate, validation_starts
from sims.env import Env, TaskInfo
from vla.agents.adapted import Adapted
from vla.checkpoint import Checkpoint, read
from vla.config import Texts
from vla.critics.reward import RewardModel
from vla.data.episode import Episode
from vla.families.family import Family
from vla.policy import BlackBox, Grounder, Policy, Tensors, nest, unnest
from vla.spec import Spec

_OWN_EPISODES = 200


class LocalTrainer:
    policy: Policy
    has_spec_of_sim = True
    """A robot has its Spec from its own file, even when it is simulated."""
    accepts_black_box = False
    _saved: Checkpoint | None

    def __init__(
        self, config: TrainSimConfig, folder: Path, threads: int, device: torch.device, clock: Clock
    ) -> None:
        self.config, self._folder, self._clock = config, folder, clock
        self._threads, self._device = threads, device
        self.team = Strategy()
        self.learner: Stateful | None = None
        self.imitated: Mixture = []
        self.own_success = 0.0
        """Of a checkpoint that is about to imitate, in the rollouts that it makes for that."""
        self._stage, self._built = ExitStack(), ExitStack()

    @cached_property
    def env(self) -> Env:
        return self._built.enter_context(self.config.sim.build(self._threads))

    @cached_property
    def reward(self) -> RewardModel:
        reward = resolve_reward(self.config.reward, self.config.algo, self._folder)
        return recorded(reward, self._folder, self.config.record).build(self.env.spec)

    def close(self) -> None:
        """Let the simulator go. It is built again if it is needed."""
        vars(self).pop("env", None)
        self._built.close()

    def open(self) -> Sequence[TaskInfo]:
        self.load()
        self.reward  # noqa: B018  # Bad settings show before any training.
        self.announce()
        return self.env.tasks

    def load(self, name: str | None = None) -> None:
        """The policy of the checkpoint `name`, or as it was last saved, or else a new one."""
        self._end_stage()
        if vars(self).pop("policy", None) is not None:
            gc.collect()  # Or two would be held: FSDP and checkpointing make cycles.
        if name:
            self._saved = read(checkpoint_path(self._folder, name))
        else:
            self._saved, self.ledger = read_latest(self._folder) or (None, TrainState())
        self.policy = memory.place(
            self._saved.policy() if self._saved else self._new_policy(), self._device
        )
        self._saved = self._saved and replace(self._saved, weights={})

    def announce(self, learners: int = 1, *, sharded: bool = False) -> None:
        """Check that the run can go ahead, and say what each of its `learners` will need."""
        config, policy, env = self.config, self.policy, self.env
        policy.spec.require(env.spec, user="the policy", source="the simulator")
        if config.evaluation.shift_episodes:
            Shifts(config.sim, env, self._threads)
        if isinstance(policy, Family):
            say(f"Cameras: {', '.join(f'{slot}={name}' for slot, name in policy.cameras.items())}")
        if self._pending("rl") and not isinstance(policy, Adapted | BlackBox):
            imitates = self._pending("imitation") and bool(
                config.src or config.co_train or not config.checkpoint
            )
            imitation, algo = config.imitation, config.on_policy
            batch = -(-imitation.batch_size // learners)
            imitation = replace(imitation, steps=imitation.steps * imitates, batch_size=batch)
            groups = -(-algo.episodes // (algo.group_size * learners))
            algo = replace(algo, episodes=groups * algo.group_size)
            needs = memory.estimate(policy, env, config.memory, imitation, algo)
            held = sum(t.nbytes for t in self._saved.state.values()) if self._saved else 0
            needs = memory.shared(needs, learners if sharded else 1)
            say(memory.require_room(needs, policy.device, held))

    def demonstrate(self) -> Snapshots:
        """Get what is yet to be imitated. Returns the moments to start RL from."""
        config = self.config
        imitates = self._pending("imitation")
        along = config.starts.along_demonstrations and self._pending("rl")
        if not (imitates or along):
            return {}
        mixture = mixed_in([], self._demonstrations(), 1)
        if config.co_train:
            mixture = mixed_in(mixture, self._stored(config.co_train.src), config.co_train.share)
        episodes = [episode for part, _ in mixture for episode in without_frames(part)]
        if imitates:
            self.fit_statistics(episodes, self.env.tasks)
            if config.src or config.co_train:
                demonstrations.require_room(episodes, self.policy, config.memory, self._folder)
            self.imitated = self._with_own(mixture) if config.retrains else mixture
        return (
            demonstrations.demonstration_snapshots(self.env, episodes or self._from_expert())
            if along
            else {}
        )

    def fit_statistics(self, episodes: Sequence[Episode], tasks: Sequence[TaskInfo]) -> None:
        """A checkpoint keeps its own, and must be able to tell the instructions apart."""
        paraphrases = demonstrations.paraphrases(episodes, tasks)
        if self.config.checkpoint:
            self.policy.check_instructions(paraphrases)
            return
        self.policy.fit_demonstrations(episodes)
        if self._saved is None:  # What has been learned since rests on it.
            self.policy.fit_instructions(paraphrases)

    def grounding(self) -> SupervisedLearner | None:
        config, policy, settings = self.config, self.policy, self.config.grounding
        vision = policy.grounder() or policy.estimator()
        if vision is None or config.checkpoint or not settings.fit.steps:
            return None
        policy.read_ahead(training_instructions(self.env.tasks))
        self._stage.enter_context(unfrozen(vision))
        if isinstance(vision, Grounder):
            say(f"Rendering {settings.scenes} still scenes to ground the vision on")
            self.learner = grounding_learner(vision, self.env, settings, config.seed)
        else:
            say(f"Collecting {settings.scenes} frames, to teach the vision the simulator's state")
            self.learner = estimation_learner(
                vision, self.env, self._followed(), settings, config.seed
            )
        return self.learner

    def imitation(self) -> SupervisedLearner | None:
        self._end_stage()
        config, mixture, self.imitated = self.config, self.imitated, []
        if not mixture:
            return None
        if not self.team.rank:
            say(f"Imitating {sum(len(part) for part, _ in mixture)} demonstrations")
        cache, limit = config.memory.dataset_cache(self._folder), config.memory.micro_batch
        encoded = partial(Examples.of, self.policy, micro_batch=limit, cache=cache)
        cloning = behaviour_cloning(
            self.policy, [(encoded(part), share) for part, share in mixture]
        )
        settings = config.imitation.eased(self.own_success)
        self.learner = SupervisedLearner(
            cloning, settings, config.seed, self.team, soap=settings.soap
        )
        return self.learner

    def reinforcement(self) -> tuple[LocalCollector, OnPolicyLearner]:
        config = self.config
        self.policy.read_ahead(training_instructions(self.env.tasks))
        self.reward.share(self.policy)
        learner = self.improver(self.env.privileged().shape[1])
        bootstrap, room = config.on_policy.needs_bootstrap, config.memory.cache_bytes
        collector = LocalCollector(
            self.env,
            self.policy,
            self.reward,
            bootstrap,
            self._clock,
            room,
            observations=learner.needs_observations,
        )
        return collector, learner

    def improver(self, privileged_size: int) -> OnPolicyLearner:
        self._end_stage()
        config, reference = self.config, None
        if config.on_policy.kl.penalty:
            imitator = read(checkpoint_path(self._folder, "imitation"))
            reference = ReferencePolicy(self.policy, imitator.weights)
        self.learner = OnPolicyLearner(
            self.policy,
            config.on_policy,
            privileged_size=privileged_size,
            seed=config.seed,
            reference=reference,
            micro_batch=config.memory.micro_batch,
            strategy=self.team,
        )
        return self.learner

    def evaluate(self, name: str) -> Evaluation:
        self._end_stage()
        return evaluate(self.env, self.policy, self.config.evaluation.episodes, self.config.seed)

    def validate(self, name: str) -> ValidationScores:
        env, config = self.env, self.config
        player = partial(roll_out, env, actor_for(self.policy, env, explore=False))
        starts = validation_starts(env.tasks, config.validation_episodes, config.seed)
        return validate(player, starts, env.spec.control_hz)

    def shifts(self) -> dict[str, Evaluation]:
        config = self.config
        shifts = Shifts(config.sim, self.env, self._threads)
        return shifts.evaluate(self.policy, config.evaluation.shift_episodes, config.seed)

    def film(self, label: str) -> list[dict[str, Any]]:
        settings = self.config.evaluation
        if not (count := min(settings.videos, settings.episodes)):
            return []
        starts = held_out(self.env.tasks, count, self.config.seed)
        return [
            asdict(one) for one in record_videos(self.env, self.policy, starts, self._folder, label)
        ]

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        state = {} if beside is None or not self.learner else self.learner.state_dict() | beside
        shards.save(self.team, self.policy, path, notes, state)

    def resume(self) -> Tensors:
        assert self.learner
        assert self._saved
        state, self._saved = shards.state(self._saved, self.team.shard), None
        self.learner.load_state_dict(state)
        return nest("starts", unnest("starts", state))

    @property
    def _spec(self) -> Spec:
        """Of a new policy."""
        return self.env.spec

    @property
    def _teaching_size(self) -> int:
        """How many numbers of a simulator's state can teach a new policy's vision."""
        return self.env.privileged().shape[1] if self.config.grounding.fit.steps else 0

    def _followed(self) -> Sequence[Episode]:
        """The demonstrations whose actions bring the vision's frames about."""
        return [episode for part, _ in self.imitated for episode in without_frames(part)]

    def _with_own(self, mixture: Mixture) -> Mixture:
        """With the successes of the checkpoint that is about to imitate."""
        config = self.config
        if not (config.checkpoint and config.self_imitation):
            return mixture
        count, folder = (
            min(config.evaluation.episodes, _OWN_EPISODES),
            self._folder / "self_imitation",
        )
        own, rate = demonstrations.from_policy(self.env, self.policy, count, config.seed, folder)
        self.own_success = rate
        if len(own):
            say(f"The policy also imitates {len(own)} successes of its own, so as to keep them")
        return mixed_in(mixture, own, config.self_imitation * rate)

    def _pending(self, stage: str) -> bool:
        return stage not in self.ledger.finished

    def _end_stage(self) -> None:
        self._stage.close()
        self.learner = None

    def _new_policy(self) -> Policy:
        config = self.config
        if config.checkpoint:
            policy = read(config.checkpoint).policy()
            policy = (isinstance(policy, Adapted) and policy.release()) or policy
        else:
            spec, settings = self._spec, config.policy.suited_to(self._teaching_size)
            with seeded(config.seed):
                policy = settings.build(spec).eval()
        if isinstance(policy, BlackBox) and not self.accepts_black_box:
            raise policy.cannot_learn()
        return policy

    def _demonstrations(self) -> Demonstrations:
        config = self.config
        if config.src:
            return self._stored(config.src)
        return [] if config.checkpoint or not config.imitation.steps else self._from_expert()

    def _stored(self, src: Texts, *, failures: bool = False) -> Demonstrations:
        spec, reading = self.policy.spec, self.config.read
        sim = self.config.sim if self.has_spec_of_sim else None
        return demonstrations.from_store(src, spec, reading, failures=failures, sim=sim)

    def _from_expert(self) -> list[Episode]:
        settings, seed = self.config.imitation, self.config.seed
        stride = 1 if isinstance(self.config.algo, OffPolicyConfig) else settings.stride
        return demonstrations.from_expert(self.env, settings.demos_per_task, seed, stride)
