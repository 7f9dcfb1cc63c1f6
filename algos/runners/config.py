"""The settings of `train-sim`, which `train-real` extends, and of `train-offline`."""

from dataclasses import dataclass, field, replace
from typing import Annotated, TypeVar

from algos.cluster.config import RayConfig
from algos.cluster.local import ClusterConfig
from algos.config import AlgoConfig
from algos.curriculum import StartsConfig
from algos.memory import MemoryConfig
from algos.off_policy.config import OffPolicyConfig
from algos.offline.config import AdvantageConfig, CloningConfig
from algos.on_policy.config import OnPolicyConfig
from algos.operators.operator import OperatorConfig
from algos.planning.config import PlannerTraining
from algos.reward_critics.config import CriticTraining
from algos.rollout.recording import Record
from algos.runners.run import has_finished, read_trained
from algos.supervised.behaviour_cloning import CloningSettings, CoTraining, ImitationConfig
from algos.supervised.grounding import GroundingConfig
from algos.tracking.progress import say
from algos.tracking.wandb_log import WandbConfig
from algos.twin.seeding import SeedingConfig
from algos.validation import ValidationConfig
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from sims.subtasks import staged_tasks
from vla.agents.adapted import AdaptedConfig, base_of
from vla.backbones.backbone import BackboneConfig
from vla.backbones.compact import CompactConfig
from vla.backbones.general import GeneralConfig
from vla.checkpoint import read
from vla.config import IF_SET, Bound, NonNegative, Positive, Seed, Texts, Tracked
from vla.critics.dense import CriticReward
from vla.critics.latent import SelfReferential
from vla.critics.reward import EnvReward, RewardConfig
from vla.critics.stages import StageReward
from vla.critics.takeovers import TakeoverReward
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.migration import implied_by_run
from vla.modular import ModularConfig
from vla.policy import PolicyConfig

FREE = ("cluster", "memory", "wandb", "tensorboard", "save_seconds")
"""The settings that a resumed run may change."""


@dataclass
class EvaluationConfig(Tracked):
    episodes: Annotated[int, Positive] = 600
    """Test episodes, from the same held-out starts before and after RL."""
    videos: Annotated[int, NonNegative] = 6
    """How many of the first test episodes to save as videos."""
    shift_episodes: Annotated[int, NonNegative] = 0
    """Episodes for each distribution shift, as in `evaluate shifts=true`, before and after RL."""


