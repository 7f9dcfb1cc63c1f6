"""A whole three-epoch PPO iteration on frozen SmolVLM, with the feature cache and without.

Both sides collect the same episodes with the same weights, and learn from them. Without the cache,
the model runs again in each epoch, and in the scoring before and after them.

    python benchmarks/feature_cache.py [--episodes N] [--layers N]
"""

import argparse
import math
import time
from dataclasses import replace

from _shared import report

from algos.cluster.local import ClusterConfig
from algos.on_policy.config import KLConfig, OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.loop import train_on_policy
from algos.optim import seeded
from algos.rollout.collector import LocalCollector
from algos.rollout.starts import Purpose, RoundRobin
from sims.env import Env
from sims.mujoco.env import MujocoConfig
from vla.backbones.vlm import VLMConfig
from vla.critics.reward import EnvReward
from vla.modular import ModularConfig
from vla.policy import Policy

LOSSES = ("policy_loss", "value_loss", "entropy", "kl")
# With no KL stop, so that both sides take every step of the three epochs.
PPO = OnPolicyConfig(
    iterations=1, epochs=3, lr=1e-4, critic=ValueFunctionConfig(warmup=0), kl=KLConfig(None, None)
)


def iterate(env: Env, policy: Policy, config: OnPolicyConfig, budget: float) -> dict[str, float]:
    """One iteration's metrics and seconds. The policy is left as it was."""
    weights = {name: parameter.detach().clone() for name, parameter in policy.trainable().items()}
    learner = OnPolicyLearner(policy, config, privileged_size=env.privileged().shape[1])
    collector = LocalCollector(env, policy, EnvReward(), config.needs_bootstrap, None, budget)
    began = time.perf_counter()
    ((_, log),) = train_on_policy(
        collector, learner, RoundRobin(env.tasks, Purpose.TRAINING, 0), config
    )
    seconds = time.perf_counter() - began
    collector.set_weights(weights, 0)
    return {"seconds": seconds} | {k: log[k] for k in (*LOSSES, "policy_steps", "cached")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=12)
    parser.add_argument("--layers", type=int, help="of the language model; by default, all")
    options = parser.parse_args()
    config = replace(PPO, episodes=options.episodes)
    threads, device = ClusterConfig().claim()
    with MujocoConfig(num_envs=options.episodes).build(threads) as env:
        with seeded(0):
            backbone = VLMConfig(image_size=64, layers=options.layers)
            policy = ModularConfig(backbone).build(env.spec).eval().to(device)
        iterate(env, policy, replace(config, episodes=1), math.inf)  # Warms up.
        cached, recomputed = (iterate(env, policy, config, budget) for budget in (math.inf, 0))
    report(
        {
            "speedup": recomputed["seconds"] / cached["seconds"],
            "largest_loss_gap": max(abs(cached[name] - recomputed[name]) for name in LOSSES),
            "cached": cached,
            "recomputed": recomputed,
        }
    )


if __name__ == "__main__":
    main()
