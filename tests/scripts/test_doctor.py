import ctypes.util
import importlib.util
import sys

import pytest

from scripts import doctor
from tests.commands import TINY, hone, needed
from vla.errors import HoneError

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux's GL")]
NO_DRIVER = {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": "/no/driver.json"}


@pytest.mark.parametrize("backend", ["", "osmesa"])
@pytest.mark.long
def test_a_sound_machine_passes(backend):
    needed(not backend or ctypes.util.find_library("OSMesa"), "libosmesa6")
    done = hone("doctor", MUJOCO_GL=backend)
    assert done.returncode == 0, done.stdout
    assert f"ok   renderer    {backend}" in done.stdout
    for name in ("Warp", "ManiSkill", "Genesis", "LIBERO", "Meta-World", "Ray"):
        assert f"   {name}  " in done.stdout


@pytest.mark.parametrize("name", ["libero", "metaworld"])
def test_a_simulator_that_is_not_set_up_gets_its_command(monkeypatch, tmp_path, name):
    monkeypatch.setenv("HONE_SIM_HOME", str(tmp_path))
    with pytest.raises(HoneError, match=f"hone setup-sim {name}"):
        getattr(doctor, name)()


@pytest.mark.parametrize(
    ("name", "module"),
    [("warp", "mujoco_warp"), ("maniskill", "mani_skill"), ("genesis", "genesis"), ("ray", "ray")],
)
def test_what_is_not_installed_gets_its_extra(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(HoneError, match=rf'pip install ".\[{name}\]"'):
        getattr(doctor, name)()


def test_maniskill_without_a_vulkan_driver_gets_the_fix(monkeypatch):
    needed(importlib.util.find_spec("mani_skill"), "the extra maniskill")
    monkeypatch.setenv("VK_ICD_FILENAMES", "/no/driver.json")
    with pytest.raises(HoneError, match=r"(?s)no Vulkan device.*unset VK_ICD_FILENAMES"):
        doctor.maniskill()


@pytest.mark.long
def test_a_broken_renderer_fails_with_its_fix_and_the_rest_is_still_checked():
    done = hone("doctor", **NO_DRIVER)
    assert done.returncode == 1
    assert "FAIL renderer" in done.stdout
    assert "apt-get install" in done.stdout
    assert "ok   text model" in done.stdout


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param(NO_DRIVER, id="no driver"),
        pytest.param(NO_DRIVER | {"MUJOCO_GL": ""}, id="no driver, nothing chosen"),
        pytest.param({"MUJOCO_GL": "elg"}, id="mistyped"),
        pytest.param({"MUJOCO_GL": "glfw", "DISPLAY": "", "WAYLAND_DISPLAY": ""}, id="no screen"),
        pytest.param({"MUJOCO_GL": "egl", "PYOPENGL_PLATFORM": "osmesa"}, id="two minds"),
    ],
)
def test_training_without_gl_gets_one_message(tmp_path, variables):
    done = hone("train-sim", *TINY, cwd=tmp_path, **variables)
    assert done.returncode == 2, done.stderr
    assert done.stderr.startswith("hone: Cannot render")
    assert "apt-get install" in done.stderr
    assert len(done.stderr.splitlines()) <= 4, done.stderr
    assert not list(tmp_path.iterdir())
