"""SmolVLA against LeRobot's own, which makes the tiny checkpoints and loads the exports."""

import functools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import families
from tests.peers import call_lerobot
from tests.tiny_smolvla import TINY, edit, tiny_vlm
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.lerobot.layout import locate_settings
from vla.families.smolvla.config import SmolVLAConfig
from vla.families.smolvla.settings import SmolVLASettings
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import empty
from vla.spec import ActionSpec, Camera, Spec, StateField

pytestmark = [pytest.mark.slow, pytest.mark.long]
JOINTS = (*(f"joint{i}" for i in range(5)), "gripper")
ARM = Spec(
    (Camera("front", 48, 70), Camera("wrist", 30, 21)),
    (StateField("joints", 5, "rad"), StateField("gripper_width", 1, "m")),
    # So wide that no difference is cut away.
    ActionSpec(
        JOINTS, ("rad",) * 6, (-99.0,) * 6, (99.0,) * 6, "joint", False, "base", "high_opens"
    ),
    10.0,
)
INSTRUCTIONS = ["pick up cube 12", "put the blue cube, the café's, on the plate", "go\n"]
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
ONE, TWO, THREE = (f"observation.images.camera{i}" for i in (1, 2, 3))
VARIANTS = {
    "usual": ({}, {}),
    "the real tokenizer": ({}, {}),
    "tuned from the base": (
        {"pad_language_to": "max_length", "prefix_length": 88, "num_expert_layers": 0},
        {
            "cameras": dict.fromkeys((ONE, TWO, THREE), (256, 256)),
            "renames": {WRIST: ONE, FRONT: TWO},
            "unseen": [THREE],
        },
    ),
    "self-attention, marks and deciles": (
        {
            "attention_mode": "self_attn",
            "add_image_special_tokens": True,
            "empty_cameras": 1,
            "normalization_mapping": {"STATE": "MIN_MAX", "ACTION": "QUANTILE10"},
        },
        {},
    ),
    "a shallow expert and relative actions": (
        {
            "num_expert_layers": 2,
            "self_attn_every_n_layers": -1,
            "expert_width_multiplier": 0.5,
            "normalization_mapping": {"STATE": "QUANTILES", "ACTION": "MIN_MAX"},
        },
        {"absolute": ["joint2", "joint5"]},
    ),
}


@pytest.fixture(scope="module")
def publish(tmp_path_factory):
    root = tmp_path_factory.mktemp("smolvla")
    usual = {
        "cameras": {FRONT: (48, 70), WRIST: (30, 21)},
        "state": [(0.1 * i, 0.5 + 0.1 * i) for i in range(6)],
        "action": [(1 - 0.3 * i, 0.4 + 0.1 * i) for i in range(6)],
    }

    @functools.cache
    def publish(name):
        settings, options = VARIANTS[name]
        vlm = tiny_vlm(root / f"{name} vlm", whole_vocabulary=name == "the real tokenizer")
        settings = TINY | settings | {"vlm_model_name": vlm}
        call_lerobot("save", root / name, "smolvla", settings, **usual | options)
        return root / name

    return publish


@pytest.fixture(scope="module")
def source(publish):
    return publish("usual")


@pytest.fixture
def copy(source, tmp_path):
    return shutil.copytree(source, tmp_path / "copy")


def load(folder, spec=ARM, **settings):
    return SmolVLAConfig(source=str(folder), **settings).build(spec).eval()


@torch.no_grad()
def act(policy, observation):
    noise = torch.randn(3, *policy.noise_shape, generator=torch.Generator().manual_seed(0))
    return policy.sample(policy.encode(observation), noise, explore=False).actions, noise[:, 0]


def assert_acts_as_lerobot(policy, folder, tmp_path):
    observation = families.observe(policy.spec, INSTRUCTIONS)
    ours, noise = act(policy, observation)
    # LeRobot takes a quaternion with the sign that it is given, and these have either.
    state = policy.embodiment.state_rotations.unwrap(observation.state)
    inputs = {"state": state[:, policy.state_columns], "noise": noise.contiguous()}
    save_file(observation.images | inputs, tmp_path / "inputs")
    theirs = torch.tensor(call_lerobot("chunk", folder, tmp_path / "inputs", INSTRUCTIONS))
    theirs = theirs.clamp(*torch.tensor([policy.spec.action.low, policy.spec.action.high]))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def exported(policy, tmp_path):
    (folder := tmp_path / "export").mkdir()
    policy.export(folder)
    return folder


def nudged(policy):
    for weight in policy.trainable().values():
        weight.data += 0.05 * torch.randn_like(weight)
    return policy


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_acts_as_lerobot_does_in_both_directions(publish, variant, tmp_path):
    policy = load(folder := publish(variant))
    assert (policy.chunk, policy.horizon) == (4, 6)
    assert_acts_as_lerobot(policy, folder, tmp_path)
    assert_acts_as_lerobot(nudged(policy), exported(policy, tmp_path), tmp_path)


