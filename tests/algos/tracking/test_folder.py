import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from algos.supervised.trainer import FitConfig
from algos.tracking.folder import RunFolder
from tests.commands import ROOT
from vla.config import Texts
from vla.data.dataset import MissingFramesError
from vla.errors import HoneError, UnreachableError
from vla.files import read_json, write_json


@pytest.mark.parametrize("kind", [HoneError, MissingFramesError, UnreachableError])
def test_bad_input_of_any_kind_leaves_nothing_to_refuse_the_mended_command(tmp_path, kind):
    with pytest.raises(kind), RunFolder(str(tmp_path / "run"), "fit", FitConfig()):
        raise kind("Mend it.")
    assert not list(tmp_path.iterdir())


@dataclass
class Job:
    src: Texts | None = None
    sim: dict[str, str] = field(default_factory=dict)


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {"own": "episodes", "theirs": "lerobot", "twin": "twin"}.items():
        shutil.copytree(ROOT / "tests/stored/v1" / source, name)
    return Job(("own", "theirs"), {"twin": "twin"})


def begin(job, out="run"):
    RunFolder(out, "fit", job).close()


def flip(name):
    data = bytearray(Path(name).read_bytes())
    data[len(data) // 2] ^= 1
    Path(name).write_bytes(data)


@pytest.mark.parametrize(
    ("change", "name", "key"),
    [
        (flip, "own/episodes/000000.safetensors", "src"),
        (os.remove, "own/episodes/000000.safetensors", "src"),
        (Path.touch, Path("own/episodes/000001.safetensors"), "src"),
        (flip, "theirs/data/chunk-000/file-000.parquet", "src"),
        (flip, "twin/twin.yaml", "sim.twin"),
        (flip, "twin/assets/table.png", "sim.twin"),
    ],
)
def test_a_run_is_not_resumed_or_finished_on_inputs_that_have_changed(inputs, change, name, key):
    begin(inputs)
    Path("run/summary.json").write_text("{}")
    change(name)
    with pytest.raises(HoneError, match=f"The files of {key}= have changed since run began"):
        begin(inputs)


def test_what_is_not_an_inputs_content_may_change(inputs):
    begin(inputs, "theirs/run")
    for name in ("own/notes.txt", "theirs/README.md", "theirs/.DS_Store", "twin/report.html"):
        Path(name).write_text("mine")
    shutil.copytree("twin", "copy", copy_function=shutil.copy)
    begin(Job("own"), "theirs/another")
    begin(replace(inputs, sim={"twin": "copy"}), "theirs/run")


def test_a_run_with_no_fingerprints_resumes_and_is_then_held_to_its_inputs(inputs):
    begin(inputs)
    info = read_json(index := Path("run/run.json"))
    del info["inputs"]
    write_json(index, info)
    begin(inputs)
    flip("twin/twin.yaml")
    with pytest.raises(HoneError, match="have changed since"):
        begin(inputs)


def test_a_huge_input_is_sampled(tmp_path):
    with (file := tmp_path / "huge.hdf5").open("wb") as data:
        data.truncate(2**38)  # Sparse. Reading it all would take minutes.
        begin(job := Job(str(file)), out := str(tmp_path / "run"))
        os.pwrite(data.fileno(), b"x", 2**37)
    with pytest.raises(HoneError, match="have changed since"):
        begin(job, out)
