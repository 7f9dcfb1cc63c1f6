"""Stable-Baselines3's PPO on a Hone policy. Its collecting, loss and update are SB3's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from _sb3_envs import FeatureEnv
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from algos.on_policy.config import OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.objective import ValueFunction
from algos.optim import seeded
from vla.heads.gaussian import GaussianHead
from vla.modular import ModularPolicy
from vla.observation import Observation
from vla.policy import Tensors

ALGO = OnPolicyConfig(gamma=0.94, gae_lambda=0.5, critic=ValueFunctionConfig(hidden=(128, 128)))
"""SB3's epochs, minibatches, discount, lambda and value function, in Hone's terms."""
DECISIONS = 1024
"""In an iteration."""


@dataclass(frozen=True)
class Tuning:
    """With `ALGO` and `DECISIONS`, the best of 14 trials, on other seeds."""

    lr: float = 4e-4
    """The actor's learning rate. It decays as Hone's does."""
    critic_lr: float = 3e-3
    warmup: int = 1
    """Iterations in which only the value function learns."""
    clip_range: float = 0.5
    """Wide, as is `target_kl`, because SB3 has one ratio for a whole chunk."""
    target_kl: float | None = 1.5
    vf_coef: float = 5.0
    max_grad_norm: float = 5.0


class Vision:
    """SB3's observations to the policy's features and the privileged state, side by side.

    It is no Module, so SB3 neither walks its weights nor switches its dropout on.
    """

    def __init__(self, policy: ModularPolicy, sentences: Sequence[str], privileged: int) -> None:
        self.policy, self._sentences, self.width = policy, sentences, policy.width + privileged

    @torch.no_grad()
    def __call__(self, seen: Tensors) -> Tensor:
        policy = self.policy
        observation = Observation(
            {camera.name: seen[camera.name] for camera in policy.spec.cameras},
            seen["state"],
            [self._sentences[place] for place in seen["sentence"][:, 0].long().tolist()],
        )
        return torch.cat([policy.backbone(policy.encode(observation)), seen["privileged"]], 1)


class _Extractor(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Space[Any], vision: Vision) -> None:
        super().__init__(space, vision.width)
        self._vision = vision

    def forward(self, seen: Tensors | Tensor) -> Tensor:
        return seen if isinstance(seen, Tensor) else self._vision(seen)  # As from a FeatureEnv.


class _First(nn.Module):
    def __init__(self, columns: int) -> None:
        super().__init__()
        self._columns = columns

    def forward(self, features: Tensor) -> Tensor:
        return features[:, : self._columns]


class _Unprocessed(BasePolicy):
    def extract_features(self, obs: Any, features_extractor: BaseFeaturesExtractor) -> Any:
        """Without SB3's copy of every frame to floats, which the vision does not need."""
        return features_extractor(obs)


class _ActorCritic(ActorCriticPolicy, _Unprocessed):
    """Its actor's layers are the Hone policy's own objects, so that policy learns with it."""

    def __init__(self, *args: Any, vision: Vision, critic: ValueFunction, **kwargs: Any) -> None:
        kwargs["features_extractor_class"] = _Extractor
        kwargs["features_extractor_kwargs"] = {"vision": vision}
        super().__init__(*args, **kwargs)
        head = vision.policy.head
        assert isinstance(head, GaussianHead)
        *actor, self.action_net = head.mean.children()
        *value_layers, self.value_net = critic.net.children()  # type: ignore[assignment]
        self.log_std = nn.Parameter(head.log_std.detach().view(-1))
        towers = self.mlp_extractor = MlpExtractor(vision.width, [], nn.SiLU)
        towers.policy_net = nn.Sequential(_First(vision.policy.width), *actor)
        towers.value_net = nn.Sequential(*value_layers)
        groups = [[*head.mean.parameters(), self.log_std], list(critic.parameters())]
        self.optimizer = torch.optim.Adam([{"params": g} for g in groups], eps=1e-5, fused=True)


class _Count(BaseCallback):
    steps = 0

    def _on_step(self) -> bool:
        self.steps += sum(info["steps"] for info in self.locals["infos"])
        return True


class TunedPPO(PPO):
    """With separate learning rates for the actor and the value function, which warms up first."""

    def __init__(
        self,
        venv: VecEnv,
        vision: Vision,
        seed: int,
        *,
        cached: bool = False,
        decisions: int = DECISIONS,
        tuning: Tuning = Tuning(),
    ) -> None:
        """With `cached`, the vision runs in the env and not in the policy."""
        policy = vision.policy
        with seeded(seed):  # As Hone's learner does, so the two critics begin the same.
            critic = ValueFunction(ALGO.critic, policy.width, vision.width - policy.width)
        self._tuning, self._iteration = tuning, 0
        super().__init__(
            _ActorCritic,
            FeatureEnv(venv, vision, vision.width) if cached else venv,
            n_steps=decisions // venv.num_envs,
            batch_size=decisions // ALGO.minibatches,
            n_epochs=ALGO.epochs,
            gamma=ALGO.gamma**policy.chunk,
            gae_lambda=ALGO.gae_lambda,
            clip_range=tuning.clip_range,
            vf_coef=tuning.vf_coef,
            max_grad_norm=tuning.max_grad_norm,
            target_kl=tuning.target_kl,
            policy_kwargs={"vision": vision, "critic": critic},
            seed=seed,
            device="cpu",
        )
        self.set_logger(Logger(None, []))
        self.policy_updates = 0
        self.policy.optimizer.register_step_post_hook(self._count_update)

    def iterations(self) -> Iterator[int]:
        """Collect and update, without end. Yields the actions that each iteration executed."""
        for self._iteration in count():
            counter = _Count()
            self.learn(self.n_steps * self.n_envs, counter, reset_num_timesteps=False)
            yield counter.steps

    def close(self) -> None:
        assert self.env is not None
        self.env.close()

    def _count_update(self, *_: object) -> None:
        self.policy_updates += self._iteration >= self._tuning.warmup

    def _update_learning_rate(self, optimizers: Any) -> None:
        tuning, done = self._tuning, min(self._iteration / (ALGO.iterations - 1), 1)
        actor, critic = self.policy.optimizer.param_groups
        decay = 1 - (1 - ALGO.final_lr) * done
        actor["lr"] = tuning.lr * decay * (self._iteration >= tuning.warmup)
        critic["lr"] = tuning.critic_lr
