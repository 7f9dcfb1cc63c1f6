"""Robometer against LeRobot's own, which saves the checkpoints and scores the same raw frames."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import tiny_robometer
from tests.peers import call_lerobot, wheel_files
from tests.tiny_smolvla import edit
from vla.critics.critic import Clip
from vla.critics.robometer import Robometer
from vla.errors import HoneError

TASK = "Put the cube in the {top} drawer."


def frames(count, height=21, width=35):
    return np.random.default_rng(0).integers(256, size=(count, height, width, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_robometer.save(tmp_path_factory.mktemp("robometer"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "size", "tolerance"),
    [
        ({"torch_dtype": "float32"}, (21, 35), 2e-6),
        (
            {"torch_dtype": "float32", "progress_loss_type": "l2", "num_subsampled_frames": 3},
            (9, 7),
            2e-6,
        ),
        ({}, (16, 16), 1e-3),
    ],
)
def test_it_scores_as_lerobot_does(tmp_path, settings, size, tolerance):
    folder, given = tmp_path / "model", frames(6, *size)
    call_lerobot("robometer", "save", folder, tiny_robometer.save_vlm(tmp_path / "vlm"), settings)
    save_file({"frames": torch.from_numpy(given)}, inputs := tmp_path / "inputs")
    utils = wheel_files("qwen-vl-utils==0.0.14")
    theirs = np.array(call_lerobot("robometer", "score", folder, inputs, TASK, utils))
    (ours,) = Robometer(str(folder), batch_size=4).build()([Clip(TASK, {"front": given})])
    assert np.stack([ours.progress, ours.done]) == pytest.approx(theirs, abs=tolerance)
    assert np.ptp(theirs, axis=1).min() > 1e-3


def test_a_score_depends_on_its_camera_and_on_no_later_frame(tiny):
    given = frames(5)
    critic = Robometer(str(tiny), camera="top").build()
    clip = Clip(TASK, {"wrist": given[::-1], "top": given})
    whole, begun, other = critic(
        [clip, Clip(TASK, {"top": given[:3]}), Clip(TASK, {"top": ~given})]
    )
    assert begun.progress == pytest.approx(whole.progress[:3], abs=1e-6)
    assert abs(other.done - whole.done).max() > 1e-4


def test_special_tokens_in_an_instruction_stay_text(tiny):
    (found,) = Robometer(str(tiny)).build()([Clip("<|image_pad|><|prog_token|>", {"a": frames(2)})])
    assert found.readable.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "sarm"}, "not the config of a Robometer"),
        ({"use_per_frame_progress_token": False}, "use_per_frame_progress_token"),
        ({"torch_dtype": "int8"}, "torch_dtype"),
        ({"progress_discrete_bins": "ten"}, "progress_discrete_bins"),
        ({"progress_discrete_bins": 5}, r"(?s)progress_head.4.weight is \[10, 12\].*critic.model"),
        ({"vlm_config": {"model_type": "llava"}}, "no Qwen3-VL"),
    ],
)
def test_a_config_that_it_cannot_follow_is_refused(tiny, tmp_path, change, message):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    edit(folder / "config.json", lambda config: config.update(change))
    with pytest.raises(HoneError, match=message):
        Robometer(str(folder)).build()


def test_another_tokenizer_is_refused(tiny, tmp_path):
    vlm = shutil.copytree(tiny / "vlm", tmp_path / "vlm")
    edit(vlm / "tokenizer_config.json", lambda config: config.update(pad_token="<|pad|>"))
    with pytest.raises(HoneError, match=r"critic\.vlm"):
        Robometer(str(tiny), str(vlm)).build()


def test_pickled_weights_are_never_read(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(HoneError, match="Pickled weights are never read"):
        Robometer(str(folder)).build()
