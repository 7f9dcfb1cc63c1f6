"""Each recipe's resolved settings are those of its published run."""

import re
from functools import cache

import pytest
import torch

from algos.jobs.train_sim import TrainSimConfig
from algos.optim import AdamConfig, Optimizer, loss_term
from scripts import settings, train_sim
from tests import tiny_pi
from tests.commands import ROOT
from vla.config import build, field_types
from vla.errors import HoneError

# fmt: off
RECIPES = ("pi05_flow_sde_libero", "pi0_flow_sde_libero", "pi0_flow_noise_maniskill",
           "oft_ppo_maniskill", "oft_grpo_libero")
EXPERT = ("expert.model.layers.*_proj.weight",)
RLINF = {  # At a3816b5, in examples/embodiment/config. None is for a setting that has no effect.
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
    "noise_method":                ("sde", "sde", "noise", None, None),
    "noise_level":                 (0.5, 0.5, None, None, None),
    "adam_beta2":                  (0.95, 0.95, 0.95, 0.999, 0.999),
    "auto_reset":                  (False, False, True, True, False),
    "filter_rewards":              (False, False, False, False, True),
    "lora_rank":                   (None, None, None, 32, None),
    "trains":                      ("frozen", "frozen", "frozen", "lora", "full"),
    "stepped in bfloat16":         (EXPERT, EXPERT, EXPERT, (), ("*",)),
}
"""Without `auto_reset`, as in LIBERO, it bootstraps after no ending, and it divides each
episode's loss by its length. PEFT keeps adapters in float32."""
OURS = {"final_std", "min_rewarded", "max_importance", "estimator", "advantage_estimator", "loss"}
"""Settings that do nothing in any recipe. A recipe states all the others."""
# fmt: on


@cache
def stated(name):
    return train_sim.compose(settings.parse("train_sim", ["out=x", f"experiment={name}"]))


def resolved(name):
    return build(TrainSimConfig, stated(name))


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_has_its_sources_settings(name):
    theirs = {key: row[RECIPES.index(name)] for key, row in RLINF.items()}
    config = resolved(name)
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
        "noise_method": getattr(policy, "method", None),
        "noise_level": getattr(policy, "noise_level", None),
        "adam_beta2": algo.adam.betas[1],
        "auto_reset": not algo.length_norm,
        "filter_rewards": algo.filter_groups,
        "lora_rank": policy.tuning.lora_rank,
        "trains": policy.tuning.mode,
        "stepped in bfloat16": algo.adam.bfloat16,
    }
    used = [key for key in ours if theirs[key] is not None]
    assert {key: ours[key] for key in used} == {key: theirs[key] for key in used}
    assert (algo.iterations, algo.final_lr, algo.clip_low, algo.dual_clip) == (1000, 1, 0.2, 3)
    assert policy.tuning.dtype == "bfloat16"
    assert (algo.adam.betas[0], algo.adam.eps, algo.adam.weight_decay) == (0.9, 1e-8, 0.01)
    assert algo.kl.penalty == algo.max_refills == 0
    has_kl_control = theirs["noise_method"] == "noise"  # The difference that its file states.
    assert (bool(algo.kl.target), bool(algo.kl.undo)) == (has_kl_control,) * 2
    if name.endswith("maniskill"):
        terms = {"is_src_obj_grasped": 0.1, "consecutive_grasp": 0.1}
        assert config.sim.info_rewards == terms | {"success*is_src_obj_grasped": 1.0}
        assert config.sim.binary_gripper
        assert config.sim.kwargs["sensor_configs"] == {"shader_pack": "default"}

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


