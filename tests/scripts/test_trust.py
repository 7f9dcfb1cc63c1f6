"""A stored file has a module imported only if the user has named that."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import vla
from algos.jobs.evaluate import EvaluateConfig
from scripts import settings
from sims.twin.description import read_twin
from tests.commands import ROOT, TOY
from tests.toys import point_policy
from vla import checkpoint, trust
from vla.critics import checkpoint as critics
from vla.errors import HoneError

MODULE = """\
from dataclasses import dataclass
from pathlib import Path

from tests.toys import StateConfig

Path("imported").touch()


@dataclass
class Config(StateConfig):
    pass
"""
GYM, MANISKILL = "sims.gyms.env.GymnasiumConfig", "sims.maniskill.env.ManiSkillConfig"
SIMS = [
    {"_target_": GYM, "id": "theirs:Arm-v0"},
    {"_target_": GYM, "tasks": [{"id": "theirs:Arm-v0"}]},
    {"_target_": MANISKILL, "imports": ["theirs"]},
]


def rewrite(source, file, change):
    with safe_open(source, "pt") as stored:
        change(header := json.loads(stored.metadata()["hone"]))
    tensors = {name: tensor.clone() for name, tensor in load_file(source).items()}
    save_file(tensors, file, {"hone": json.dumps(header)})


@pytest.fixture(autouse=True)
def download(tmp_path, monkeypatch):
    """A folder on the import path, with a checkpoint and the module that it names."""
    monkeypatch.chdir(tmp_path)
    Path("theirs.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(trust.VARIABLE, "tests")
    checkpoint.save(point_policy(), "plain")
    rewrite("plain", "policy", lambda h: h["policy"]["backbone"].update(_target_="theirs.Config"))
    yield
    sys.modules.pop("theirs", None)


def test_load_imports_it_only_when_told_to():
    with pytest.raises(HoneError, match=r"policy.backbone._target_ names .* add trust=theirs"):
        vla.load("policy", trust="their")
    assert not Path("imported").exists()
    assert type(vla.load("policy", trust="theirs").config.backbone).__module__ == "theirs"
    assert os.environ[trust.VARIABLE] == "tests"


def test_a_program_that_has_imported_it_needs_to_say_no_more_nor_do_its_children():
    __import__("theirs")
    assert vla.load("policy").config == checkpoint.read("policy").config
    code = "from vla import trust; trust.require('theirs', '')"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_command_imports_it_only_when_told_to(call):
    words = ("evaluate", "checkpoint=policy", TOY[0], "episodes=1")
    assert "add trust=theirs" in call(*words).refusal
    assert not Path("imported").exists()
    assert call(*words, "trust=lab,theirs", "trust=other").summary["episodes"] == 1


def test_a_command_that_names_the_class_has_said_so(call):
    Path("mine.yaml").write_text("policy: {backbone: {_target_: theirs.Config}}")
    for words in ("experiment=mine.yaml", "policy.backbone._target_=theirs.Config"):
        sys.modules.pop("theirs", None)
        assert call("train-sim", TOY[0], words, "--check").summary


def test_no_other_stored_file_has_it_imported(call):
    named, stored = {"_target_": "theirs.Config"}, ROOT / "tests/stored/v1"
    rewrite(stored / "critic.safetensors", "critic", lambda h: h["network"].update(backbone=named))
    rewrite("plain", "spec", lambda h: h["spec"].update(named))
    Path("twin.yaml").write_text((stored / "twin/twin.yaml").read_text() + json.dumps(named)[1:-1])
    for read, path in ((critics.read, "critic"), (vla.load, "spec"), (read_twin, Path())):
        with pytest.raises(HoneError, match="add trust=theirs"):
            read(path)
    for sim in (named, {"_target_": "sims.mujoco.env.MujocoConfig", "tasks": [named]}):
        checkpoint.save(point_policy(), "notes", {"sim": sim})
        assert "add trust=theirs" in call("evaluate", "checkpoint=notes").refusal
    info = json.loads((stored / "run/run.json").read_text())
    info["config"]["sim"] = named
    Path("run").mkdir()
    Path("run/run.json").write_text(json.dumps(info))
    assert "different run" in call("train-sim", "out=run").refusal
    assert call("compare", "run", "out=compared").summary
    assert not Path("imported").exists()


@pytest.mark.parametrize("sim", SIMS)
def test_a_checkpoints_simulator_imports_only_what_the_user_names(sim):
    def composed(*words):
        line = settings.parse("evaluate", ["checkpoint=notes", *words])
        return settings.compose(EvaluateConfig, line)["sim"]

    checkpoint.save(point_policy(), "notes", {"sim": sim})
    with pytest.raises(HoneError, match=r"checkpoint's sim\..* add trust=theirs"):
        composed()
    key = next(key for key in sim if key != "_target_")
    again = {"id": "theirs:Arm-v0", "tasks": "[{id:'theirs:Arm-v0'}]", "imports": "[theirs]"}
    assert composed(f"sim.{key}={again[key]}")[key] == sim[key]
    with trust.allowing("theirs"):
        assert composed()[key] == sim[key]


def test_only_hones_packages_are_its_own(monkeypatch):
    assert trust.is_own("real.ros2.link")
    assert not trust.is_own("real.ros2.hone_ros.setup")
    Path("real").mkdir()
    Path("real/__init__.py").touch()
    monkeypatch.delitem(sys.modules, "real", raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    assert not trust.is_own("real.ros2.link")
