"""GR00T N1.7 against LeRobot's own, which saves checkpoints, plays them and loads the exports."""

import functools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import families, tiny_groot
from tests.peers import call_lerobot
from tests.tiny_groot import HORIZON, TRAINED
from tests.tiny_smolvla import edit
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.groot.config import GrootConfig
from vla.families.groot.network import GrootNetwork, for_lerobot, of_embodiment, read_vlm
from vla.families.groot.settings import Architecture
from vla.families.groot.statistics import Range
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import empty, load_into, read_weights
from vla.spec import ActionSpec, Camera, Spec, StateField

NAMES = tuple(f"{side}_{part}" for side in ("left", "right") for part in (*"abc", "gripper"))
ARMS = Spec(
    (Camera("front", 45, 70), Camera("wrist", 45, 70)),
    (StateField("joints", 8, "rad"),),
    # So wide that no difference is cut away.
    ActionSpec(
        NAMES, ("rad",) * 8, (-99.0,) * 8, (99.0,) * 8, "joint", False, "base", "high_opens", (3, 7)
    ),
    10.0,
)
LIBERO = Spec(
    (Camera("image", 24, 24), Camera("wrist_image", 24, 24)),
    (StateField("pose", 7, "m"),),
    ActionSpec(
        (*"xyzabc", "gripper"),
        ("m",) * 7,
        (*[-9.0] * 6, -1.0),
        (*[9.0] * 6, 1.0),
        "end_effector",
        True,
        "base",
        "high_closes",
    ),
    20.0,
)
INSTRUCTIONS = ["Pick up cube_12", "put the blue cube, the café's, on the plate!", ""]
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
ALBUMENTATIONS = {"use_albumentations": True, "shortest_image_edge": 30, "crop_fraction": 0.95}
PLAIN = {"use_alternate_vl_dit": False, "use_vlln": False, "add_pos_embed": False}
NVIDIA = {
    "two arms": (ARMS, "two_arms", {}, ALBUMENTATIONS),
    "libero": (LIBERO, "libero_sim", {}, {"use_percentiles": False, "clip_outliers": False}),
    "a plain DiT": (
        ARMS,
        "two_arms",
        PLAIN | {"vl_self_attention_cfg": None},
        {"letter_box_transform": True, "formalize_language": False, "use_relative_action": False},
    ),
}
RELATIVE = {"use_relative_actions": True, "relative_exclude_joints": ["gripper"]}
SAVED = {
    "usual": ({}, [WRIST, FRONT], None, {}),
    "relative, renamed": (
        RELATIVE | {"num_inference_timesteps": 5},
        [FRONT, "observation.images.a"],
        TRAINED,
        {WRIST: "observation.images.a"},
    ),
    "of a known embodiment": ({"embodiment_tag": "two_arms"}, [FRONT, WRIST], None, {}),
}


def with_lerobot(test):
    return pytest.mark.slow(pytest.mark.long(test))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_groot.save(tmp_path_factory.mktemp("groot"))


@pytest.fixture(scope="module")
def publish(base, tmp_path_factory):
    @functools.cache
    def publish(name):
        (settings, cameras, steps, renames), folder = SAVED[name], tmp_path_factory.mktemp("saved")
        statistics = {
            "observation.state": tiny_groot.statistics(8),
            "action": tiny_groot.statistics(8, 0.5, steps),
        }
        settings = settings | {"chunk_size": TRAINED, "n_action_steps": 4}
        call_lerobot("groot", "save", folder, base, settings, cameras, NAMES, statistics, renames)
        return folder

    return publish


def load(folder, spec=ARMS, **settings):
    return GrootConfig(source=str(folder), **settings).build(spec).eval()


def two_arms(folder, spec=ARMS, **settings):
    return load(folder, spec, **{"embodiment_tag": "two_arms"} | settings)


@torch.no_grad()
def act(policy, observation):
    noise = torch.randn(3, *policy.noise_shape, generator=torch.Generator().manual_seed(0))
    return policy.sample(policy.encode(observation), noise, explore=False).actions, noise[:, 0]


