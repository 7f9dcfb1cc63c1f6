"""The vision-language backbone, on tiny models of three architectures and on real SmolVLM."""

import shutil
from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import vla
from algos.memory import MemoryConfig, estimate, place
from algos.on_policy.config import OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.reference import ReferencePolicy
from algos.rollout.collector import LocalCollector
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised import demonstrations
from algos.supervised.behaviour_cloning import BehaviourCloning, ImitationConfig
from algos.supervised.trainer import FitConfig, SupervisedLearner, fit
from scripts import cli
from scripts.arguments import overridden
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import PickPlace
from tests import families, tiny_vlm
from tests.commands import TINY, metrics
from tests.toys import HEADS, HeightReward
from vla import checkpoint
from vla.backbones.vlm import LocatorConfig, VLMConfig
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.pretrained.source import locate
from vla.pretrained.tuning import Tuning

KINDS = ["idefics3", "llava", "paligemma"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda kind="idefics3": tiny_vlm.save(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture
def make(env, tiny):
    def build(kind="idefics3", head=HEADS["gaussian"], tuning=None, **settings):
        torch.manual_seed(0)
        backbone = VLMConfig(**{"source": tiny(kind), **settings}, tuning=Tuning(**tuning or {}))
        return ModularConfig(backbone, head).build(env.spec).eval()

    return build


def shake(policy, only=""):
    for name, parameter in policy.trainable().items():
        parameter.data += 0.05 * torch.randn_like(parameter) * (only in name)
    return policy


def assert_tokens_are_transformers_own(policy, folder, prompt, **options):
    """Of the last row, which is padded in our batch."""
    seen = families.observe(policy.spec)
    encoded = policy.encode(seen)
    processor = hf.AutoProcessor.from_pretrained(folder, **options.pop("processor", {}))
    pictures = [[seen.images[name][-1].numpy() for name in ("front", "wrist")]]
    inputs = processor(text=[prompt], images=pictures, return_tensors="pt", **options)
    inputs.pop("labels", None)
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        theirs = model.base_model(**inputs).last_hidden_state[0]
    assert_close(encoded["tokens"][-1][encoded["mask"][-1]], theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_tokens_are_those_that_transformers_gives(make, tiny, kind):
    assert_tokens_are_transformers_own(make(kind), tiny(kind), "<image><image>go")


@pytest.mark.slow
@pytest.mark.long
def test_real_smolvlms_tokens_are_those_that_transformers_gives(env):
    policy = ModularConfig(VLMConfig(image_size=64)).build(env.spec).eval()
    assert_tokens_are_transformers_own(
        policy,
        locate(tiny_vlm.SMOLVLM),
        "<|im_start|>User:<image><image>go<end_of_utterance>\nAssistant:",
        processor={"image_seq_len": 1},
        do_image_splitting=False,
        size={"longest_edge": 64},
        max_image_size={"longest_edge": 64},
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("mode", "vision"), [("frozen", False), ("lora", False), ("full", True)])
def test_each_model_sees_every_camera_and_scores_as_it_sampled(make, kind, mode, vision):
    policy = shake(make(kind, tuning={"mode": mode}, tune_vision=vision))
    families.assert_scores_as_sampled(policy)
    families.assert_sees_every_camera(policy)
    learns = [name for name, grad in families.gradients(policy).items() if grad.any()]
    assert any(".vlm." in name for name in learns) == (mode != "frozen")
    assert any("lora_" in name for name in learns) == (mode == "lora")
    assert any("vision" in name for name in learns) == vision


@pytest.fixture(scope="module")
def brief():
    """The real simulator with episodes of two decisions, and a demonstration's first steps."""
    with MujocoConfig(tasks=[PickPlace()], num_envs=1).build(1) as whole:
        episodes = demonstrations.from_expert(whole, 1, 0)
    with MujocoConfig(tasks=[PickPlace(max_steps=8)], num_envs=4).build(1) as env:
        yield env, episodes


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
@pytest.mark.parametrize("backbone", ["compact", "vlm"])
def test_every_head_imitates_and_takes_ppo_and_grpo_steps(make, brief, head, backbone):
    (env, episodes), head = brief, replace(head, temperature=1.6)
    policy = ModularConfig(head=head).build(env.spec).eval()
    if backbone == "vlm":
        policy = make(head=head, tuning={"mode": "lora", "lora_rank": 2})
    cloning = BehaviourCloning(policy, episodes)
    learner = SupervisedLearner(cloning, FitConfig(12, 16, 0.01), 0)
    first = learner.update(0)["loss"]
    list(fit(learner))
    assert learner.update(0)["loss"] < first  # The same batch.
    starts = RoundRobin(env.tasks, Purpose.TRAINING, 0).pick(0, 2)
    tries = [replace(start, trial=trial) for start in starts for trial in range(2)]
    for advantage in ("gae", "group"):
        rollout = LocalCollector(env, policy, HeightReward(), "timeout").collect(tries)
        algo = OnPolicyConfig(
            advantage,
            1,
            4,
            2,
            epochs=1,
            minibatches=1,
            lr=1e-4,
            critic=ValueFunctionConfig(warmup=0),
        )
        size = env.privileged().shape[1]
        log = OnPolicyLearner(policy, algo, privileged_size=size).update(rollout, 0)
        assert log["log_prob_gap_max"] < 1e-4
        assert log["kl"] > 0


def test_gradient_checkpointing_saves_memory_and_changes_no_gradient(make, env):
    settings = [{"mode": "full", "gradient_checkpointing": on} for on in (False, True)]
    policies = [make(tuning=tuning, tune_vision=True) for tuning in settings]
    assert_close(*map(families.gradients, policies))
    settings = (env, MemoryConfig(), ImitationConfig(), OnPolicyConfig())
    plain, spare = (estimate(policy, *settings)[-1].size for policy in policies)
    assert spare < 0.75 * plain


def test_bfloat16_halves_the_frozen_weights_and_stays_near_float32(make):
    exact, half = (make(tuning={"mode": "lora", "dtype": d}) for d in ("float32", "bfloat16"))
    assert {p.dtype for p in half.parameters() if not p.requires_grad} == {torch.bfloat16}
    assert any(grad.any() for name, grad in families.gradients(half).items() if "lora_" in name)
    seen = families.observe(exact.spec)
    gap = families.draw(exact, seen)[1].actions - families.draw(half, seen)[1].actions
    assert 0 < gap.abs().max() < 0.01


def test_what_learns_starts_from_its_exact_weights_in_bfloat16_too(make):
    exact, half = (make(tuning={"mode": "full", "dtype": d}) for d in ("float32", "bfloat16"))
    assert_close(half.trainable(), exact.trainable(), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["frozen", "lora"])
def test_it_learns_on_a_gpu_in_bfloat16_with_a_full_cache(make, brief, mode):
    tuning = {"mode": mode, "dtype": "bfloat16", "gradient_checkpointing": True}
    policy, env = place(make(tuning=tuning), torch.device("cuda")), brief[0]
    collector = LocalCollector(env, policy, HeightReward(), "timeout", cache_bytes=0)
    rollout = collector.collect(RoundRobin(env.tasks, Purpose.TRAINING, 0).pick(0, 4))
    algo, size = OnPolicyConfig(critic=ValueFunctionConfig(warmup=0)), env.privileged().shape[1]
    learner = OnPolicyLearner(policy, algo, privileged_size=size, micro_batch=2)
    assert learner.update(rollout, 0)["policy_steps"] > 0


def test_with_lora_the_reference_is_the_same_model_with_its_adapter_off(make):
    policy = make(tuning={"mode": "lora"})
    reference = ReferencePolicy(policy, policy.trainable())
    shake(policy, "lora_")
    encoded, sample = families.draw(policy, families.observe(policy.spec))
    pulled = reference.score(encoded, sample.trace).log_prob
    assert (pulled - sample.log_prob).abs().max() > 1e-3
    assert_close(policy.score(encoded, sample.trace).log_prob, sample.log_prob)
    for layer in policy.modules():
        if hasattr(layer, "lora_A"):
            layer.enable_adapters(False)
    assert_close(policy.score(encoded, sample.trace).log_prob, pulled)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_detector_is_grounded_on_what_it_later_sees_whatever_lora_learns(make, kind):
    settings = {"tuning": {"mode": "lora"}, "locator": LocatorConfig(depth=1)}
    fresh, tuned = make(kind, **settings), shake(make(kind, **settings))
    seen = families.observe(fresh.spec)
    learns = set(tuned.trainable())
    assert_close(tuned.encode(seen)["offsets"], fresh.encode(seen)["offsets"])
    assert set(tuned.trainable()) == learns
    model = tuned.backbone.vlm
    assert_close(model.patches(seen.images["wrist"], 1), model.prepare(seen, 1)[1][:, 1])


def test_a_checkpoint_names_the_frozen_weights_and_knows_them_again(
    make, tiny, tmp_path, monkeypatch
):
    shutil.copytree(tiny(), source := tmp_path / "my model")
    policy = shake(make(source=str(source), tuning={"mode": "lora"}))
    checkpoint.save(policy, file := tmp_path / "policy.safetensors")
    assert all("lora_" in name for name in checkpoint.read(file).weights if ".vlm." in name)
    assert_close(vla.load(file).state_dict(), policy.state_dict(), rtol=0, atol=0)

    (elsewhere := tmp_path / "robot").mkdir()
    source.rename(elsewhere / source.name)
    with pytest.raises(HoneError, match=r"no folder .*my model.*HONE_MODELS"):
        vla.load(file)
    monkeypatch.setenv("HONE_MODELS", str(elsewhere))
    assert_close(vla.load(file).state_dict(), policy.state_dict(), rtol=0, atol=0)
    tiny_vlm.save("idefics3", source, seed=1)
    with pytest.raises(HoneError, match="has changed since it was trained"):
        vla.load(file)


def test_an_instruction_stays_text_and_is_never_cut(make):
    policy = make()
    encoded = policy.encode(families.observe(policy.spec, ["<image> {x} <end_of_utterance>", "a"]))
    assert encoded["mask"][0].sum() > encoded["mask"][1].sum() + 8
    with pytest.raises(HoneError, match=r"too long.*text_tokens from 32"):
        policy.encode(families.observe(policy.spec, ["a", "lift it " * 20]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": 3}, "has 2 language layers"),
        ({"image_size": 40}, "multiple of 16"),
        ({"locator": LocatorConfig(depth=3)}, "has 2 layers"),
        ({"locator": LocatorConfig(), "tune_vision": True}, "Set locator=null"),
        ({"locator": LocatorConfig(), "kind": "paligemma"}, "needs a SmolVLM"),
        ({"source": "./gone"}, "no folder ./gone"),
        ({"source": __file__}, "is a file"),
        ({"source": __file__.rpartition("/")[0]}, "Cannot load .* as a vision-language model"),
    ],
)
def test_bad_settings_are_refused_by_name(make, settings, message):
    with pytest.raises(HoneError, match=message):
        make(**settings)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: w.pop("model.text_model.norm.weight"), "missing weights: .*norm.weight"),
        (lambda w: w.update(spare=torch.ones(1)), "unexpected weights: spare"),
        (lambda w: w.update({"model.text_model.norm.weight": torch.ones(1)}), "norm.weight"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(make, tiny, tmp_path, spoil, message):
    shutil.copytree(tiny(), source := tmp_path / "model")
    spoil(weights := {k: v.clone() for k, v in load_file(source / "model.safetensors").items()})
    save_file(weights, source / "model.safetensors")
    with pytest.raises(HoneError, match=message):
        make(source=str(source))


@pytest.mark.slow
def test_the_smolvlm_experiment_runs_every_stage_with_lora_and_a_kl_penalty(tiny, tmp_path):
    backbone = (
        f"source={tiny()}",
        "image_size=32",
        "layers=1",
        "locator.depth=1",
        "tuning.mode=lora",
    )
    words = (*(f"policy.backbone.{word}" for word in backbone), "algo.kl.penalty=0.1")
    short = (
        "grounding.steps=20",
        "imitation.steps=20",
        "algo.iterations=2",
        "evaluation.videos=0",
        "cluster.threads=1",
        "algo.epochs=1",
    )
    assert (
        cli.main(
            overridden(
                ["train-sim", "experiment=smolvlm", *TINY, *short, *words, f"out={tmp_path}"]
            )
        )
        == 0
    )
    assert metrics(tmp_path)[0]["stage"] == "grounding"
    assert metrics(tmp_path)[-1]["reference_kl"] > 0
    before = checkpoint.read(tmp_path / "checkpoints" / "imitation.safetensors").weights
    for name, weight in checkpoint.read(tmp_path).weights.items():
        if "lora_B" in name or name.endswith("gate"):
            assert (before[name].any(), weight.any()) == (False, True), name
