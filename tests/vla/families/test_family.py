"""What the families share, against values known on paper."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from torch import nn, tensor
from torch.testing import assert_close

from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.cameras import match_cameras
from vla.families.embodiment import Embodiment, GripperConvention
from vla.families.normalizer import Normalizer
from vla.heads.sampler import FlowSampler
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import empty, load_into, merged, read_weights, write_weights
from vla.spec import ActionSpec, Camera, Spec, StateField

JOINTS = ActionSpec(
    ("a", "b", "grip"), ("rad",) * 3, (-9, -9, -1), (9, 9, 1), "joint", False, "base", "high_closes"
)
SPEC = Spec((), (StateField("tool", 1, "m"), StateField("joints", 2, "rad")), JOINTS, 10)
MODES = ["identity", "mean_std", "min_max", "quantile"]
STATISTICS = {"mean": [1], "std": [2], "min": [0], "max": [8], "q01": [2], "q99": [4]}


def embodiment(mode="identity", **options):
    state, action = Normalizer(2, mode), Normalizer(3, mode)
    return Embodiment(SPEC, state=state, action=action, state_columns=[1, 2], **options)


@pytest.mark.parametrize(("mode", "expected"), list(zip(MODES, [5, 2, 0.25, 2], strict=True)))
def test_each_normalisation_on_paper(mode, expected):
    (normalizer := Normalizer(1, mode)).load(STATISTICS, "stats")
    assert normalizer(tensor([5.0])).item() == approx(expected)
    assert normalizer.inverse(tensor([expected])).item() == approx(5)
    assert normalizer.statistics() == STATISTICS


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        (None, "lacks the statistics q01 and q99"),
        ({"q01": [0]}, "lacks the statistics q99"),
        ({"q01": [0], "q99": [float("nan")]}, "q99 is not a list of finite"),
        ({"q01": "low", "q99": [1]}, "q01 is not a list of finite"),
        ({"q01": [0, 0], "q99": [1, 1]}, "has 2 dimensions, and this robot has 1"),
    ],
)
def test_bad_statistics_are_refused_by_name(statistics, message):
    with pytest.raises(HoneError, match=message):
        Normalizer(1, "quantile").load(statistics, "stats")


def test_relative_actions_and_a_gripper_of_the_other_sense_on_paper():
    body = embodiment(anchors=[1, 2], gripper=GripperConvention(closed=0, open=1, binary=True))
    sent = body.to_robot(tensor([[[0.5, -1, 0.6], [20, 0, 0.4]]]), tensor([[7.0, 1, 2]]))
    assert sent.tolist() == [[[1.5, 1, -1], [9, 2, 1]]]


@given(st.sampled_from(MODES), st.booleans(), st.integers(0, 99))
def test_fresh_statistics_scale_what_was_shown_and_the_way_back_is_exact(mode, relative, seed):
    """The second joint never moves, and must not be magnified for that."""
    joints = np.random.default_rng(seed).normal(0, 0.1, (41, 3)).cumsum(0).astype(np.float32)
    joints[:, 2] = 3
    actions = np.column_stack([joints[1:, 1:], np.sign(joints[1:, 0])])
    shown = Episode("go", actions, joints, {}, np.zeros(0, np.int64), np.zeros(40, np.uint8))
    body = embodiment(mode, anchors=[1, 2] * relative, gripper=GripperConvention(0, 1))
    body.fit([shown], horizon=4)
    chunks, state = tensor(actions).unfold(0, 4, 1).mT, tensor(joints[:37])
    scaled = body.from_robot(chunks, state)
    assert_close(body.to_robot(scaled, state), chunks)
    if mode != "identity":
        assert 0.2 < scaled[..., 0].abs().max() < 5
        assert body.model_state(state + 0.02)[:, 1].abs().max() < 1.01


def test_statistics_in_other_units_are_refused():
    body = embodiment("mean_std")
    body.require_same_units("model")
    body.action.load({"mean": [0, 0, 0], "std": [1, 60, 1]}, "stats")
    with pytest.raises(HoneError, match=r"span 120 in b, .* from -9 to 9 rad"):
        body.require_same_units("model")


@pytest.mark.parametrize(
    ("slots", "given", "expected"),
    [
        (["base", "left_wrist"], {}, ["front", "wrist"]),
        (["images.side", "images.front"], {}, ["side", "front"]),
        (["one", "two", "three"], {}, ["front", "side", "wrist"]),
        (["base"], {"base": "side"}, ["side"]),
        (["base", "left_wrist", "right_wrist"], {}, "needs the camera 'right_wrist'"),
        (["base"], {"bsae": "side"}, "the model has no 'bsae'. Did you mean 'base'"),
        (["base"], {"base": "top"}, "the robot has no 'top'"),
    ],
)
def test_cameras_are_matched_or_refused_by_name(slots, given, expected):
    spec = replace(SPEC, cameras=tuple(Camera(name, 8, 8) for name in ("wrist", "front", "side")))
    if isinstance(expected, str):
        with pytest.raises(HoneError, match=expected):
            match_cameras(spec, given, "model", slots)
    else:
        cameras, used = match_cameras(spec, given, "model", slots)
        assert list(cameras.values()) == expected
        assert {camera.name for camera in used.cameras} == set(expected)


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (["hand_camera", "base_camera"], {}, ["base_camera", "hand_camera"]),
        (["high", "right_wrist", "left_wrist"], {}, ["high", "left_wrist", "right_wrist"]),
        (["front", "wrist"], {"base": "front"}, ["front", "wrist"]),
        (["front", "side"], {}, "see the camera 'side' as its 'left_wrist_0'"),
        (["front", "side"], {"left_wrist_0": "side"}, ["front", "side"]),
        (["front", "wrist"], {"left_wrist_0": "none", "right_wrist_0": "none"}, ["front"]),
    ],
)
def test_no_camera_is_dropped_or_swapped_unasked(names, given, expected):
    spec = replace(SPEC, cameras=tuple(Camera(name, 8, 8) for name in names))
    slots = ["base", "left_wrist_0", "right_wrist_0"]
    if isinstance(expected, str):
        with pytest.raises(HoneError, match=expected):
            match_cameras(spec, given, "model", slots, slots[1:])
    else:
        assert list(match_cameras(spec, given, "model", slots, slots[1:])[0].values()) == expected


@pytest.mark.parametrize("method", ["sde", "noise"])
def test_what_is_predicted_but_not_executed_gets_no_noise_and_no_score(method):
    def field(x, time):
        return x / 2, torch.zeros(*x.shape[:2], 2, 3) if method == "noise" else None

    sampler = FlowSampler(method, 4, 0.5, (0.08, 0.16), 1.0, predicted=(5, 8), executed=(2, 3))
    noise = torch.randn(6, *sampler.noise_shape)
    sample = sampler.sample(field, noise, explore=True)
    assert sample.actions.shape == sample.log_prob.shape == (6, 2, 3)
    assert_close(sampler.score(field, sample.trace)[0], sample.log_prob)
    plain = noise[:, :1] * (7 / 8) ** (4 * (1 - sample.trace["time"][..., None, None]))
    assert_close(sample.trace["start"][:, :, 2:], plain[:, :, 2:])
    assert_close(sample.trace["start"][..., 3:], plain[..., 3:])


def test_merged_lora_weights_go_through_shards_into_a_plain_model(tmp_path):
    def network():
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))

    tuned, x = network(), torch.randn(5, 4)
    Tuning("lora", lora_rank=2, lora_alpha=3).tune(tuned)
    before = tuned(x)
    for parameter in tuned.parameters():
        parameter.data += parameter.requires_grad * torch.randn_like(parameter)
    write_weights(tmp_path, merged(tuned), shard_bytes=100)
    with empty():
        plain = network()
    load_into(plain, read_weights(tmp_path), tmp_path)
    assert (tuned(x) - before).abs().max() > 0.1
    assert_close(plain(x), tuned(x))
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(HoneError, match=r"00002-of-00003\.safetensors is missing"):
        read_weights(tmp_path)
