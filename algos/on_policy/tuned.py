"""PPO's settings for the compact policy's Gaussian head, tuned for the time to success."""

from typing import Any

EPISODES = 180
_LOOKAHEAD = 3.4
"""The time limit, over the steps in which the discount falls to 1/e."""
_LR_STEPS = 0.096
"""The learning rate times the time limit. A longer episode's advantages are noisier."""
_EPISODES_PER_NAT = 600


def tuned_ppo(episodes: int, max_steps: int) -> dict[str, Any]:
    """Keys of `OnPolicyConfig`. They rest on SOAP: at this learning rate, Adam wrecks a policy."""
    return {
        "optimizer": "soap",
        "iterations": 50,
        "episodes": episodes,
        "epochs": 4,
        "minibatches": 3,
        "lr": round(min(_LR_STEPS / max_steps, 2e-3), 5),
        "final_lr": 0.1,
        "gamma": round(max(1 - _LOOKAHEAD / max_steps, 0.9), 3),
        "gae_lambda": round(max(1 - 24 / max_steps, 0.5), 2),
        "clip_low": 0.4,
        "clip_high": 0.5,
        "critic": {"warmup": 0, "fits": 1, "hidden": [128, 128], "lr": 3e-3},
        "kl": {"target": round(min(episodes / _EPISODES_PER_NAT, 0.3), 3), "undo": 1.0},
    }
