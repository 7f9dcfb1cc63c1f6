"""Against LeRobot's own policies and processors, in both directions."""

import json
import os
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import tiny_pi
from tests.commands import ROOT
from tests.peers import lerobot_python
from tests.tiny_pi import ARM, HORIZON, actions, assert_near, build, edit, export, train
from vla.errors import HoneError
from vla.families.pi import images
from vla.families.pi.hf import PiTransformersLayout
from vla.families.pi.layout import SLOTS
from vla.pretrained.tuning import Tuning

pytestmark = [pytest.mark.slow, pytest.mark.long]
FAMILIES = ("pi0", "pi05")


def played(process, file):
    printed = ""
    while (line := process.stdout.readline()) != "Played\n":
        assert line, printed
        printed += line
    assert "Could not load" not in printed  # It would go on with random weights.
    return load_file(file)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, seen = tmp_path_factory.mktemp("lerobot"), tiny_pi.observation()
    save_file(seen.images | {"state": seen.state, "noise": tiny_pi.NOISE}, root / "inputs")
    given = {
        "sizes": tiny_pi.TINY,
        "vocabulary": tiny_pi.VOCABULARY,
        "names": ARM.action.names,
        "statistics": tiny_pi.STATISTICS,
        "instructions": seen.instructions,
    }
    (root / "given.json").write_text(json.dumps(given))
    tokenizer = tiny_pi.tokenizer()
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained(root / "tokenizer")
    for family in FAMILIES:
        (base := root / f"base-{family}").mkdir()
        save_file(tiny_pi.weights(family), base / "model.safetensors")
    return root


@pytest.fixture(scope="module")
def lerobot(root):
    """One process for all, since it takes seconds to start."""
    command = [lerobot_python(), "-I", ROOT / "tests" / "lerobot_pi.py", root]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, **pipes, env=variables, text=True) as process:
        yield process
        process.kill()


@pytest.fixture(scope="module")
def theirs(root, lerobot):
    return played(lerobot, root / "saved.safetensors")


def as_published_base(root, family, folder):
    """As lerobot/pi0_base is: openpi's names, pretraining's cameras, and no statistics."""
    shutil.copytree(root / "saved" / family, folder)
    shutil.copy(root / f"base-{family}" / "model.safetensors", folder)
    inputs = {f"observation.images.{s}": {"type": "VISUAL", "shape": [3, 224, 224]} for s in SLOTS}
    edit(
        folder / "config.json",
        input_features=inputs | {"observation.state": {"type": "STATE", "shape": [32]}},
        output_features={"action": {"type": "ACTION", "shape": [32]}},
        empty_cameras=0,
    )
    for file in folder.glob("policy_*processor.json"):
        steps = json.loads(file.read_text())["steps"]
        for step in steps:
            if "state_file" in step:
                (folder / step.pop("state_file")).unlink()
                step["config"]["features"] = {}
        edit(file, steps=steps)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_what_it_saves_loads(root, theirs, family):
    policy = build(family, root / "saved" / family)
    assert (policy.chunk, policy.horizon) == (4, HORIZON)
    assert_near(actions(policy), theirs[family][:, :4])


def test_it_loads_our_exports(root, lerobot, theirs, tmp_path):
    (root / "exports").mkdir()
    ours = {}
    for family, mode, relative_to in (("pi0", "lora", None), ("pi05", "full", "joint_positions")):
        tuned = build(family, root / "saved" / family, tuning=Tuning(mode), steps=3)
        base = as_published_base(root, family, tmp_path / family)
        with pytest.raises(HoneError, match=r"no statistics.*policy\.statistics=fresh"):
            build(family, base)
        other = Tuning("lora" if mode == "full" else "full")
        moved = build(family, base, tuning=other, statistics="fresh", relative_to=relative_to)
        moved.fit_demonstrations(tiny_pi.episodes())
        for name, policy in ((f"tuned-{family}", tuned), (f"moved-{family}", moved)):
            ours[name] = actions(train(policy))
            assert_near(actions(build(family, export(policy, root / "exports" / name))), ours[name])
    print("exports", file=lerobot.stdin, flush=True)
    for name, again in played(lerobot, root / "exports.safetensors").items():
        assert_near(ours.pop(name), again[:, :4])
    assert not ours


def test_a_missing_camera_is_refused(root, theirs):
    with pytest.raises(HoneError, match="needs the camera 'wrist'"):
        build("pi0", root / "saved" / "pi0", cameras={"wrist": "none"})


@pytest.mark.parametrize("resize", ["corner", "stretch"])
def test_frames_are_resized_as_transformers_image_processors_do(root, theirs, resize):
    assert PiTransformersLayout(root / resize, {"vlm_config": {}}).settings.resize == resize
    for name, frames in tiny_pi.observation().images.items():
        torch.testing.assert_close(images.prepare(frames, 224, resize), theirs[f"{resize} {name}"])