def test_the_comparison_would_notice_any_input(source):
    policy, observation = load(source), families.observe(ARM, INSTRUCTIONS)
    other, (actions, _) = families.observe(ARM, seed=1), act(policy, observation)
    for change in (
        {"state": other.state},
        {"instructions": [f"{text}." for text in INSTRUCTIONS]},
        *({"images": observation.images | {name: x}} for name, x in other.images.items()),
    ):
        changed, _ = act(policy, replace(observation, **change))
        assert (changed - actions).abs().amax((1, 2)).min() > 2e-3, list(change)


def test_an_instruction_that_would_be_cut_is_refused(source):
    observation = families.observe(ARM, [f"{verb} the cube, with care" * 9 for verb in "abc"])
    with pytest.raises(HoneError, match=r"raise policy\.max_tokens from 64"):
        act(load(source), observation)
    assert act(load(source, max_tokens=96), observation)[0].isfinite().all()


def test_the_full_size_has_lerobots_names_and_shapes():
    from transformers import SmolVLMConfig

    from vla.families.smolvla.network import SmolVLANetwork

    theirs = call_lerobot("full_size", {ONE: (256, 256)})
    with empty():
        vlm = SmolVLMConfig.from_pretrained(locate_settings(SmolVLASettings.vlm_model_name))
        ours = SmolVLANetwork(SmolVLASettings(), vlm, Tuning()).state_dict(prefix="model.")
    assert {name: list(t.shape) for name, t in ours.items()} == {k: v[0] for k, v in theirs.items()}
    assert (len(ours), sum(t.numel() for t in ours.values())) == (500, 450_046_176)
    learning = {name for name, (_, learns) in theirs.items() if learns}
    assert learning == {name for name in ours if ".vlm." not in name}


@pytest.mark.parametrize(("method", "temperature"), [("sde", 1.0), ("sde", 1.6), ("noise", 1.6)])
def test_it_scores_as_it_sampled(source, method, temperature):
    policy = load(source, method=method, temperature=temperature)
    families.assert_scores_as_sampled(policy)
    families.assert_sees_every_camera(policy)


def test_with_the_vlm_frozen_an_epoch_sees_neither_images_nor_text(source):
    policy = load(source)
    encoded, sample = families.draw(policy, families.observe(ARM))
    lengths = []
    for module in policy.model.vlm.modules():
        module.register_forward_hook(lambda _, inputs, out: lengths.append(inputs[0].shape[1]))
    policy.score(encoded, sample.trace)
    assert set(lengths) == {1}  # The state's token, whose projection learns.
    learning = {name for name, _ in policy.named_parameters() if ".vlm." not in name}
    assert policy.trainable().keys() == learning


@pytest.mark.parametrize(("mode", "vision"), [("lora", False), ("lora", True), ("full", True)])
def test_tuning_starts_alike_checkpoints_alike_and_exports(source, mode, vision, tmp_path):
    build = functools.partial(load, source)
    policy, gradients = families.tuned(build, act, nudged, ARM, mode, vision)
    assert any("text_model" in name for name in gradients)
    assert any("vision_model" in name for name in gradients) == vision
    assert_acts_as_lerobot(policy, exported(policy, tmp_path), tmp_path)


@pytest.mark.parametrize("mode", ["frozen", "lora", "full"])
def test_bfloat16_is_close_and_learns(source, mode):
    policy = load(source, tuning=Tuning(mode, "bfloat16", True), tune_vision=mode == "full")
    observation = families.observe(ARM)
    gap = act(policy, observation)[0] - act(load(source), observation)[0]
    assert 0 < gap.abs().mean() < 0.05
    assert all(gradient.isfinite().all() for gradient in families.gradients(policy).values())


@pytest.mark.parametrize(
    ("algo", "words"),
    [("ppo", ["policy.chunk=6"]), ("grpo", ["policy.method=noise", "policy.tuning.mode=lora"])],
)
def test_it_trains_on_a_new_robot_and_lerobot_loads_the_result(publish, algo, words, tmp_path):
    source = publish("tuned from the base")
    words = ("policy=smolvla", f"policy.source={source}", "policy.steps=2", *words)
    policy = families.assert_trains(tmp_path / "run", algo, *words)
    assert_acts_as_lerobot(policy, folder := exported(policy, tmp_path), tmp_path)
    again, observation = load(folder, policy.spec), families.observe(policy.spec)
    torch.testing.assert_close(act(again, observation)[0], act(policy, observation)[0])


