"""openpi's layout. openpi is on no registry, so the actions that it gave are kept here."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from tests import tiny_pi
from tests.tiny_pi import ARM, ROOT, STATISTICS, actions, assert_near, build, edit, export, train
from vla.errors import HoneError
from vla.families.pi import images, keys, prompt
from vla.families.pi.layout import PiSettings
from vla.pretrained.tuning import Tuning
from vla.spec import Camera, StateField

KEY = "physical-intelligence/libero"
STATS = f"assets/{KEY}/norm_stats.json"
# The last action of each chunk, from create_trained_policy(...).infer of openpi 15a9616 in float32,
# for tiny_pi's weights, observation and noise. Its configs were shrunk to those weights.
RECORDED = {
    "pi0_libero": (
        "pi0",
        {"delta_actions": 6},
        [
            [1.08349, -1.781532, 0.722665, 1.334305, 0.879858, 1.69919, -0.464479],
            [-1.912674, -1.695732, 0.262126, 1.148422, 0.928974, 1.518161, -0.962909],
            [-2.364492, -2.178662, 0.897939, 2.946948, -0.113182, -2.66204, 0.286091],
        ],
    ),
    "pi05_libero": (
        "pi05",
        {"prompt_state": "none"},
        [
            [2.733708, 1.866924, 0.125582, 0.502183, -1.058606, 0.364608, -0.340134],
            [-3.259849, -1.861766, 1.503963, 3.580441, 0.706572, -0.020298, -1.964098],
            [-2.116413, -1.142209, 0.483784, 4.543187, 1.387294, -2.876166, 1.715364],
        ],
    ),
    "pi05_libero with discrete_state_input": (
        "pi05",
        {"prompt_state": "binned"},
        [
            [3.926629, 2.550965, -0.296145, 1.170692, -1.760019, 1.090067, 0.100604],
            [-3.025698, -1.892318, 1.375383, 3.281383, 0.826412, -0.527498, -1.938803],
            [-0.456462, 0.183465, 1.095076, 4.690965, -0.355492, -2.210536, 1.70052],
        ],
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return {f: tiny_pi.save_openpi(f, tmp_path_factory.mktemp(f)) for f in ("pi0", "pi05")}


@pytest.fixture
def folder(saved, tmp_path):
    """A π0 that the test may change."""
    return shutil.copytree(saved["pi0"], tmp_path / "pi0")


def change_weights(folder, change):
    weights = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(("family", "settings", "theirs"), RECORDED.values(), ids=RECORDED)
def test_actions_are_openpis(saved, family, settings, theirs):
    assert_near(actions(build(family, saved[family], chunk=6, **settings))[:, -1], theirs)


def test_that_comparison_would_show_a_small_mistake(saved, monkeypatch):
    family, settings, theirs = RECORDED["pi0_libero"]
    policy, seen = build(family, saved[family], chunk=6, **settings), tiny_pi.observation()

    def gap(seen=seen):
        return (actions(policy, seen)[:, -1] - torch.tensor(theirs)).abs().max()

    assert gap(replace(seen, instructions=[f"{task}," for task in seen.instructions])) > 0.01
    with monkeypatch.context() as patch:
        patch.setattr(
            policy._layout, "settings", replace(policy._layout.settings, resize="lerobot")
        )
        assert gap() > 0.01
    tokens = policy._vocabulary.tokens

    def unmasked(*arguments):
        ids, present = tokens(*arguments)
        return ids, torch.ones_like(present)

    monkeypatch.setattr(policy._vocabulary, "tokens", unmasked)
    assert gap() > 0.01


@pytest.mark.parametrize("shape", [(256, 256), (480, 640), (37, 91), (224, 100), (224, 224)])
def test_frames_are_resized_as_pillow_does_to_the_byte(shape):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    height, width = (int(side / (max(shape) / 224)) for side in shape)
    square = Image.new("RGB", (224, 224))
    small = Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR)
    square.paste(small, ((224 - width) // 2, (224 - height) // 2))
    ours = images.prepare(torch.from_numpy(frame)[None], 224, "openpi")[0].permute(1, 2, 0)
    assert np.array_equal(((ours + 1) * 127.5).round(), square)


def test_the_states_bins_are_numpys_at_the_edges_too():
    edges = np.linspace(-1, 1, 257, dtype=np.float32)
    values = np.concatenate([edges, edges - 1e-6, edges + 1e-6, [-40, 40]], dtype=np.float32)
    assert prompt.bins(torch.tensor(values)[None]) == [list(np.digitize(values, edges[:-1]) - 1)]


@pytest.mark.parametrize(
    ("family", "tensors", "numbers"), [("pi0", 777, 3_501_372_176), ("pi05", 812, 3_616_757_520)]
)
def test_the_full_size_fits(family, tensors, numbers):
    shapes = tiny_pi.shapes(family, tiny_pi.FULL, 257152)
    assert (len(shapes), sum(map(math.prod, shapes.values()))) == (tensors, numbers)
    stored = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    architecture = keys.measure(stored, PiSettings("openpi", "openpi", 50), "full")
    assert (architecture.vision.image, architecture.expert.heads) == (224, 8)
    changed = keys.load(stored, architecture, "full").state_dict()
    again = keys.updated(stored, changed)
    assert {name: tensor.shape for name, tensor in again.items()} == shapes
    assert [n for n in stored if again[n] is stored[n]] == [f"{ROOT}gemma_expert.lm_head.weight"]


def test_the_chunk_is_the_start_of_the_horizon(saved):
    usual, whole = (build("pi0", saved["pi0"], chunk=chunk) for chunk in (None, 6))
    assert (usual.chunk, usual.horizon) == (5, 6)
    assert torch.equal(actions(usual), actions(whole)[:, :5])


@pytest.mark.parametrize(
    ("name", "mode"), list(zip(RECORDED, ["lora", "frozen", "full"], strict=True))
)
def test_an_export_has_openpis_files_and_needs_no_settings(saved, tmp_path, name, mode):
    family, settings, _ = RECORDED[name]
    policy = train(build(family, saved[family], tuning=Tuning(mode), **settings))
    out = export(policy, tmp_path / "out")
    written = load_file(out / "model.safetensors")
    assert {key: tensor.shape for key, tensor in written.items()} == tiny_pi.shapes(family)
    assert json.loads((out / STATS).read_text()) == {"norm_stats": STATISTICS}
    assert_near(actions(build(family, out)), actions(policy))


@pytest.mark.parametrize("family", ["pi0", "pi05"])
def test_it_moves_to_a_new_robot_with_relative_actions(saved, tmp_path, family):
    state = (StateField("tool", 3, "m"), StateField("joints", 9, "rad"))
    spec = replace(ARM, cameras=(Camera("top", 32, 32),), state=state)
    settings = {"statistics": "fresh", "relative_to": "joints", "max_tokens": 120}
    with pytest.raises(HoneError, match=r"policy.state=\[joints,"):
        build(family, saved[family], spec, **settings)
    policy = build(family, saved[family], spec, state=("joints", "tool"), **settings)
    policy.fit_demonstrations(tiny_pi.episodes(spec))
    out = export(train(policy), tmp_path / "out")
    written = json.loads((out / "assets/hone/norm_stats.json").read_text())["norm_stats"]
    assert [len(written[kind]["q99"]) for kind in ("state", "actions")] == [12, 7]
    again = build(family, out, spec, state=("joints", "tool"), max_tokens=120)
    assert again.embodiment.anchors == [3, 4, 5, 6, 7, 8]
    assert_near(actions(again), actions(policy))


def test_an_export_keeps_the_rotations_and_the_lack_of_an_instruction(saved, tmp_path):
    (episode,) = tiny_pi.episodes()
    episode.states[:, 0] = [3.14, -3.14] * 20 + [3.13]
    policy = build("pi0", saved["pi0"], statistics="fresh")
    policy.fit_demonstrations([replace(episode, instruction="")])
    again = build("pi0", export(policy, tmp_path / "out"))
    assert [own.first for own in again.embodiment.state_rotations.found] == [0]
    assert again.default_instruction.text == ""
    assert_near(actions(again), actions(policy))


def test_rlinfs_checkpoints_load_and_export(saved, folder, tmp_path):
    """No config, a critic and a noise network among the weights, and padded statistics beside."""
    (folder / "config.json").unlink()
    extra = {"value_head.mlp.0.weight": torch.ones(4, 32), "noise_head.logvar_min": torch.ones(1)}
    change_weights(folder, lambda weights: weights.update(extra))
    (folder / "assets" / "physical-intelligence").rename(folder / "physical-intelligence")
    padded = {
        kind: {name: row + [0.0] * (32 - len(row)) for name, row in rows.items()}
        for kind, rows in STATISTICS.items()
    }
    edit(folder / KEY / "norm_stats.json", norm_stats=padded)
    with pytest.raises(HoneError, match=r"policy\.horizon"):
        build("pi0", folder)
    relative = replace(ARM, action=replace(ARM.action, relative=True))
    policy = build("pi0", folder, relative, horizon=6, chunk=6, delta_actions=6, unnorm_key=KEY)
    assert_near(actions(policy)[:, -1], RECORDED["pi0_libero"][2])
    out = export(policy, tmp_path / "out")
    assert (out / STATS).exists()
    assert (out / KEY / "norm_stats.json").exists()
    assert set(load_file(out / "model.safetensors")) == set(tiny_pi.shapes("pi0"))
    assert torch.equal(actions(build("pi0", out, relative, chunk=6)), actions(policy))
    with pytest.raises(HoneError, match="has 8 dimensions, and this robot has 9"):
        build("pi0", folder, replace(ARM, state=(StateField("joints", 9, "rad"),)), horizon=6)


def test_bfloat16_costs_the_exported_frozen_weights_no_precision(saved, tmp_path):
    policy = train(build("pi0", saved["pi0"], tuning=Tuning("lora", "bfloat16")))
    written = load_file(export(policy, tmp_path / "out") / "model.safetensors")
    name = f"{ROOT}paligemma.lm_head.weight"
    assert torch.equal(written[name], tiny_pi.weights("pi0")[name])


def test_the_tokenizer_may_be_a_file_a_folder_or_paligemmas(folder, tmp_path, monkeypatch):
    expected = actions(build("pi0", folder))
    (other := tmp_path / "models" / "paligemma-3b-pt-224").mkdir(parents=True)
    monkeypatch.setenv("HONE_MODELS", str(other.parent))
    file = (folder / "paligemma_tokenizer.model").rename(tmp_path / "moved.model")
    with pytest.raises(HoneError, match=r"has no tokenizer.json.*policy.tokenizer"):
        build("pi0", folder)
    assert torch.equal(actions(build("pi0", folder, tokenizer=str(file))), expected)
    (cache := tmp_path / "models" / "openpi_tokenizer" / "big_vision").mkdir(parents=True)
    file = file.rename(cache / "paligemma_tokenizer.model")
    assert torch.equal(actions(build("pi0", folder, tokenizer="RLinf/openpi_tokenizer")), expected)
    file.rename(other / "tokenizer.model")
    for tokenizer in (None, str(other)):
        assert torch.equal(actions(build("pi0", folder, tokenizer=tokenizer)), expected)


def test_several_robots_statistics_need_a_key(folder):
    (other := folder / "assets" / "droid").mkdir()
    (other / "norm_stats.json").write_text(
        json.dumps({"norm_stats": {"state": STATISTICS["state"]}})
    )
    for key, message in (
        (None, "several robots: set policy.unnorm_key.*'droid'"),
        ("driod", "no statistics 'driod'.*Did you mean 'droid'"),
        ("droid", "'actions' in .*droid.* lacks the statistics mean and std"),
    ):
        with pytest.raises(HoneError, match=message):
            build("pi0", folder, unnorm_key=key)
    build("pi0", folder, unnorm_key=KEY)


NORM = f"{ROOT}gemma_expert.model.layers.1.input_layernorm.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop(NORM), rf"Missing \(1\): {NORM}"),
        (lambda w: w.pop("action_in_proj.weight"), "lacks the weight action_in_proj.weight"),
        (lambda w: w.update({"probe.bias": torch.ones(1)}), r"Extra \(1\): probe.bias"),
        (lambda w: w.update({NORM: torch.ones(5)}), rf"{NORM} is \[5\], not \[32\]"),
        (lambda w: w[NORM].fill_(math.nan), "not finite"),
        (lambda w: [w.pop(n) for n in list(w) if "expert.model.layers.1" in n], r"Missing \(9\)"),
    ],
)
def test_faulty_weights_are_refused_by_name(folder, change, message):
    change_weights(folder, change)
    with pytest.raises(HoneError, match=message):
        build("pi0", folder)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (STATS, None, "has no norm_stats.json.*policy.statistics=fresh"),
        (STATS, '{"norm_stats": [', "damaged"),
        (STATS, '{"norm_stats": {"actions": 3}}', "norm_stats.actions must be a mapping"),
        (STATS, '{"norm_stats": {"actions": {"mean": ["a"], "std": [1]}}}', "finite numbers"),
        ("config.json", '{"action_horizon": "ten"}', "action_horizon must be a whole number"),
        ("config.json", '{"type": "act"}', "LeRobot's 'act'"),
        ("config.json", '{"type": "pi0", "resize_imgs_with_padding": [224, 224]}', "first port"),
        ("config.json", '{"type": "pi05", "use_visual_memory": true}', "use_visual_memory"),
        (
            "hone.json",
            '{"format": "hone-export", "version": 1, "policy": {"delta_actions": -1}}',
            "delta_actions must be 0 or more",
        ),
        ("model.safetensors", "version https://git-lfs", "git lfs pull"),
        ("paligemma_tokenizer.model", "words", "is not a tokenizer"),
        ("tokenizer.json", "{}", "is not a tokenizer"),
    ],
)
def test_faulty_files_are_refused_by_name(folder, file, text, message):
    (folder / file).unlink() if text is None else (folder / file).write_text(text)
    with pytest.raises(HoneError, match=message):
        build("pi0", folder)


@pytest.mark.parametrize(
    ("family", "source", "settings", "message"),
    [
        ("pi0", "pi05", {}, "holds π0.5. Use policy=pi05"),
        ("pi05", "pi0", {}, "holds π0. Use policy=pi0"),
        ("pi05", "pi05", {}, "policy.prompt_state=binned"),
        ("pi0", "pi0", {"chunk": 7}, "predicts 6"),
        ("pi0", "pi0", {"delta_actions": 8}, "Lower it to 7"),
        ("pi0", "pi0", {"delta_actions": 6, "statistics": "fresh"}, "relative_to"),
        ("pi0", "pi0", {"cameras": {"base_0_rgb": "top"}}, "the robot has no 'top'"),
        ("pi0", "pi0", {"spec": replace(ARM, cameras=ARM.cameras[1:])}, "camera 'base_0_rgb'"),
        ("pi0", "pi0", {"spec": replace(ARM, state=(StateField("x", 33, "m"),))}, "room for 32"),
        ("pi0", "pi0", {"max_tokens": 20}, "22 tokens, and policy.max_tokens is 20"),
    ],
)
def test_wrong_settings_are_refused(saved, family, source, settings, message):
    with pytest.raises(HoneError, match=message):
        actions(build(family, saved[source], **settings))
