"""Fills in a reward's config from its run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from algos.config import AlgoConfig
from algos.off_policy.config import OffPolicyConfig
from algos.on_policy.config import OnPolicyConfig
from algos.rollout.recording import recorded
from algos.runners.config import TrainSimConfig
from algos.runners.run import checkpoint_path
from vla.critics.dense import CriticReward
from vla.critics.encoders import PolicyFeatures
from vla.critics.latent import SelfReferential
from vla.critics.reward import RewardConfig, RewardModel
from vla.critics.stages import StageReward
from vla.critics.trained import Trained
from vla.spec import Spec

CRITIC = "critic"
"""The folder of the critic that a run trains for itself."""


@dataclass
class _ToCome(Trained):
    pending: ClassVar[bool] = True


def trains_its_critic(reward: RewardConfig) -> bool:
    critic = reward.critic if isinstance(reward, CriticReward) else None
    return isinstance(critic, Trained) and not critic.checkpoint


def resolve_reward(
    reward: RewardConfig, algo: AlgoConfig, run: Path, *, apart: bool = False
) -> RewardConfig:
    """With its defaults filled in. `apart` from the policy's process, it loads its own copy."""
    if (
        isinstance(reward, SelfReferential | StageReward)
        and isinstance(reward.encoder, PolicyFeatures)
        and apart
    ):
        path = reward.encoder.checkpoint or str(checkpoint_path(run.absolute(), "imitation"))
        return replace(reward, encoder=replace(reward.encoder, checkpoint=path))
    if not isinstance(reward, CriticReward):
        return reward
    if trains_its_critic(reward):
        path = str(checkpoint_path(run.absolute() / CRITIC, "final"))
        reward = replace(reward, critic=_ToCome(**vars(reward.critic) | {"checkpoint": path}))
    return reward if reward.gamma is not None else replace(reward, gamma=_discount(algo))


def build_reward(config: TrainSimConfig, run: Path, spec: Spec) -> RewardModel:
    """For a run in a simulator. With `record=`, it also stores the episodes that it scores."""
    reward = resolve_reward(config.reward, config.algo, run)
    return recorded(reward, run, config.record).build(spec)


def _discount(algo: AlgoConfig) -> float:
    """GRPO compares plain sums."""
    if isinstance(algo, OnPolicyConfig):
        return algo.gamma if algo.needs_values else 1.0
    return algo.gamma if isinstance(algo, OffPolicyConfig) else 1.0