def test_relative_actions_on_a_new_robot_export_if_lerobot_can_say_them(source, tmp_path):
    spec = replace(ARM, state=(StateField("force", 2, "N"), *ARM.state))
    random = np.random.default_rng(0).standard_normal
    actions, states = random((9, 6), np.float32), random((10, 8), np.float32)
    episode = Episode("go", actions, states, {}, np.zeros(0, np.int64), np.zeros(9, np.uint8))
    settings = {"statistics": "fresh", "relative_to": "joints", "image_size": 48}
    policy = load(source, spec, state=("joints", "gripper_width", "force"), **settings)
    policy.fit_demonstrations([episode])
    assert_acts_as_lerobot(policy, exported(policy, tmp_path), tmp_path)
    with pytest.raises(HoneError, match=r"policy.state=\[joints,"):
        load(source, spec, **settings).export(tmp_path)


def test_the_first_layout_has_statistics_among_its_weights(source, copy, tmp_path):
    statistics = load_file(next(source.glob("*_normalizer_processor.safetensors")))
    for file in copy.glob("policy_*"):
        file.unlink()

    def age(weights):
        for name in list(weights):
            weights[name.replace("model.", "model._orig_mod.", 1)] = weights.pop(name)
        for part, key in (
            ("normalize_inputs", "observation.state"),
            ("unnormalize_outputs", "action"),
        ):
            for name in ("mean", "std"):
                buffer = f"buffer_{key.replace('.', '_')}.{name}"
                weights[f"{part}.so100-red_{buffer}"] = statistics[f"{key}.{name}"]
                weights[f"{part}.so100_{buffer}"] = 2 * statistics[f"{key}.{name}"]

    edit(copy / "model.safetensors", age)
    policy = load(copy, unnorm_key="so100-red")
    assert_acts_as_lerobot(policy, source, tmp_path)
    assert_acts_as_lerobot(policy, exported(policy, tmp_path), tmp_path)
    with pytest.raises(HoneError, match="unnorm_key to one of so100, so100-red"):
        load(copy)
    with pytest.raises(HoneError, match=r"no unnorm_key 'so101'\. Did you mean 'so100'"):
        load(copy, unnorm_key="so101")


STATISTICS = "policy_preprocessor_step_5_normalizer_processor.safetensors"


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("model.safetensors", lambda w: w.pop("model.state_proj.bias"), "Missing.*state_proj.bias"),
        ("model.safetensors", lambda w: w.update(spare=torch.ones(1)), "Extra.*spare"),
        (STATISTICS, lambda s: s.pop("observation.state.std"), "observation.state .* lacks .* std"),
        (STATISTICS, lambda s: s["observation.state.mean"].fill_(torch.inf), "mean is not a list"),
        ("config.json", lambda c: c.update(type="act"), "'act'.*policy=lerobot"),
        ("config.json", lambda c: c.update(chunk_size="many"), "chunk_size must be a whole"),
        ("config.json", lambda c: c.update(adapt_to_pi_aloha=True), "adapt_to_pi_aloha"),
        ("config.json", lambda c: c.update(num_expert_layers=3), "num_expert_layers=3"),
        ("config.json", lambda c: c.update(input_features=None), "input_features must be"),
        ("config.json", lambda c: c.update(resize_imgs_with_padding=None), "front at 48x70"),
        ("config.json", lambda c: c.update(vlm_model_name="/gone"), "/gone.*policy.vlm"),
        ("policy_preprocessor.json", lambda p: p["steps"].append({"class": "a.B"}), "step 'a.B'"),
        ("policy_postprocessor.json", lambda p: p["steps"].pop(0), "lacks the step unnormalizer"),
        ("policy_postprocessor.json", None, "has no policy_postprocessor.json"),
        ("tokenizer/tokenizer.json", None, "has no tokenizer.json"),
        (STATISTICS, None, f"{STATISTICS} is missing"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(copy, file, change, words):
    edit(copy / file, change) if change else (copy / file).unlink()
    with pytest.raises(HoneError, match=f"(?s){words}"):
        load(copy)


@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        (replace(ARM, cameras=ARM.cameras[:1]), {}, "needs the camera 'wrist'"),
        (ARM, {"cameras": {"top": "front"}}, "the model has no 'top'"),
        (ARM, {"state": ("joints",)}, "has 6 dimensions, and this robot has 5"),
        (replace(ARM, state=(StateField("all", 33, "m"),)), {}, "room for 32 state"),
        (ARM, {"chunk": 7}, "predicts 6"),
        (ARM, {"image_size": 40}, "multiple of 16"),
        (ARM, {"tune_vision": True}, "needs tuning.mode"),
    ],
)
def test_a_robot_or_a_setting_that_does_not_fit_is_refused(source, spec, settings, words):
    with pytest.raises(HoneError, match=words):
        load(source, spec, **settings)