def test_vla_rls_recipe_has_its_scripts_settings():
    """vlarl at 31abc0b: train_rl_vllm_ray_fsdp.sh on two GPUs, and its program's defaults."""
    config = resolved("openvla_ppo_libero")
    algo, tuning = config.algo, config.policy.tuning
    pairs = {
        "local_rollout_batch_size": (10, config.sim.num_envs),
        "total_episodes": (100_000, algo.iterations * algo.episodes),
        "num_mini_batches": (10 * 128 // 16, algo.minibatches),
        "max_env_length": (150, config.sim.max_steps),
        "num_steps_wait": (10, config.sim.settle_steps),
        "temperature": (1.5, config.policy.temperature),
        "num_epochs": (1, algo.epochs),
        "value_init_steps": (5, algo.critic.warmup),
        "learning_rate": ((5e-6, 1), (algo.lr, algo.final_lr)),
        "value_learning_rate": (5e-5, algo.critic.lr),
        "max_grad_norm": (1, algo.max_grad_norm),
        "cliprange": ((0.2, 0.2, None), (algo.clip_low, algo.clip_high, algo.dual_clip)),
        "cliprange_value": (0.2, algo.critic.clip),
        "gamma, lam": ((0.99, 0.95, "never"), (algo.gamma, algo.gae_lambda, algo.bootstrap)),
        "beta": ((0, None, None), (algo.kl.penalty, algo.kl.target, algo.kl.undo)),
        "lora": (("lora", 32, 16), (tuning.mode, tuning.lora_rank, tuning.lora_alpha)),
        "AdamW": (AdamConfig((0.9, 0.999), 1e-5, 0, ("*",)), algo.adam),
        "torch_dtype": ("bfloat16", tuning.dtype),
    }
    assert {key: pair for key, pair in pairs.items() if pair[0] != pair[1]} == {}


def test_diffusion_policys_recipe_has_its_papers_settings():
    """diffusion_policy at 5ba07ac: image_pusht_diffusion_policy_cnn.yaml."""
    config = resolved("pusht_diffusion")
    theirs = {
        **{"horizon": 16, "n_obs_steps": 2, "n_action_steps": 8, "crop_shape": (84, 84)},
        **{"down_dims": (512, 1024, 2048), "kernel_size": 5, "n_groups": 8},
        **{"diffusion_step_embed_dim": 128, "use_group_norm": True, "num_train_timesteps": 100},
        **{"noise_scheduler_type": "DDPM", "beta_schedule": "squaredcos_cap_v2"},
    }
    assert {key: getattr(config.policy.model, key) for key in theirs} == theirs
    assert (config.imitation.batch_size, config.imitation.lr) == (64, 1e-4)


def test_every_recipe_in_the_manual_has_a_table():
    rows = (ROOT / "docs/models.md").read_text().partition("### Recipes")[2].splitlines()
    cells = [row.split("|") for row in rows if row.startswith("| `")]
    named = {n for row in cells if len(row) == 6 for n in re.findall(r"`(\w+)`", row[1])}
    placed = {
        file.stem
        for benchmark in ("libero", "maniskill")
        for file in (ROOT / "configs/experiment").glob(f"*_{benchmark}.yaml")
    }
    assert placed == {*RECIPES, "openvla_ppo_libero"}
    assert {name.rpartition("_")[0] for name in placed} <= named


@pytest.mark.parametrize("name", [*RECIPES, "openvla_ppo_libero"])
def test_a_recipe_leaves_nothing_to_defaults_that_suit_a_small_policy(name):
    algo, given = resolved(name).algo, stated(name)["algo"]
    unused = set() if algo.needs_values else {"critic", "gamma", "gae_lambda", "bootstrap"}
    assert field_types(type(algo)).keys() - OURS - unused <= given.keys()
    assert {"target", "undo", "penalty"} <= given["kl"].keys()
    assert unused or field_types(type(algo.critic)).keys() <= given["critic"].keys()


@pytest.mark.parametrize("name", RECIPES)
def test_two_iterations_frames_fit_in_the_shared_memory_of_the_manual(name):
    config, chunk = resolved(name), RLINF["num_action_chunks"][RECIPES.index(name)]
    sim = config.sim.suited_to(config.policy)
    pixels = 640 * 480 if name.endswith("maniskill") else len(sim.cameras) * sim.image_size**2
    frames = 3 * pixels * config.algo.episodes * (sim.max_steps / chunk + 1)
    (shared,) = re.findall(r"--shm-size=(\d+)g", (ROOT / "docs/cluster.md").read_text())
    assert 2 * frames < 0.9 * int(shared) * 2**30


def test_rounded_weights_travel_as_far_as_those_that_torch_steps_in_bfloat16():
    torch.manual_seed(0)
    first = (0.02 * torch.randn(20_000)).bfloat16()
    weights = {name: first.float().requires_grad_() for name in ("a.rounded", "b")}
    adam = AdamConfig((0.9, 0.95), weight_decay=0.01, bfloat16=("*.rounded",))
    ours = Optimizer({"all": weights.values()}, 1e9, settings=adam, rounded=adam.rounded(weights))
    plain = [first.clone().requires_grad_(), first.float().requires_grad_()]
    theirs = torch.optim.AdamW(plain, 5e-6, (0.9, 0.95), weight_decay=0.01)
    for gradient in (0.3 + torch.randn(50, len(first))).bfloat16():
        for weight in (*weights.values(), *plain):
            weight.grad = gradient.to(weight, copy=True)
        assert ours.apply({"loss": loss_term(torch.zeros(1))}, {"all": 5e-6})
        theirs.step()
    rounded, whole, half, full = (
        (w - first).abs().mean().item() for w in (*weights.values(), *plain)
    )
    assert (rounded, whole) == pytest.approx((half, full), rel=0.02)
    assert whole > 10 * rounded
    with pytest.raises(HoneError, match=r"no trainable weight matches 'c'"):
        AdamConfig(bfloat16=("c",)).rounded(weights)


def test_the_pi_recipes_round_the_experts_matrices_and_not_its_norms(tmp_path):
    policy = tiny_pi.build("pi05", tiny_pi.save_openpi("pi05", tmp_path), prompt_state="none")
    layers = policy.expert.model.layers
    assert set(resolved("pi05_flow_sde_libero").algo.adam.rounded(policy.trainable())) == {
        weight
        for layer in layers
        for part in (layer.self_attn, layer.mlp)
        for weight in part.parameters()
    }
