"""A user's modules in the folder where they run `hone`, with no PYTHONPATH."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.arguments import overridden
from tests.commands import PRACTICE, ROOT, TOY
from vla import trust

MINE = """\
from dataclasses import dataclass

import tests.gyms
from tests.toys import StateConfig


@dataclass
class Config(StateConfig):
    pass
"""
HONE = """\
import importlib.machinery, sys

class Editable:
    def find_spec(name, path=None, target=None):
        return None if path else importlib.machinery.PathFinder.find_spec(name, [{root!r}])

sys.meta_path.append(Editable)
from scripts.cli import main
sys.exit(main())
"""
"""The `hone` script of an editable install: Hone is found only after the whole import path."""
OWN = "policy.backbone._target_=mine.Config"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The user's folder, in which each of Hone's package names is taken."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/hone.py").write_text(HONE.format(root=str(ROOT)))
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    Path("mine.py").write_text(MINE)
    for name in ("algos/__init__.py", "vla.py", "sims/arm.py", "real/__init__.py", "scripts/go.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("raise SystemExit('the wrong module was imported')")


def hone(*words, **variables):
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYOPENGL_PLATFORM")}
    command = [sys.executable, "../bin/hone.py", *overridden(words)]
    return subprocess.run(command, env=env | variables, capture_output=True, text=True)


def summary(*words, **variables):
    done = hone(*words, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
def test_the_learners_process_finds_it_and_a_checkpoint_needs_trust():
    words = ("algo=residual", "algo.episodes=3", "out=run")
    assert summary("train-sim", *PRACTICE, OWN, *words)["episodes"] == 3
    assert "add trust=mine" in hone("evaluate", "checkpoint=run", "episodes=2").stderr
    assert summary("evaluate", "checkpoint=run", "episodes=2", "trust=mine")["episodes"] == 2


@pytest.mark.slow
def test_a_simulators_worker_process_finds_it():
    words = ("sim=gymnasium", "sim.id=mine:Test/Dot-v0", "sim.workers.count=1", "checks=[shapes]")
    assert summary("check-sim", *words)["passed"] == ["shapes"]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("words", ["cluster=collocated cluster.slots=1", "-m seed=0,1"])
def test_ray_workers_and_a_sweeps_runs_find_it(words):
    if "cluster" in words:
        pytest.importorskip("ray")
    assert summary("train-sim", *TOY, OWN, "algo.iterations=1", *words.split())


def test_their_packages_do_not_shadow_hones_on_pythonpath_either():
    Path("scripts/go.py").unlink()
    Path("scripts").rmdir()  # An installed command is hone_vla.scripts, which is never shadowed.
    done = hone("inspect-dataset", f"src={ROOT}/tests/stored/v1/episodes", PYTHONPATH=".")
    assert done.returncode == 0, done.stderr


def test_the_folder_is_searched_only_once_a_trusted_module_is_there(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv(trust.FOLDER_VARIABLE, "")
    with trust.allowing(["mine", "elsewhere"]):
        for module in ("algos.config", "elsewhere"):
            trust.require(module, "")
        assert os.getcwd() not in sys.path
        trust.require("mine", "")
    assert sys.path[-1] == os.getcwd()
