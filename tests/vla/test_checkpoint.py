import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import vla
from tests.toys import point_policy
from vla import checkpoint
from vla.backbones.plain import PlainConfig
from vla.errors import HoneError
from vla.families.lerobot.policy import LeRobotConfig
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig


@pytest.fixture
def policy():
    policy = point_policy()
    policy.fit_statistics(3 + 2 * torch.randn(9, 2), torch.zeros(9, 2))
    return policy


@pytest.fixture
def file(policy, tmp_path):
    checkpoint.save(policy, path := tmp_path / "policy.safetensors")
    return path


def test_it_carries_its_spec_and_statistics(policy, file):
    loaded = vla.load(file)
    assert (loaded.spec, loaded.config, loaded.training) == (policy.spec, policy.config, False)
    assert np.array_equal(loaded.act({}, [4, 1], "go"), policy.act({}, [4, 1], "go"))


def test_a_run_folder_gives_its_final_checkpoint_or_else_its_latest(policy, tmp_path):
    with pytest.raises(HoneError, match="does not exist"):
        vla.load(tmp_path / "missing")
    with pytest.raises(HoneError, match="holds no checkpoint"):
        vla.load(tmp_path)
    for name in ("latest", "final"):
        checkpoint.save(policy, tmp_path / "checkpoints" / f"{name}.safetensors")
        assert checkpoint.find(tmp_path).stem == name


def test_a_file_that_is_cut_off_anywhere_is_refused(file):
    data = file.read_bytes()
    for size in (*range(0, len(data), 97), len(data) - 1):
        file.write_bytes(data[:size])
        with pytest.raises(HoneError, match="cut off"):
            vla.load(file)


def test_a_pickle_is_refused(policy, file):
    torch.save(policy.state_dict(), file)
    with pytest.raises(HoneError, match="not a safetensors file"):
        vla.load(file)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t, h: t.pop("policy/head.log_std"), r"head.log_std: needs \(2, 2\), has none"),
        (lambda t, h: t.update({"policy/spare": torch.ones(1)}), "spare: needs none"),
        (lambda t, h: t["policy/head.log_std"].fill_(torch.nan), "log_std is not finite"),
        (lambda t, h: h["policy"].update(chunk=3), "do not fit its network"),
        (lambda t, h: h.update(version=99), "version 99, .* Upgrade"),
        (lambda t, h: h.clear(), "is not a hone-checkpoint file"),
        (lambda t, h: h["policy"].update(_target_="gone.Config"), "add trust=gone"),
        (lambda t, h: h["policy"]["head"].update(hidden=[10**6] * 2), "network of 4000.* GB"),
        (lambda t, h: h["policy"]["head"].update(hidden=[10**30]), "ask for a network of"),
    ],
)
def test_loading_is_strict(file, spoil, message):
    with safe_open(file, "pt") as stored:
        header = json.loads(stored.metadata()["hone"])
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    spoil(tensors, header)
    save_file(tensors, file, {"hone": json.dumps(header)})
    with pytest.raises(HoneError, match=message):
        vla.load(file)


def test_weights_that_are_not_finite_are_never_saved(policy, file):
    good = file.read_bytes()
    policy.head.log_std.data[0, 0] = torch.inf
    with pytest.raises(HoneError, match="log_std is not finite"):
        checkpoint.save(policy, file)
    assert file.read_bytes() == good


def test_a_checkpoint_cannot_have_a_program_started(tmp_path):
    policy = point_policy()
    policy.config = LeRobotConfig(source=str(tmp_path), python="/bin/echo")
    checkpoint.save(policy, file := tmp_path / "policy.safetensors")
    with pytest.raises(HoneError, match="would start a program"):
        vla.load(file)


def test_a_checkpoint_can_be_read_by_whoever_can_read_other_files(tmp_path):
    checkpoint.save(point_policy(), file := tmp_path / "policy.safetensors")
    (other := tmp_path / "other").touch()
    assert file.stat().st_mode == other.stat().st_mode


@pytest.mark.parametrize(
    ("hidden", "message"), [((20_000, 20_000), r"1\.6 GB"), ((1,) * 10**4, "over 2,... tensors")]
)
def test_a_network_far_larger_than_its_weights_is_never_made(file, hidden, message):
    large = ModularConfig(PlainConfig(), GaussianConfig(hidden=hidden))
    with pytest.raises(HoneError, match=f"ask for a network of {message}"):
        replace(checkpoint.read(file), config=large).policy()