def assert_acts_as_lerobot(policy, folder, tmp_path, **settings):
    observation = families.observe(policy.spec, INSTRUCTIONS)
    ours, noise = act(policy, observation)
    # LeRobot takes a quaternion with the sign that it is given, and these have either.
    state = policy.embodiment.state_rotations.unwrap(observation.state)
    inputs = {"state": state[:, policy.state_columns], "noise": noise.contiguous()}
    save_file(observation.images | inputs, tmp_path / "inputs")
    given = {"config": settings, "size": policy.spec.action_size}
    theirs = call_lerobot("groot", "act", folder, tmp_path / "inputs", INSTRUCTIONS, given)
    limits = torch.tensor([policy.spec.action.low, policy.spec.action.high])
    torch.testing.assert_close(ours, torch.tensor(theirs).clamp(*limits), rtol=0, atol=1e-4)


def assert_exports(policy, tmp_path):
    """LeRobot and Hone both load the export, and act as `policy` does."""
    (folder := tmp_path / "export").mkdir()
    policy.export(folder)
    assert_acts_as_lerobot(policy, folder, tmp_path)
    again, observation = load(folder, policy.spec), families.observe(policy.spec)
    torch.testing.assert_close(act(again, observation), act(policy, observation), rtol=0, atol=1e-4)
    return folder


def nudged(policy):
    torch.manual_seed(0)
    for weight in policy.trainable().values():
        weight.data += 0.03 * torch.randn_like(weight)
    return policy


def episode(spec):
    random = np.random.default_rng(0).standard_normal
    actions, states = random((9, 8), np.float32), random((10, spec.state_size), np.float32)
    return Episode("go", actions, states, {}, np.zeros(0, np.int64), np.zeros(9, np.uint8))


@with_lerobot
@pytest.mark.parametrize("variant", SAVED)
def test_what_lerobot_saved_acts_alike_in_both_directions(publish, variant, tmp_path):
    policy = load(folder := publish(variant))
    assert (policy.chunk, policy.horizon, policy.noise_shape[1:]) == (4, TRAINED, (HORIZON, 132))
    assert_acts_as_lerobot(policy, folder, tmp_path)
    assert_exports(nudged(policy), tmp_path)


@with_lerobot
@pytest.mark.parametrize("variant", NVIDIA)
def test_nvidias_layout_acts_as_in_lerobot_and_exports(variant, tmp_path):
    spec, tag, architecture, processor = NVIDIA[variant]
    folder = tiny_groot.save(tmp_path / "nvidia", architecture, **processor)
    policy = load(folder, spec, embodiment_tag=tag)
    assert_acts_as_lerobot(policy, folder, tmp_path, embodiment_tag=tag)
    assert_exports(nudged(policy), tmp_path)


@with_lerobot
def test_frames_that_lerobot_repeats_and_its_general_relative_step(base, tmp_path):
    def change(config):
        options = config["processor_kwargs"]
        options["use_relative_action"] = False
        options["modality_configs"]["two_arms"]["video"]["delta_indices"] = [-15, 0]

    edit((base := shutil.copytree(base, tmp_path / "base")) / "processor_config.json", change)
    settings, folder = RELATIVE | {"embodiment_tag": "two_arms"}, tmp_path / "saved"
    call_lerobot("groot", "save", folder, base, settings, [FRONT, WRIST], NAMES, {}, {})
    policy = load(folder)
    assert policy.embodiment.anchors == [0, 1, 2, None, 4, 5, 6, None]
    assert_acts_as_lerobot(policy, folder, tmp_path)
    assert_exports(policy, tmp_path)


