import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from sims.mujoco.env import MujocoConfig
from tests.commands import ROOT, TINY, hone, needed

os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["HONE_TRUST"] = "tests"  # Their checkpoints name their own toys.
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.register_profile("fuzz", settings.get_profile("quick"), max_examples=500)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--heavy", action="store_true", help="run the tests that CI has no time for too"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("heavy") and "heavy" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("heavy")])
        items[:] = [item for item in items if not item.get_closest_marker("heavy")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Faster for such small networks, and far faster on a busy machine.


@pytest.fixture(autouse=True)
def _no_module_folder():
    """A command that ran in this process must not leave its folder on the next test's path."""
    yield
    if (folder := os.environ.pop("HONE_MODULE_FOLDER", None)) in sys.path and folder != str(ROOT):
        sys.path.remove(folder)


@pytest.fixture(scope="session")
def env():
    """The default suite in the real simulator. Tests reset it before they use it."""
    with MujocoConfig(num_envs=12).build(2) as built:
        yield built


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The folder of a finished run in the real simulator. Tests copy it before they change it."""
    out = tmp_path_factory.mktemp("runs") / "tiny"
    done = hone("train-sim", *TINY, f"out={out}")
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="session")
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return needed(next(filter(None, map(shutil.which, names)), None), "chromium on the PATH")


@pytest.fixture(scope="session")
def outside():
    """A folder of public datasets, which is not part of Hone. HONE_TEST_DATA may name it."""
    folder = Path(os.environ.get("HONE_TEST_DATA", ROOT.parent / "shared" / "outside"))
    return folder if folder.is_dir() else pytest.skip("needs the public datasets")
