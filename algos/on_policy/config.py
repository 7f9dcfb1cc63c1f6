"""The settings of the on-policy loop. PPO and GRPO are two sets of values for them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from algos.config import AlgoConfig, require_instance
from algos.on_policy.advantages import AdvantageEstimator
from algos.on_policy.losses import Granularity, PolicyLoss
from algos.optim import AdamConfig
from algos.rollout.episodes import Bootstrap
from algos.supervised.state_estimation import EstimatorConfig
from vla.config import IF_SET, Bound, Fraction, NonNegative, Positive, Tracked
from vla.errors import HoneError


@dataclass
class ValueFunctionConfig(Tracked):
    privileged: bool = True
    """Whether the value function also reads the simulator's true state. The policy never does."""
    hidden: tuple[Annotated[int, Positive], ...] = (256, 256)
    """Widths of the value function's hidden layers."""
    lr: Annotated[float, Positive] = 1e-3
    """Learning rate of the value function. It is constant."""
    warmup: Annotated[int, NonNegative] = 3
    """Iterations at the start in which only the value function is trained."""
    clip: Annotated[float | None, Positive] = None
    """Value clipping range, as in PPO: around the values from before the iteration."""
    fits: Annotated[int, NonNegative] = 0
    """Times that it alone takes `algo.epochs` on an iteration's rollouts, before the policy does.
    After each, the advantages are estimated again, from values that know these episodes."""


@dataclass
class KLConfig(Tracked):
    """KL divergences are in nats per action."""

    target: Annotated[float | None, Positive] = 0.08
    """Target KL per action from the rollout policy, in nats. The epochs stop early at twice this,
    and the learning rate adapts to it."""
    undo: Annotated[float | None, Positive] = 0.5
    """An update whose KL per action reaches this many nats is rolled back. It costs a copy of the
    weights and the optimiser's state."""
    penalty: Annotated[float, NonNegative] = 0.0
    """Coefficient of the KL penalty towards the policy that RL started from."""
    only_failures: bool = False
    """Apply the KL penalty only in failed episodes. It then fades as a task is solved, and restores
    a task whose success has collapsed to 0."""


@dataclass
class OnPolicyConfig(AlgoConfig):
    advantage: Literal["gae", "group"] = "gae"
    """Advantage estimator: gae uses a value function (PPO), and group compares the episodes from
    one start (GRPO)."""
    iterations: Annotated[int, NonNegative] = 70
    """Iterations of RL. Each collects rollouts, then updates the policy."""
    episodes: Annotated[int, Positive] = 240
    """Episodes collected in each iteration, before refills."""
    group_size: Annotated[int, Positive] = 1
    """Episodes rolled out from each start: GRPO's group size."""
    filter_groups: bool = False
    """Drop the groups whose returns are all equal, as in DAPO's dynamic sampling."""
    max_refills: Annotated[int, NonNegative] = 0
    """Extra rounds of rollouts in an iteration, at most, to replace dropped groups."""

    epochs: Annotated[int, Positive] = 6
    """Passes over each iteration's rollouts."""
    minibatches: Annotated[int, Positive] = 4
    """Minibatches, and so gradient steps, in each epoch."""
    lr: Annotated[float, Positive] = 8e-4
    """Peak learning rate of the policy. It decays linearly, and KL control may lower it."""
    final_lr: Annotated[float, Fraction] = 0.2
    """Learning rate at the last iteration, as a fraction of `algo.lr`."""
    final_std: Annotated[float, Bound(lambda x: 0 < x <= 1, "above 0, and at most 1")] = 1.0
    """A Gaussian head's standard deviation is annealed by this factor over the run, so that RL ends
    on the states that the deterministic policy visits."""
    min_rewarded: Annotated[float, Fraction] = 0.0
    """During the value function's warm-up, a Gaussian head's standard deviation is halved after
    each iteration in which less than this fraction of episodes had any reward."""
    max_grad_norm: Annotated[float, Positive] = 1.0
    """Gradient norm clip, applied to the policy and the value function separately."""

    gamma: Annotated[float, Fraction] = 0.98
    """Discount factor, per action."""
    gae_lambda: Annotated[float, Fraction] = 0.8
    """GAE's lambda, applied once for each action chunk."""
    bootstrap: Bootstrap = "timeout"
    """The episode endings after which the value of the final observation is bootstrapped."""

    ratio: Granularity = "action"
    """The unit with its own probability ratio: a token (or dimension), an action or a chunk."""
    clip_low: Annotated[float, Fraction] = 0.2
    """PPO clips the probability ratio from below at 1 - this."""
    clip_high: Annotated[float, NonNegative] = 0.28
    """PPO clips the probability ratio from above at 1 + this."""
    dual_clip: Annotated[float | None, Bound(lambda x: x > 1, "above 1")] = 3.0
    """Dual-clip PPO: the loss is at most this many times a negative advantage's size."""
    length_norm: bool = False
    """Give each episode the same weight in the loss, whatever its length."""
    entropy: Annotated[float, NonNegative] = 0.0
    """Coefficient of the entropy bonus."""

    critic: ValueFunctionConfig = field(default_factory=ValueFunctionConfig)
    kl: KLConfig = field(default_factory=KLConfig)
    max_importance: Annotated[float, Bound(lambda x: x >= 1, "1 or more")] = 2.0
    """With `cluster.staleness`: the cap on importance weights of an older policy's actions."""
    optimizer: Literal["adam", "soap"] = "adam"
    """Adam, or SOAP, whose steps cost more but make more progress on a small network."""
    estimator: EstimatorConfig = field(default_factory=EstimatorConfig)
    advantage_estimator: AdvantageEstimator | None = None
    """Your own advantage estimator, named by `_target_`. It replaces `algo.advantage`."""
    loss: PolicyLoss | None = None
    """Your own policy loss, named by `_target_`. By default, PPO's clipped surrogate."""
    adam: AdamConfig | None = field(default=None, metadata=IF_SET)
    """Adam's settings, for the policy and the value function, in place of the usual ones."""

    def __post_init__(self) -> None:
        require_instance("advantage_estimator", self.advantage_estimator, AdvantageEstimator)
        require_instance("loss", self.loss, PolicyLoss)
        if self.adam and self.optimizer != "adam":
            raise HoneError("adam has settings, so set optimizer=adam, or leave them out.")
        custom = self.advantage_estimator
        needs_groups = custom.needs_groups if custom else self.advantage == "group"
        if (needs_groups or self.filter_groups) and self.group_size < 2:
            raise HoneError("Comparing or filtering groups needs a group_size of 2 or more.")
        if self.episodes % self.group_size:
            raise HoneError(
                f"episodes ({self.episodes}) must be a multiple of group_size ({self.group_size})."
            )

    @property
    def rounds(self) -> int:
        return self.iterations

    @property
    def needs_values(self) -> bool:
        """Whether a value function is trained."""
        custom = self.advantage_estimator
        return custom.needs_values if custom else self.advantage == "gae"

    @property
    def needs_bootstrap(self) -> Bootstrap:
        """The endings after which the collector must keep the final observation."""
        return self.bootstrap if self.needs_values else "never"