@with_lerobot
def test_the_imitation_loss_is_lerobots(publish, tmp_path):
    policy = load(folder := publish("relative, renamed"))
    observation = families.observe(ARMS, INSTRUCTIONS[:1])
    torch.manual_seed(0)
    actions = observation.state[:, None] + torch.randn(1, TRAINED, 8)
    torch.manual_seed(1)
    ours = policy.imitation_loss(policy.encode(observation), actions)
    torch.manual_seed(1)
    noise, beta = torch.randn(1, HORIZON, 132), torch.distributions.Beta(1.5, 1.0).sample((1,))
    # LeRobot pads only as far as the statistics go. The model denoises more, as it does in acting.
    shutil.copytree(folder, folder := tmp_path / "saved")
    pack = {"action_horizon": HORIZON}
    edit(folder / "policy_preprocessor.json", lambda p: p["steps"][2]["config"].update(pack))
    inputs = {"state": observation.state, "actions": actions, "noise": noise, "beta": beta}
    save_file(observation.images | inputs, tmp_path / "inputs")
    theirs = call_lerobot("groot", "loss", folder, tmp_path / "inputs", INSTRUCTIONS[0])
    assert ours.shape == (1, TRAINED)
    assert ours.mean().item() == pytest.approx(theirs, abs=1e-4)


@with_lerobot
def test_the_full_size_has_lerobots_names_and_shapes(tmp_path):
    vlm, theirs = call_lerobot("groot", "full_size")
    (tmp_path / "config.json").write_text(vlm)
    published = {name: torch.empty(shape, device="meta") for name, (shape, _) in theirs.items()}
    with empty():
        network = GrootNetwork(Architecture(), read_vlm(tmp_path), Tuning())
    load_into(network, of_embodiment(published, 10, "LeRobot"), "LeRobot")
    exported = for_lerobot(published, network.state_dict(), 10)
    del published["backbone.model.lm_head.weight"]  # It is tied.
    assert {name.removeprefix("_groot_model."): t.shape for name, t in exported.items()} == {
        name: t.shape for name, t in published.items()
    }
    assert (len(exported), sum(t.numel() for t in exported.values())) == (1030, 3_144_016_000)
    learning = {name for name, (_, learns) in theirs.items() if learns}
    assert learning == set(network.action_head.state_dict(prefix="action_head."))


@with_lerobot
@pytest.mark.parametrize(("mode", "vision"), [("lora", False), ("lora", True), ("full", True)])
def test_tuning_starts_alike_checkpoints_alike_and_exports(base, mode, vision, tmp_path):
    load = functools.partial(two_arms, base)
    policy, gradients = families.tuned(load, act, nudged, ARMS, mode, vision)
    assert any("language_model" in name for name in gradients)
    assert any("visual" in name for name in gradients) == vision
    name = "action_head.action_encoder.W2.W"
    after = load_file(assert_exports(policy, tmp_path) / "model.safetensors")
    moved = (after[f"_groot_model.{name}"] != read_weights(base)[name]).flatten(1).any(1)
    assert moved.nonzero().tolist() == [[24]]  # Only its own embodiment.


@with_lerobot
def test_two_arms_with_fresh_relative_statistics_export(publish, tmp_path):
    spec = replace(ARMS, state=(StateField("force", 2, "N"), *ARMS.state))
    settings = {"statistics": "fresh", "relative_to": "joints"}
    policy = load(source := publish("relative, renamed"), spec, **settings)
    policy.fit_demonstrations([episode(spec)])
    assert policy.embodiment.anchors == [2, 3, 4, None, 6, 7, 8]
    assert_exports(nudged(policy), tmp_path)
    with pytest.raises(HoneError, match=r"joints in policy\.state"):
        load(source, spec, state=("force",), **settings).export(tmp_path)


@with_lerobot
@pytest.mark.parametrize(
    ("algo", "words"),
    [("ppo", []), ("grpo", ["policy.method=noise", "policy.tuning.mode=lora", "policy.chunk=5"])],
)
def test_it_trains_on_a_new_robot_and_lerobot_loads_the_result(base, algo, words, tmp_path):
    words = ("policy=groot", f"policy.source={base}", "policy.steps=2", *words)
    folder = assert_exports(families.assert_trains(tmp_path / "run", algo, *words), tmp_path)
    assert json.loads((folder / "config.json").read_text())["embodiment_tag"] == "new_embodiment"


