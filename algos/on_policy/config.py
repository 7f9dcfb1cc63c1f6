"""The settings of the on-policy loop. PPO and GRPO are two sets of values for them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from algos.config import AlgoConfig
from algos.on_policy.losses import Granularity
from algos.rollout.episodes import Bootstrap
from algos.supervised.state_estimation import EstimatorConfig
from vla.config import Bound, Fraction, NonNegative, Positive
from vla.errors import HoneError


@dataclass
class ValueFunctionConfig:
    privileged: bool = True
    """Whether the value function also reads the simulator's true state. The policy never does."""
    hidden: tuple[Annotated[int, Positive], ...] = (256, 256)
    """The widths of the value function's layers."""
    lr: Annotated[float, Positive] = 1e-3
    """The value function's rate, which is constant."""
    warmup: Annotated[int, NonNegative] = 3
    """Iterations in which only the value function learns."""
    clip: Annotated[float | None, Positive] = None
    """How far one iteration may move a value before it stops gaining by it."""


@dataclass
class KLConfig:
    """KL divergences are in nats for one action."""

    target: Annotated[float | None, Positive] = 0.08
    """An update stops at twice this from the policy that collected. The rate follows suit."""
    undo: Annotated[float | None, Positive] = 0.5
    """An update that goes this far is taken back. It costs a copy of the weights and moments."""
    penalty: Annotated[float, NonNegative] = 0.0
    """The weight of a pull towards the policy that RL started from."""
    only_failures: bool = False
    """That pull acts only in episodes that fail. So it fades as a task is solved, and restores
    one that has collapsed, for which RL has no success left to learn from."""


@dataclass
class OnPolicyConfig(AlgoConfig):
    advantage: Literal["gae", "group"] = "gae"
    """From a value function (PPO), or from other tries at the same start (GRPO)."""
    iterations: Annotated[int, NonNegative] = 70
    """Rounds of collecting and updating."""
    episodes: Annotated[int, Positive] = 240
    """For each iteration, before refills."""
    group_size: Annotated[int, Positive] = 1
    """Tries at each start."""
    filter_groups: bool = False
    """Drop the groups whose returns are all the same."""
    max_refills: Annotated[int, NonNegative] = 0
    """Further rounds of collecting that an iteration may spend on replacing dropped groups."""

    epochs: Annotated[int, Positive] = 6
    """Passes over an iteration's episodes."""
    minibatches: Annotated[int, Positive] = 4
    """Gradient steps in a pass."""
    lr: Annotated[float, Positive] = 8e-4
    """The policy's rate, at most. It falls linearly, and KL control lowers it further."""
    final_lr: Annotated[float, Fraction] = 0.2
    """The share of `lr` that is left at the last iteration."""
    final_std: Annotated[float, Bound(lambda x: 0 < x <= 1, "above 0, and at most 1")] = 1.0
    """The Gaussian head's standard deviation is annealed to this share of what it would be, so
    that RL ends on the states that the deterministic policy visits."""
    min_rewarded: Annotated[float, Fraction] = 0.0
    """While the value function warms up, that standard deviation is halved after each iteration
    in which less than this share of episodes had any reward. Noise can ruin a precise task."""
    max_grad_norm: Annotated[float, Positive] = 1.0
    """The policy's and the value function's gradients are each cut to this length."""

    gamma: Annotated[float, Fraction] = 0.98
    """The discount for one action."""
    gae_lambda: Annotated[float, Fraction] = 0.8
    """For one decision."""
    bootstrap: Bootstrap = "timeout"
    """The endings after which the value of the last observation still counts."""

    ratio: Granularity = "action"
    """What has a probability ratio of its own: each token (or dimension), action or chunk."""
    clip_low: Annotated[float, Fraction] = 0.2
    """A ratio gains nothing by falling below 1 - this."""
    clip_high: Annotated[float, NonNegative] = 0.28
    """A ratio gains nothing by rising above 1 + this."""
    dual_clip: Annotated[float | None, Bound(lambda x: x > 1, "above 1")] = 3.0
    """A bad action's loss is at most this many times its advantage."""
    length_norm: bool = False
    """Give each episode the same weight, however long it is."""
    entropy: Annotated[float, NonNegative] = 0.0
    """The weight of the entropy bonus."""

    critic: ValueFunctionConfig = field(default_factory=ValueFunctionConfig)
    kl: KLConfig = field(default_factory=KLConfig)
    max_importance: Annotated[float, Bound(lambda x: x >= 1, "1 or more")] = 2.0
    """With `cluster.staleness`: the most weight that an older policy's draw can be given."""
    optimizer: Literal["adam", "soap"] = "adam"
    """SOAP's steps cost more and go further, on a small network."""
    estimator: EstimatorConfig = field(default_factory=EstimatorConfig)

    def __post_init__(self) -> None:
        if (self.advantage == "group" or self.filter_groups) and self.group_size < 2:
            raise HoneError("Comparing or filtering groups needs a group_size of 2 or more.")
        if self.episodes % self.group_size:
            raise HoneError(
                f"episodes ({self.episodes}) must be a multiple of group_size ({self.group_size})."
            )

    @property
    def rounds(self) -> int:
        return self.iterations

    @property
    def needs_bootstrap(self) -> Bootstrap:
        """What to ask of the collector."""
        return self.bootstrap if self.advantage == "gae" else "never"
