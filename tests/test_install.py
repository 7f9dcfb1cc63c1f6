"""Hone outside the checkout. Its dependencies are borrowed from this environment, to save time."""

import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.commands import ROOT, TINY

pytestmark = [pytest.mark.slow, pytest.mark.long]
PACKAGES = dict.fromkeys(("vla", "sims", "algos", "real"), "")
PACKAGES |= dict.fromkeys(("scripts", "configs"), "hone_vla/")
PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    who = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "-m", "Test")):
        run("git", *who, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, f"git+{clone.as_uri()}", cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_no_other(clone, wheel):
    expected = {
        f"{prefix}{file.relative_to(clone)}"
        for name, prefix in PACKAGES.items()
        for file in (clone / name).rglob("*")
        if file.is_file() and file.suffix != ".sh" and "hone_ros" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.heavy)])
def test_the_installed_command_trains(clone, wheel, tmp_path, source):
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    python, hone = (tmp_path / "venv" / "bin" / name for name in ("python", "hone"))
    # A folder named in a .pth file is searched, but not its own, which lead to the checkout.
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = wheel if source == "wheel" else f"git+{clone.as_uri()}"
    run(python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", target, cwd=tmp_path)

    where = run(python, "-c", "import vla; print(vla.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(site)
    summary = json.loads(run(hone, "train-sim", *TINY, "experiment=ppo", cwd=tmp_path))
    assert summary["episodes"] == 72
    commit = json.loads((tmp_path / "runs" / "ppo-seed0" / "run.json").read_text())["commit"]
    assert commit == (
        None if source == "wheel" else run("git", "rev-parse", "HEAD", cwd=clone)[:40]
    )