def test_the_comparison_would_notice_any_input(base):
    policy, observation = two_arms(base), families.observe(ARMS, INSTRUCTIONS)
    other, (actions, _) = families.observe(ARMS, seed=1), act(policy, observation)
    for change in (
        {"instructions": [f"{text} now" for text in INSTRUCTIONS]},
        *({"images": observation.images | {name: x}} for name, x in other.images.items()),
        {"state": other.state},
    ):
        changed, _ = act(policy, replace(observation, **change))
        grippers = (changed - actions)[..., [3, 7]]  # They are not measured from the state.
        assert grippers.abs().amax((1, 2)).min() > 2e-3, list(change)


@pytest.mark.parametrize(("method", "temperature"), [("sde", 1.0), ("noise", 1.6)])
def test_it_scores_as_it_sampled_with_cameras_of_any_size(base, method, temperature):
    spec = replace(ARMS, cameras=(ARMS.cameras[0], Camera("wrist", 30, 21)))
    policy = two_arms(base, spec, method=method, temperature=temperature)
    families.assert_scores_as_sampled(policy)
    families.assert_sees_every_camera(policy)


@pytest.mark.parametrize(("mode", "cached"), [("frozen", "backbone"), ("lora", "visual")])
def test_an_epoch_does_not_run_what_is_frozen(base, mode, cached):
    policy, ran = two_arms(base, tuning=Tuning(mode)), []
    encoded, sample = families.draw(policy, families.observe(ARMS))
    for name, module in policy.model.named_modules():
        module.register_forward_hook(lambda *_, name=name: ran.append(name))
    policy.score(encoded, sample.trace)
    assert ran
    assert not [name for name in (*ran, *policy.trainable()) if cached in name]


@pytest.mark.parametrize("mode", ["frozen", "lora", "full"])
def test_bfloat16_is_close_and_learns(base, mode):
    policy = two_arms(base, tuning=Tuning(mode, "bfloat16", True), tune_vision=mode == "full")
    observation = families.observe(ARMS)
    gap = act(policy, observation)[0] - act(two_arms(base), observation)[0]
    assert 0 < gap.abs().mean() < 0.05
    assert all(gradient.isfinite().all() for gradient in families.gradients(policy).values())


def test_a_range_for_each_step_and_an_empty_one():
    normalizer = Range(2, clip=True)
    normalizer.load_ends(torch.tensor([[[0.0, 5], [-2, 5]], [[2, 5], [6, 5]]]), "here")
    chunk = torch.tensor([[[1.5, 9], [0, 5]], [[3, 5], [-2, 5]]])
    assert normalizer(chunk).tolist() == [[[0.5, 0], [-0.5, 0]], [[1, 0], [-1, 0]]]
    assert normalizer.inverse(4 * normalizer(chunk)).tolist() == [[[2, 5], [-2, 5]]] * 2


def test_the_room_for_an_instruction_changes_no_action(base):
    observation = families.observe(ARMS)
    roomy, usual = (act(two_arms(base, max_tokens=n), observation) for n in (90, 40))
    torch.testing.assert_close(roomy, usual)
    with pytest.raises(HoneError, match=r"has 70 tokens.*raise policy\.max_tokens from 64"):
        act(two_arms(base), families.observe(ARMS, ["x" * 70] * 3))


def test_with_fresh_statistics_the_cameras_are_the_robots(base):
    spec = replace(ARMS, cameras=(*ARMS.cameras, Camera("top", 9, 9), Camera("z", 9, 9, True)))
    assert list(load(base, spec, statistics="fresh").cameras) == ["front", "top", "wrist"]
    policy = load(base, spec, statistics="fresh", cameras={"top": "none"})
    assert policy.spec.cameras == ARMS.cameras
    assert policy.config.build(policy.spec).cameras == policy.cameras


def test_prefetch_needs_no_weights(base, tmp_path):
    shutil.copytree(base, copy := tmp_path / "copy", ignore=shutil.ignore_patterns("model*"))
    assert GrootConfig(source=str(copy)).fetch() == [str(copy), str(base / "vlm")]


