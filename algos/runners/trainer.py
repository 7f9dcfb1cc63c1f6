"""The policy and the present stage's learner, in one process. On Ray, each learner has one."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch

from algos import memory
from algos.curriculum import Snapshots
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.reference import ReferencePolicy
from algos.on_policy.stage_shaping import RolloutShaping
from algos.optim import seeded, unfrozen
from algos.rollout.starts import training_instructions
from algos.runners import shards
from algos.runners.config import TrainSimConfig, keeps_agent
from algos.runners.run import Checkpointable, Stateful, TrainState, checkpoint_path, read_latest
from algos.shifts import Shifts
from algos.strategy import Strategy
from algos.supervised import demonstrations
from algos.supervised.behaviour_cloning import Examples, behaviour_cloning
from algos.supervised.demonstrations import Mixture, StoredEpisodes, mixed_in, without_frames
from algos.supervised.grounding import estimation_learner, grounding_learner
from algos.supervised.keypoint_training import keypoint_objective, keypoints_of
from algos.supervised.recoveries import recoveries
from algos.supervised.referring import ReferringObjective, open_vocabulary_of
from algos.supervised.trainer import StepLearner, SupervisedLearner
from algos.tracking.progress import say
from sims.env import Env, HasExpert, HasGroundingSim, TaskInfo
from vla.agents.adapted import Adapted
from vla.backbones.compact import CompactConfig
from vla.checkpoint import Checkpoint, read
from vla.config import Texts
from vla.critics.stages import StageReward
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.family import Family
from vla.open_vocabulary.backbone import OpenVocabularyVision
from vla.planning.hierarchical import HierarchicalConfig
from vla.policy import BlackBox, Grounder, Policy, Tensors, nest, unnest
from vla.pretrained.tuning import with_precision
from vla.spec import Spec
from vla.threads import task_threads

_OWN_EPISODES = 200


class Trainer(Checkpointable, Protocol):
    """What the stages before RL need: a `LocalTrainer`, or a `RayTrainer`."""

    def open(self) -> Sequence[TaskInfo]:
        """Load the run as it was last saved, or begin it, and check that it can go ahead."""
        ...

    def load(self, name: str | None = None) -> None: ...

    def load_demonstrations(self) -> Snapshots: ...

    def grounding(self) -> StepLearner | None: ...

    def imitation(self) -> StepLearner | None: ...


class LocalTrainer:
    policy: Policy
    _saved: Checkpoint | None

    def __init__(
        self,
        config: TrainSimConfig,
        folder: Path,
        threads: int,
        device: torch.device,
        *,
        robot: Env | None = None,
        spec: Spec | None = None,
    ) -> None:
        """Its Env is that of `config.sim`, unless it is given a `robot`. With neither, a new policy
        has the `spec` of a dataset."""
        self.config, self.folder, self.threads, self.device = config, folder, threads, device
        self._robot, self._spec = robot, spec
        self._sim = None if robot or spec else config.sim
        self.strategy = Strategy()
        self.learner: Stateful | None = None
        self.demonstrations: Mixture = []
        """What is yet to be imitated."""
        self.own_success = 0.0
        """The success rate of a checkpoint that is about to imitate, on its own rollouts."""
        self.stage = ExitStack()
        """What lasts until the present stage ends."""
        self._env = ExitStack()

    @cached_property
    def env(self) -> Env:
        return self._robot or self._env.enter_context(self.config.sim.build(self.threads))

    def close_env(self) -> None:
        """It is built again if it is needed."""
        vars(self).pop("env", None)
        self._env.close()

    def small_network_threads(self) -> AbstractContextManager[None]:
        """For work in which the policy is the only network. The compact one has tasks' threads."""
        policy = self.config.policy
        policy = policy.policy if isinstance(policy, HierarchicalConfig) else policy
        is_compact = isinstance(getattr(policy, "backbone", None), CompactConfig)
        return (
            task_threads(self.threads)
            if is_compact and self.device.type == "cpu"
            else nullcontext()
        )

    def end_stage(self) -> None:
        self.stage.close()
        self.learner = None

    def open(self, learners: int = 1, *, sharded: bool = False) -> Sequence[TaskInfo]:
        """It also says what memory each of the run's `learners` will need."""
        self.load()
        config, policy, env = self.config, self.policy, self.env
        policy.spec.require(env.spec, user="the policy", source="the simulator")
        if config.evaluation.shift_episodes:
            Shifts(config.sim, env, self.threads)
        if isinstance(policy, Family):
            say(f"Cameras: {', '.join(f'{slot}={name}' for slot, name in policy.cameras.items())}")
        if self._pending("rl") and not isinstance(policy, Adapted | BlackBox):
            with _frozen(policy) if self._keeps_weights else nullcontext():
                say(self._require_memory(learners, sharded=sharded))
        return env.tasks

    def load(self, name: str | None = None) -> None:
        """The policy of the checkpoint `name`, or as it was last saved, or else a new one."""
        self.end_stage()
        if vars(self).pop("policy", None) is not None:
            gc.collect()  # Or two would be held: FSDP and checkpointing make cycles.
        if name:
            self._saved = read(checkpoint_path(self.folder, name))
        else:
            self._saved, self.state = read_latest(self.folder) or (None, TrainState())
        policy = self._saved.policy() if self._saved else self._new_policy()
        self.policy = memory.place(policy, self.device)
        self._saved = self._saved and replace(self._saved, weights={})

    def load_demonstrations(self) -> Snapshots:
        """Get what is yet to be imitated. Returns the snapshots that RL episodes may start from."""
        config = self.config
        imitates = self._pending("imitation")
        along = config.starts.along_demonstrations and self._pending("rl")
        if not (imitates or along):
            return {}
        mixture: Mixture = []
        if config.src:
            mixture = self.stored_demonstrations(config.src).weighted(config.imitation.weights)
        elif config.imitation.steps and not config.checkpoint:
            mixture = mixed_in([], self.expert_demonstrations(), 1)
            if self._sim and (count := config.imitation.recoveries):
                mixture = mixed_in(mixture, recoveries(self.env, count, config.seed), 0.5)
        if config.co_train:
            second = self.stored_demonstrations(config.co_train.src)
            mixture = mixed_in(mixture, second, config.co_train.share)
        episodes = [episode for part, _ in mixture for episode in without_frames(part)]
        if imitates:
            self.fit_statistics(episodes, self.env.tasks)
            if config.src or config.co_train:
                memory.require_disk(episodes, self.policy, config.memory, self.folder)
            self.demonstrations = self.with_own_successes(mixture) if config.retrains else mixture
        if not along:
            return {}
        return demonstrations.snapshots_along(self.env, episodes or self.expert_demonstrations())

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
        if (keypoints := keypoints_of(policy)) and not config.checkpoint:
            self.stage.enter_context(unfrozen(keypoints))
            shown = (episode for part, _ in self.demonstrations for episode in part)
            env = self.env if self._sim else None
            objective = keypoint_objective(keypoints, shown, env, settings, config.seed)
            soap = settings.optimizer == "soap"
            self.learner = SupervisedLearner(objective, settings.fit, config.seed, soap=soap)
            return self.learner
        vision = policy.grounder() or policy.estimator() or open_vocabulary_of(policy)
        if vision is None or config.checkpoint or not settings.fit.steps:
            return None
        if not self._sim:
            raise HoneError(
                "This policy's vision is grounded on a simulator's labels, and this run has no "
                "simulator. Give a checkpoint=, or use one that learns from pixels: policy=general."
            )
        policy.read_ahead(training_instructions(self.env.tasks))
        self.stage.enter_context(unfrozen(vision))
        if isinstance(vision, Grounder):
            say(f"Rendering {settings.scenes} still scenes to ground the vision on")
            sim = self._sim.grounding_sim() if isinstance(self._sim, HasGroundingSim) else None
            with sim.build(self.threads) if sim else nullcontext(self.env) as stills:
                policy.read_ahead(training_instructions(stills.tasks))
                self.learner = grounding_learner(vision, stills, settings, config.seed)
        elif isinstance(vision, OpenVocabularyVision):
            say(f"Collecting {settings.scenes} frames with labelled objects and words")
            referring = ReferringObjective(vision, self.env, settings.scenes, config.seed)
            soap = settings.optimizer == "soap"
            self.learner = SupervisedLearner(referring, settings.fit, config.seed, soap=soap)
        else:
            say(f"Collecting {settings.scenes} frames to train the vision on the simulator's state")
            episodes = [e for part, _ in self.demonstrations for e in without_frames(part)]
            self.learner = estimation_learner(vision, self.env, episodes, settings, config.seed)
        return self.learner

    def imitation(self) -> SupervisedLearner | None:
        self.end_stage()
        config, mixture, self.demonstrations = self.config, self.demonstrations, []
        if self._keeps_weights or isinstance(self.policy, BlackBox):
            if config.co_train:
                say("co_train.src is left out, since off-policy RL does not train a given base.")
            return None
        if not mixture:
            return None
        if not self.strategy.rank:
            say(f"Imitating {sum(len(part) for part, _ in mixture)} demonstrations")
        cache, limit = config.memory.dataset_cache(self.folder), config.memory.micro_batch
        settings, seed = config.imitation.scaled_for(self.own_success), config.seed
        parts = [
            (Examples.augmented(self.policy, own, cache, limit, settings.augmentation, seed), share)
            for own, share in mixture
        ]
        cloning = behaviour_cloning(self.policy, parts)
        self.learner = SupervisedLearner(
            cloning, settings, config.seed, self.strategy, soap=settings.soap, ema=settings.ema
        )
        return self.learner

    def on_policy_learner(self, privileged_size: int) -> OnPolicyLearner:
        self.end_stage()
        config, reference, shaping = self.config, None, None
        if isinstance(config.reward, StageReward):
            shaping = self._stage_shaping(config.reward)
        if config.on_policy.kl.penalty:
            bc_policy = read(checkpoint_path(self.folder, "imitation"))
            reference = ReferencePolicy(self.policy, bc_policy.weights)
        self.learner = OnPolicyLearner(
            self.policy,
            config.on_policy,
            privileged_size=privileged_size,
            seed=config.seed,
            reference=reference,
            micro_batch=config.memory.micro_batch,
            strategy=self.strategy,
            shaping=shaping,
        )
        return self.learner

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        state = {} if beside is None or not self.learner else self.learner.state_dict() | beside
        shards.save(self.strategy, self.policy, path, notes, state)

    def resume(self) -> Tensors:
        assert self.learner
        assert self._saved
        state, self._saved = shards.state(self._saved, self.strategy.shard), None
        self.learner.load_state_dict(state)
        return nest("starts", unnest("starts", state))

    def stored_demonstrations(self, src: Texts, *, failures: bool = False) -> StoredEpisodes:
        spec, reading = self.policy.spec, self.config.read
        return demonstrations.from_store(src, spec, reading, failures=failures, sim=self._sim)

    def expert_demonstrations(self) -> list[Episode]:
        """Only a simulator has a scripted expert."""
        if not self._sim:
            return []
        settings, seed = self.config.imitation, self.config.seed
        stride = settings.stride if self.config.trains_policy else 1
        return demonstrations.from_expert(self.env, settings.demos_per_task, seed, stride)

    def with_own_successes(self, mixture: Mixture) -> Mixture:
        """Self-imitation. On a robot it would cost robot time, so the learning rate is lower."""
        config = self.config
        if not (config.checkpoint and config.self_imitation and self._sim):
            return mixture
        count = min(config.evaluation.episodes, _OWN_EPISODES)
        own, self.own_success = demonstrations.from_policy(
            self.env, self.policy, count, config.seed, self.folder / "self_imitation"
        )
        if len(own):
            say(f"The policy also imitates {len(own)} successes of its own, so as to keep them")
        return mixed_in(mixture, own, config.self_imitation * self.own_success)

    @property
    def _keeps_weights(self) -> bool:
        """Off-policy RL leaves a given base as it is. Demonstrations go to the replay buffer."""
        return bool(self.config.checkpoint) and not self.config.trains_policy

    def _pending(self, stage: str) -> bool:
        return stage not in self.state.finished

    def _new_policy(self) -> Policy:
        config = self.config
        if config.checkpoint:
            policy = read(config.checkpoint).policy()
            if isinstance(policy, Adapted) and not keeps_agent(config.checkpoint, config.algo):
                policy = policy.release() or policy
        else:
            has_labels = self._sim and config.grounding.fit.steps
            settings = config.policy.suited_to(self.env.privileged().shape[1] if has_labels else 0)
            spec = self._spec or self.env.spec
            with seeded(config.seed):
                policy = with_precision(settings, self.device).build(spec).eval()
        if isinstance(policy, BlackBox) and config.trains_policy:
            raise policy.cannot_learn()
        return policy

    def _stage_shaping(self, reward: StageReward) -> RolloutShaping:
        config, had_env = self.config, "env" in vars(self)
        shaping = RolloutShaping(reward, config.seed, self.strategy, self.device)
        if reward.demonstrations:
            (model := reward.build(self.policy.spec)).share(self.policy)
            if config.src:
                shaping.show(self.stored_demonstrations(config.src), model)
            elif isinstance(self.env, HasExpert):
                shaping.show(self.expert_demonstrations(), model)
            if not had_env:
                self.close_env()
        return shaping

    def _require_memory(self, learners: int, *, sharded: bool) -> str:
        config, imitation, algo = self.config, self.config.imitation, self.config.on_policy
        has_data = bool(config.src or config.co_train or not config.checkpoint)
        steps = imitation.steps if self._pending("imitation") and has_data else 0
        imitation = replace(imitation, steps=steps, batch_size=-(-imitation.batch_size // learners))
        groups = -(-algo.episodes // (algo.group_size * learners))
        algo = replace(algo, episodes=groups * algo.group_size)
        parts = learners if sharded else 1
        needs = memory.estimate(self.policy, self.env, config.memory, imitation, algo, shards=parts)
        held = sum(t.nbytes for t in self._saved.state.values()) if self._saved else 0
        return memory.require_room(needs, self.policy.device, held)


@contextmanager
def _frozen(policy: Policy) -> Iterator[None]:
    trainable = list(policy.trainable().values())
    policy.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
