"""A twin meets a real robot's file, weighed objects, and a second identification."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
import yaml

from algos.jobs import twin_gap
from algos.jobs.build_twin import _TwinFolder
from algos.twin import identification, recorded
from algos.twin.replay import ReplayResult
from algos.twin.seeding import SeedingConfig
from real.client.adapter import RobotAdapter
from real.robot import Robot
from scripts import cli
from scripts.arguments import overridden
from sims.twin import building
from sims.twin.camera_poses import ObjectEntry
from sims.twin.description import read_twin
from sims.twin.env import TwinConfig
from sims.twin.scene_edits import sheet
from tests.commands import ROOT
from tests.episodes import made_up
from tests.twins import copied
from vla.config import build
from vla.data.store import EpisodeStore
from vla.files import read_yaml


def test_the_refusal_and_the_guide_fit_a_twin_to_the_franka(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "_BATCH", 1)
    spec = RobotAdapter(build(Robot, read_yaml(ROOT / "configs/robot/franka.yaml"))).spec
    src, twin = tmp_path / "shown", copied(tmp_path)
    episode = replace(made_up(0, spec=spec), instruction="wave", success=True)
    EpisodeStore.create(src, spec).append(episode)

    def refusal(*more):
        said, words = [], (f"sim.twin={twin}", f"src={src}", f"out={tmp_path}/wide")
        assert cli.main(overridden(["widen", *words, "cluster.threads=1", *more]), said.append) == 2
        return said[0]

    settings, axes = re.search(r"sim.twin: (.*)\n.*twin.yaml: (.*)", refusal()).groups()
    guide = (ROOT / "docs/guides/robot-lab.md").read_text("utf-8")
    assert all(words in guide for words in (f"`{settings}`", f"`{axes}`", "task.instructions="))
    file = twin / "twin.yaml"
    file.write_text(yaml.safe_dump(read_yaml(file) | yaml.safe_load(axes), sort_keys=False))
    assert "has the instruction 'wave'" in refusal(*settings.split())  # So the episode was read.
    with SeedingConfig(str(twin)).build(spec) as env:
        assert env.spec == spec


@pytest.mark.parametrize("key", ["src", "co_train.src"])
def test_training_in_a_twin_names_the_settings_that_a_robots_dataset_needs(tmp_path, key):
    spec = RobotAdapter(build(Robot, read_yaml(ROOT / "configs/robot/franka.yaml"))).spec
    EpisodeStore.create(tmp_path / "shown", spec).append(made_up(0, spec=spec))
    said, twin = [], ("experiment=twin", f"sim.twin={copied(tmp_path)}", "sim.num_envs=1")
    words = (f"{key}={tmp_path}/shown", "imitation.demos_per_task=1", f"out={tmp_path}/run")
    assert cli.main(["train-sim", *twin, *words, "cluster.threads=1"], said.append) == 2
    assert re.search(r"Add to each command that has sim.twin: .*sim.max_move=0.01", said[0])


@pytest.fixture
def identify(monkeypatch):
    """`identify-twin`, on episodes that tell nothing."""
    episode = SimpleNamespace(states=np.zeros((3, 8)), success=None)
    still = ReplayResult(torch.zeros(2, 3), torch.zeros(2, 1), False, {})
    episodes = [SimpleNamespace(episode=episode)] * 4
    monkeypatch.setattr(twin_gap, "read_recorded", lambda *_, **__: episodes)
    for module in (twin_gap, identification):
        monkeypatch.setattr(module, "replay", lambda sim, twin, own, threads: [still] * len(own))
    return lambda twin: twin_gap.identify_twin(
        twin_gap.IdentifyConfig(TwinConfig(twin=str(twin)), "shown")
    )


@pytest.mark.parametrize(
    ("weighed", "varied"), [((), 4.95), (("block",), 4.95), (("block", "jar"), 1.1)]
)
def test_a_weighed_mass_is_not_fitted(identify, tmp_path, weighed, varied):
    def change(data):
        data["randomization"]["mass"] = 1.1
        for name in weighed:
            data["objects"][name] |= {"mass": 0.1625, "weighed": True}

    found = identify(folder := copied(tmp_path, change))["parameters"]
    twin = read_twin(folder)
    assert {name[5:] for name in found if "/" in name} == {"block", "jar"} - {*weighed}
    assert all(twin.objects[name].mass == 0.1625 for name in weighed)
    assert twin.randomization.mass == varied
    assert (folder / "twin.yaml").read_text().count("weighed") == len(weighed)


@pytest.mark.parametrize("mass", [None, 0.16])
def test_a_mass_in_the_scenes_file_counts_as_weighed(tmp_path, mass):
    box = trimesh.creation.box([0.04] * 3)
    skin = sheet(np.zeros((2, 2, 3), np.uint8), box.vertices[[0, 2, 6, 4]])
    shape = SimpleNamespace(hulls=[box], size=box.extents, pose=np.eye(4), skin=skin, round=False)
    thing = building._twin_object(shape, ObjectEntry((0.4, 0), mass), tmp_path, "block")
    assert (thing.mass, thing.weighed) == (mass or 0.032, bool(mass))


def test_no_identification_loses_an_earlier_file(identify, tmp_path):
    file, texts = copied(tmp_path) / "twin.yaml", []
    for number in range(3):
        texts.append(f"# Note {number}\n{file.read_text()}")
        file.write_text(texts[-1])
        identify(file.parent)
    names = ("twin.before.yaml", "twin.before.2.yaml", "twin.before.3.yaml")
    assert [file.with_name(name).read_text() for name in names] == texts
    assert not _TwinFolder(file.parent, True).why_not_replaceable()