def options(config):
    return config["processor_kwargs"]


def own(config, name):
    return options(config)["modality_configs"]["two_arms"][name]


PROCESSOR, STATISTICS = "processor_config.json", "statistics.json"


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", lambda c: c.update(model_type="Gr00tN1d6"), "Gr00tN1d6.*only GR00T N1.7"),
        ("config.json", lambda c: c.update(model_type="gr00t_n1_5"), "gr00t_n1_5.*only GR00T N1.7"),
        ("config.json", lambda c: c.update(model_type="llama"), "not that of a GR00T"),
        ("config.json", lambda c: c.update(type="act"), "'act'.*policy=lerobot"),
        (
            "config.json",
            lambda c: c.update(type="groot", base_model_path="nvidia/GR00T-N1.5-3B"),
            "N1.5.*policy=lerobot",
        ),
        (
            "config.json",
            lambda c: c.update(type="groot", base_model_path="/gone"),
            "/gone.*policy.base",
        ),
        ("config.json", lambda c: c.update(model_name="/gone"), "/gone.*policy.vlm"),
        ("config.json", lambda c: c.update(select_layer=4), "Missing.*layers.3"),
        ("config.json", lambda c: c.update(action_horizon="many"), "horizon must be a whole"),
        ("config.json", lambda c: c.update(state_history_length=2), "state_history_length"),
        ("embodiment_id.json", lambda c: c.update(two_arms=32), "no embodiment number 32"),
        (PROCESSOR, lambda c: options(c).update(use_mean_std=True), "use_mean_std"),
        (PROCESSOR, lambda c: own(c, "video").update(delta_indices=[-15, 0]), r"video.*-15, 0"),
        (PROCESSOR, lambda c: own(c, "action")["action_configs"][0].update(type="EEF"), "EEF"),
        (PROCESSOR, lambda c: own(c, "action")["action_configs"][0].update(state_key="q"), "s q,"),
        (STATISTICS, lambda s: s["two_arms"]["state"]["grippers"].pop("q99"), "state.grippers"),
        (STATISTICS, lambda s: s["two_arms"]["relative_action"]["left_arm"]["min"].pop(), "left_a"),
        (STATISTICS, None, "statistics.json is missing"),
        ("model-00002-of-00002.safetensors", None, "00002.safetensors is missing"),
    ],
)
def test_a_checkpoint_that_is_damaged_or_unsupported_is_refused(
    base, tmp_path, file, change, words
):
    copy = shutil.copytree(base, tmp_path / "copy")
    edit(copy / file, change) if change else (copy / file).unlink()
    with pytest.raises(HoneError, match=f"(?s){words}"):
        two_arms(copy)


UNKNOWN_GRIPPER = replace(LIBERO, action=replace(LIBERO.action, gripper="unknown"))


@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        (ARMS, {"embodiment_tag": None}, "embodiment_tag to one of two_arms, libero_sim"),
        (ARMS, {"embodiment_tag": "two_arm"}, "Did you mean 'two_arms'"),
        (ARMS, {"embodiment_tag": "gr1", "statistics": "fresh"}, "no embodiment_tag 'gr1'"),
        (ARMS, {"embodiment_tag": "libero_sim"}, "has 7 dimensions, and this robot has 8"),
        (UNKNOWN_GRIPPER, {"embodiment_tag": "libero_sim"}, "gripper, of a known sense"),
        (replace(ARMS, cameras=ARMS.cameras[:1]), {}, "needs the camera 'wrist'"),
        (replace(ARMS, state=(StateField("all", 133, "m"),)), {}, "room for 132 state"),
        (ARMS, {"chunk": 7}, "predicts 6"),
        (ARMS, {"tune_vision": True}, "needs tuning.mode"),
    ],
)
def test_a_robot_or_a_setting_that_does_not_fit_is_refused(base, spec, settings, words):
    with pytest.raises(HoneError, match=words):
        two_arms(base, spec, **settings)