@dataclass
class TrainSimConfig(Tracked):
    out: str
    """The run folder. The same settings on the same folder resume."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the demonstrations, and every start."""
    src: Texts | None = None
    """A dataset to imitate, in any format that Hone reads, in place of the scripted expert's."""
    checkpoint: str | None = None
    """A trained policy to start from. It is not grounded again, and imitates only `src`."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """The simulator. By default, the one that `checkpoint` was trained in, or else mujoco."""
    policy: PolicyConfig = field(default_factory=ModularConfig)
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: ImitationConfig = field(default_factory=ImitationConfig)
    self_imitation: Annotated[float, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = 0.5
    """A `checkpoint` that imitates in a simulator also imitates its own successes, or it would
    forget all but the demonstrations. They have this share of a batch, times its success rate.
    That rate also lowers `imitation.lr`, to a tenth at 100%. With 0 there is neither."""
    algo: AlgoConfig = field(default_factory=OnPolicyConfig)
    reward: RewardConfig = field(default_factory=EnvReward)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    tensorboard: bool = field(default=False, kw_only=True, metadata=IF_SET)
    """Also write the metrics for `tensorboard --logdir OUT`."""
    save_seconds: Annotated[float, NonNegative] = 10.0
    """Seconds between checkpoints, and so about the most work that a kill can lose."""
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    starts: StartsConfig = field(default_factory=StartsConfig)
    operator: OperatorConfig | None = None
    """Who may intervene during off-policy RL, such as operator=scripted."""
    encoder: BackboneConfig | None = None
    """An off-policy agent's own image encoder, in place of the policy's frozen features."""
    read: Reading = field(default_factory=Reading)
    record: Record | None = None
    """Keep RL's episodes with all their frames, as a dataset in the run's folder."""
    critic_training: CriticTraining = field(default_factory=CriticTraining)
    """How to train a reward critic after imitation, if the reward needs one and names none."""
    co_train: CoTraining | None = None
    """With co_train.src=, a second dataset is imitated beside the demonstrations."""
    seeding: SeedingConfig | None = None
    """With seeding.twin=, an off-policy agent first explores in that twin."""
    planner: PlannerTraining | None = field(default=None, kw_only=True, metadata=IF_SET)
    """With planner=default, the policy learns the tasks' stages, unless `checkpoint` gives one, and
    then a planner learns which to ask it for."""

    def __post_init__(self) -> None:
        if not isinstance(self.algo, OnPolicyConfig | OffPolicyConfig):
            raise HoneError("That algo learns from recorded episodes. Give it to train-offline.")
        self.sim.require_trainable()
        require_compatible(self.reward, self.algo)
        if self.planner:
            staged_tasks(self.sim)
            if isinstance(self.cluster, RayConfig):
                raise HoneError("A planner trains on one machine. Leave out cluster=.")
            if not self.trains_policy:
                raise HoneError("A planner's policy trains on-policy. Use algo=ppo or algo=grpo.")
        has_q_functions = isinstance(self.algo, OffPolicyConfig) and self.algo.critics.count
        if self.seeding and not has_q_functions:
            raise HoneError(
                "seeding.twin fills a replay buffer for Q-functions. Add algo=residual."
            )
        if isinstance(self.reward, TakeoverReward) and not self.has_interventions:
            raise HoneError("That reward is for interventions. Add operator=scripted, or your own.")
        alone = isinstance(self.algo, OffPolicyConfig) and self.algo.envs == 1
        if self.starts.backward and not (alone and self._picks_no_starts()):
            raise HoneError(
                "starts.backward has one robot go on from its last episode. Use algo=residual or "
                "algo=hil, without algo.envs, algo.revisit or other starts keys."
            )
        if self.starts.exercises and not self._suits_exercises():
            raise HoneError(
                "An exercise ends part of the way through its task, which only on-policy RL with "
                "the simulator's reward allows for. Use algo=ppo, without reward= or record=."
            )
        if not isinstance(self.algo, OffPolicyConfig):
            if self.has_interventions or self.encoder:
                raise HoneError("operator= and encoder= are for off-policy RL. Add algo=residual.")
        elif self.has_interventions and not self.algo.agent.chooses_actions:
            raise HoneError("This agent cannot learn from interventions. Leave out operator=.")
        elif self.has_interventions and self.algo.envs > 1:
            raise HoneError("An operator attends to one robot. Leave out algo.envs or operator=.")
        elif self.starts.curriculum:
            raise HoneError("starts.curriculum is for on-policy RL. Use algo.revisit.")
        elif self.policy.starts_programs:
            raise HoneError(
                "No checkpoint may start a program, so that policy cannot be saved as a base. "
                "Put it behind a server, and use policy=remote."
            )

    def _suits_exercises(self) -> bool:
        return self.trains_policy and isinstance(self.reward, EnvReward) and not self.record

    def _picks_no_starts(self) -> bool:
        revisits = isinstance(self.algo, OffPolicyConfig) and self.algo.revisit
        return not (revisits or self.starts.targets or self.starts.along_demonstrations)

    @property
    def has_interventions(self) -> bool:
        """Whether there are interventions to learn from."""
        return bool(self.operator)

    @property
    def trains_policy(self) -> bool:
        """Whether RL changes the policy's own weights. Off-policy RL trains an agent beside it."""
        return isinstance(self.algo, OnPolicyConfig)

    @property
    def has_rl(self) -> bool:
        return bool(self.algo.rounds) or not self.trains_policy

    @property
    def skips_base(self) -> bool:
        """Whether the run begins at RL, with no policy trained or evaluated before it."""
        return False

    @property
    def retrains(self) -> bool:
        """Whether imitation changes a policy that could act before it."""
        if not self.imitation.steps:
            return False
        if self.checkpoint:
            return bool(self.src or self.co_train) and self.trains_policy
        return self.policy.pretrained

    @property
    def validation_episodes(self) -> int:
        return self.validation.count(self.evaluation.episodes, fewer=self.trains_policy)

    @property
    def validation_steps(self) -> set[int]:
        """Of on-policy RL. By default they take about an eighth as many episodes as it does."""
        algo, count = self.on_policy, self.validation_episodes
        if not count:
            return set()
        return self.validation.steps(algo.iterations, algo.iterations * algo.episodes // 8 // count)

    @property
    def lag(self) -> int:
        """The iterations by which on-policy collecting runs ahead of learning."""
        return self.cluster.staleness if isinstance(self.cluster, RayConfig) else 0

    @property
    def on_policy(self) -> OnPolicyConfig:
        """The settings of the on-policy loop. In an off-policy run, it has nothing to do."""
        return self.algo if isinstance(self.algo, OnPolicyConfig) else OnPolicyConfig(iterations=0)


@dataclass
class TrainOfflineConfig(Tracked):
    out: str
    """The run folder. The same settings on the same folder resume."""
    src: Texts
    """A dataset in any format that Hone reads, or a run that has recorded."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the episodes that are held out, and every start."""
    checkpoint: str | None = None
    """A trained policy to start from."""
    read: Reading = field(default_factory=Reading)
    valid: Annotated[float | None, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = None
    """The share of the episodes to hold out. By default the dataset's own, or else a tenth."""
    sim: EnvConfig | None = None
    """To ground in, to evaluate in, and for further rounds. A `checkpoint` brings its own."""
    policy: PolicyConfig = field(default_factory=ModularConfig)
    """With no tabletop to ground it in, the general backbone takes the compact one's place."""
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: CloningSettings = field(default_factory=CloningSettings)
    """The behaviour cloning that every method begins with."""
    self_imitation: Annotated[float, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = 0.5
    """A `checkpoint` that imitates in a simulator also imitates its own successes, or it would
    forget all but the demonstrations. They have this share of a batch, times its success rate.
    That rate also lowers `imitation.lr`, to a tenth at 100%. With 0 there is neither."""
    algo: AlgoConfig = field(default_factory=CloningConfig)
    snapshots: Annotated[int, NonNegative] = 4
    """Checkpoints to keep along each stage, from which the final one is chosen."""
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    tensorboard: bool = field(default=False, kw_only=True, metadata=IF_SET)
    """Also write the metrics for `tensorboard --logdir OUT`."""
    save_seconds: Annotated[float, NonNegative] = 10.0
    """Seconds between checkpoints, and so about the most work that a kill can lose."""

    def __post_init__(self) -> None:
        algo = self.algo
        offline_rl = isinstance(algo, OffPolicyConfig) and algo.offline_updates
        if not (offline_rl or isinstance(algo, CloningConfig | AdvantageConfig)):
            raise HoneError(
                "That algo learns only from its own rollouts, in train-sim. Choose "
                "algo=imitation, successes, awr, recap, iql or calql."
            )
        if isinstance(algo, AdvantageConfig) and algo.more_rounds and not self.sim:
            raise HoneError(
                "algo.more_rounds needs a sim= to collect in. For a robot's episodes, run this "
                "command again on them, with checkpoint=."
            )
        if isinstance(self.cluster, RayConfig):
            raise HoneError("train-offline runs on one machine. Leave out cluster=.")


C = TypeVar("C", bound=TrainSimConfig)


def settled(config: C) -> C:
    if config.checkpoint:
        config = replace(config, policy=_inherited(config.checkpoint, config.policy, config.algo))
    config = replace(config, sim=config.sim.suited_to(config.policy))
    return replace(config, grounding=with_grounding(config).grounding)


def _inherited(path: str, given: PolicyConfig, algo: AlgoConfig) -> PolicyConfig:
    """The settings of the policy at `path`, if a run can start from it."""
    saved = read_trained(path, tensors=False)
    if not has_finished(saved, "imitation"):
        raise HoneError(f"{path} stopped before imitation ended. Resume it by its own command.")
    if (base := base_of(saved.config)) is not saved.config and not keeps_agent(path, algo):
        say(f"{path} has an agent on a base. This run starts from the base alone.")
    estimates = getattr(getattr(base, "backbone", None), "estimates", 0)
    if given != ModularConfig() and given.suited_to(estimates or 0) != base:
        raise HoneError("A checkpoint= brings its own policy settings. Leave out it or them.")
    return base


def keeps_agent(checkpoint: str, algo: AlgoConfig) -> bool:
    """Whether a run of `algo` goes on with the agent of `checkpoint`, and not its base alone."""
    saved = read(checkpoint, tensors=False)
    if not (isinstance(algo, OffPolicyConfig) and algo.offline and "critics" in saved.notes):
        return False
    agent = saved.config.agent if isinstance(saved.config, AdaptedConfig) else None
    critics = saved.config.critics if isinstance(saved.config, AdaptedConfig) else None
    had = agent, saved.notes["critics"], bool(critics and critics.dynamics), False
    if had != (algo.agent, algo.shape_of_critics, algo.critics.dynamics, algo.critics.privileged):
        raise HoneError(
            f"The agent and the Q-functions of {checkpoint} are not those of this algo. Repeat the "
            "algo= of that run, with its algo.agent and algo.critics keys."
        )
    return True


def require_compatible(reward: RewardConfig, algo: AlgoConfig) -> None:
    if isinstance(reward, SelfReferential) and isinstance(algo, OffPolicyConfig):
        raise HoneError("That reward ranks a batch, and a replay buffer mixes many. Use algo=grpo.")
    if isinstance(reward, StageReward) and isinstance(algo, OnPolicyConfig) and algo.filter_groups:
        raise HoneError(
            "That reward is added after groups are filtered, so the failures that it ranks would "
            "be dropped. Set algo.filter_groups=false."
        )
    if isinstance(reward, StageReward) and isinstance(algo, OffPolicyConfig):
        (low, high), weight = algo.critics.widest, reward.weight
        if low > -weight or high < 1 + weight:
            raise HoneError(
                f"With that reward, a return may be from {-weight:g} to {1 + weight:g}. Widen "
                "algo.critics.low and algo.critics.high to those, or leave them out."
            )
    if not isinstance(reward, CriticReward):
        return
    shapes = reward.shaping == "potential" and reward.weight > 0
    always_bootstraps = isinstance(algo, OnPolicyConfig) and algo.needs_bootstrap == "always"
    if always_bootstraps and (shapes or reward.ends_episodes):
        raise HoneError("That reward needs terminal states. Set algo.bootstrap=timeout.")
    if isinstance(algo, OffPolicyConfig) and shapes and algo.critics.widest[0] > -reward.weight:
        raise HoneError(
            "Potential-based shaping can be negative, so a return may be below 0. "
            f"Set algo.critics.low={-reward.weight:g}."
        )


def without_labels(policy: PolicyConfig) -> PolicyConfig:
    """Where nothing could ground the default backbone, the general one takes its place."""
    if isinstance(policy, ModularConfig) and policy.backbone == CompactConfig():
        return replace(policy, backbone=GeneralConfig())
    return policy


def with_grounding(config: TrainSimConfig) -> TrainSimConfig:
    """`config`, with the grounding settings that were left open filled in."""
    optimizer = implied_by_run(config.out).get("grounding", {}).get("optimizer")
    grounding = replace(config.grounding, optimizer=config.grounding.optimizer or optimizer)
    policy = config.policy
    grounding = grounding.suited_to(policy.backbone if isinstance(policy, ModularConfig) else None)
    return replace(config, grounding=replace(grounding, **vars(grounding.fit)))
