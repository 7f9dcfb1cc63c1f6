"""Each recipe's resolved settings are those of its published run, in RLinf at a3816b5."""

import pytest

from algos.jobs.train_sim import TrainSimConfig
from scripts import settings, train_sim
from vla.config import build

# fmt: off
RECIPES = ("pi05_flow_sde_libero", "pi0_flow_sde_libero", "pi0_flow_noise_maniskill",
           "oft_ppo_maniskill", "oft_grpo_libero")
RLINF = {  # Its files in examples/embodiment/config. None is for a setting that has no effect.
    "total_num_envs":              (64, 64, 320, 128, 64),
    "rollout_epoch":               (8, 8, 1, 1, 16),
    "max_episode_steps":           (240, 240, 80, 80, 512),
    "max_steps_per_rollout_epoch": (240, 240, 80, 160, 512),
    "num_action_chunks":           (5, 5, 5, 8, 8),
    "global_batch_size":           (2048, 2048, 5120, 640, 16384),
    "update_epoch":                (1, 4, 4, 1, 1),
    "group_size":                  (1, 1, 1, 1, 8),
    "lr":                          (5e-6, 5e-6, 7.91e-6, 1e-4, 2e-5),
    "value_lr":                    (1e-4, 1e-4, 1.55e-4, 3e-3, None),
    "clip_grad":                   (1, 1, 1, 10, 1),
    "clip_ratio_high":             (0.2, 0.2, 0.2, 0.28, 0.28),
    "entropy_bonus":               (0, 0, 0.005, 0, 0),
    "logprob_type":                ("chunk", "chunk", "token", "token", "token"),
    "reward_type":                 ("chunk", "chunk", "chunk", "action", None),
    "bootstrap_type":              ("never", "never", "always", "always", None),
    "num_steps":                   (3, 4, 4, None, None),
    "temperature_train":           (None, None, None, 1.0, 1.6),
}
"""Without `auto_reset`, as in LIBERO, it bootstraps after no ending."""
# fmt: on


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_has_its_sources_settings(name):
    theirs = {key: row[RECIPES.index(name)] for key, row in RLINF.items()}
    line = settings.parse("train_sim", ["out=x", f"experiment={name}"])
    config = build(TrainSimConfig, train_sim.compose(line))
    algo, policy, chunk = config.algo, config.policy, theirs["num_action_chunks"]
    ours = {
        "total_num_envs": config.sim.num_envs,
        "max_episode_steps": config.sim.max_steps,
        "update_epoch": algo.epochs,
        "group_size": algo.group_size,
        "lr": algo.lr,
        "value_lr": algo.critic.lr,
        "clip_grad": algo.max_grad_norm,
        "clip_ratio_high": algo.clip_high,
        "entropy_bonus": algo.entropy,
        "logprob_type": algo.ratio,
        "bootstrap_type": algo.bootstrap,
        "num_steps": getattr(policy, "steps", None),
        "temperature_train": getattr(policy, "temperature", None),
    }
    used = [key for key in ours if theirs[key] is not None]
    assert {key: ours[key] for key in used} == {key: theirs[key] for key in used}
    assert (algo.iterations, algo.final_lr, algo.clip_low, algo.dual_clip) == (1000, 1, 0.2, 3)
    assert policy.tuning.dtype == "bfloat16"

    steps = (
        theirs["total_num_envs"] * theirs["rollout_epoch"] * theirs["max_steps_per_rollout_epoch"]
    )
    assert algo.episodes * config.sim.max_steps == steps
    assert algo.minibatches * theirs["global_batch_size"] == steps / chunk
    if theirs["reward_type"]:  # Hone's gamma is per action, and its lambda per chunk.
        assert (algo.critic.clip, algo.critic.warmup, algo.critic.privileged) == (0.2, 0, False)
        per_chunk = 1 if theirs["reward_type"] == "chunk" else chunk
        assert algo.gamma**chunk == pytest.approx(0.99**per_chunk, abs=1e-4)
        assert algo.gae_lambda == pytest.approx(0.95**per_chunk, abs=5e-3)


def test_vla_rls_recipe_gives_a_time_out_no_value():
    line = settings.parse("train_sim", ["out=x", "experiment=openvla_ppo_libero"])
    assert build(TrainSimConfig, train_sim.compose(line)).algo.bootstrap == "never"
