"""overwrite=true replaces what Hone wrote, and nothing that a person has added or changed."""

import shutil
from pathlib import Path

import pytest

from algos.jobs import build_twin, calibrate
from algos.tracking import manifest
from tests.commands import ROOT, snapshot
from vla.errors import HoneError

STORED = ROOT / "tests/stored/v1"
SRC = f"src={STORED / 'episodes'}"


def add(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("a") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("import-dataset out=x", "x/README.md x/episodes/notes.txt x/episodes/000007.safetensors"),
        ("export-dataset out=x", "x/meta/modality.json x/meta/info.json x/videos/best/a.mp4"),
        ("export-dataset out=x format=minari", "x/data/labels.csv x/.cache/mine x/LICENSE"),
        ("export-dataset out=x.h5", "x.h5.README.md x.h5.NOTICE"),
    ],
)
def test_what_was_added_or_edited_stops_it(call, tmp_path, words, names):
    words = (*words.split(), SRC, "overwrite=true")
    assert call(*words).summary
    for name in names.split():
        add(name, " ")
    before = snapshot(tmp_path)
    refusal = call(*words).refusal
    assert "never overwritten" in refusal
    assert snapshot(tmp_path) == before
    for name in names.split():
        Path(name).unlink()
    if "x/LICENSE" not in names:
        assert all(name in refusal for name in names.split())
    if "info.json" not in names:
        assert call(*words).summary


def test_a_dataset_with_no_manifest_keeps_its_card_and_is_stopped_by_strays(call):
    shutil.copytree(STORED / "lerobot", "x")
    words = ("import-dataset", SRC, "out=x", "overwrite=true")
    for name in ("README.md", ".gitattributes", "meta/modality.json", "data/.DS_Store"):
        add(f"x/{name}", name)
    assert "x/meta/modality.json: not as Hone wrote" in call(*words).refusal
    Path("x/meta/modality.json").unlink()
    for _ in range(2):
        assert call(*words).summary["episodes"] == 1
        assert Path("x/README.previous.md").read_text() == "README.md"
        assert Path("x/.gitattributes").read_text() == ".gitattributes"
    assert len([*Path("x").glob("README*")]) == 2


def replace(out, *names):
    out.check([])
    with out.staged([]) as (new, _):
        for name in names:
            add(new.path / name, "new")


def test_a_twin_keeps_its_owners_meshes_and_edits(tmp_path):
    out = build_twin._TwinFolder(
        shutil.copytree(STORED / "twin", tmp_path / "twin"), overwrite=True
    )
    old = (out.path / "twin.yaml").read_text()
    add(out.path / "twin.before.yaml")
    add(mesh := out.path / "assets/mug.obj")
    with pytest.raises(HoneError, match=r"mug\.obj: not as Hone wrote"):
        replace(out)
    mesh.unlink()
    replace(out, "twin.yaml", "scene.xml")
    assert (out.path / "twin.previous.yaml").read_text() == old
    assert (out.path / "twin.before.yaml").read_text() == "mine"
    replace(out, "twin.yaml", "scene.xml")
    add(out.path / "twin.yaml")
    with pytest.raises(HoneError, match=r"twin\.yaml: not as Hone wrote"):
        replace(out)


def test_an_edited_calibration_is_not_replaced(tmp_path):
    out = calibrate._CalibrationFolder(tmp_path / "camera", overwrite=True)
    for _ in range(2):
        replace(out, "camera.yaml", "summary.json", "report.html")
    assert set(manifest.read(out.manifest)) == {"camera.yaml", "summary.json", "report.html"}
    add(out.path / "camera.yaml")
    with pytest.raises(HoneError, match=r"camera\.yaml: not as Hone wrote"):
        replace(out)


def test_a_version_1_manifest_knows_its_file():
    mark = manifest.read(STORED / "files.json")["summary.json"]
    assert manifest.is_unchanged(STORED / "calibration/summary.json", mark)


def test_a_board_replaces_only_a_board(call):
    assert call("print-board").summary
    assert call("print-board", "paper=letter", "overwrite=true").summary
    add("thesis.pdf", "%PDF-1.4\n/Count 1\n%%EOF")
    assert "is no board" in call("print-board", "out=thesis.pdf", "overwrite=true").refusal
