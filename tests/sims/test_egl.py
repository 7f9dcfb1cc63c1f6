"""Rendering on the process's own GPU. A process has one display, so each trial has a process."""

import os
import subprocess
import sys

import pytest
import torch

from sims import egl
from sims.egl import EglDevice
from tests.commands import ROOT, needed

A, B, C = (bytes([n]) * 16 for n in (1, 2, 3))
SOFTWARE = EglDevice(9)
DRAW = """
from sims import egl
from sims.mujoco import gl
{before}
context = gl.open_context(8)
from mujoco.egl import EGL_DISPLAY
from OpenGL import GL
{after}
"""


@pytest.mark.parametrize(
    ("listed", "gpus", "handle"),
    [
        pytest.param(
            [EglDevice(1, C), EglDevice(2, A), EglDevice(3, B, 0), SOFTWARE], [B], 3, id="one"
        ),
        pytest.param([EglDevice(1, A, 0), EglDevice(2, B, 1)], [B, A], 2, id="CUDA's order"),
        pytest.param([EglDevice(1, A), EglDevice(2, A, 0)], [A], 2, id="listed twice"),
        pytest.param(
            [EglDevice(1), EglDevice(2, cuda=1), EglDevice(3, cuda=0)], [C, A], 3, id="no UUIDs"
        ),
        pytest.param([EglDevice(1, cuda=0), EglDevice(2, cuda=1)], [B], None, id="unsure"),
        pytest.param([EglDevice(1, A, 0)], [], None, id="given no GPU"),
        pytest.param([SOFTWARE], [A], None, id="no NVIDIA EGL"),
    ],
)
def test_the_device_is_the_first_gpu_that_cuda_shows(listed, gpus, handle):
    assert getattr(egl.choose(listed, gpus), "handle", None) == handle


def draw(before, after, **variables):
    mine = ("PYOPENGL_PLATFORM", "MUJOCO_EGL_DEVICE_ID", "MUJOCO_GL")
    variables = {k: v for k, v in os.environ.items() if k not in mine} | variables
    command = [sys.executable, "-c", DRAW.format(before=before, after=after)]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "chooser"), [({}, "Hone"), ({"MUJOCO_EGL_DEVICE_ID": "0"}, "MuJoCo")]
)
def test_mujoco_draws_on_the_chosen_device_unless_the_user_names_one(variables, chooser):
    """EGL's last device, which is Mesa's software one, takes the part of the GPU."""
    needed(egl.devices(), "EGL")
    before = """
import mujoco.egl
egl.visible_gpus, egl.choose = lambda: [b"GPU"], lambda listed, gpus: listed[-1]
asked, own = [], mujoco.egl.create_initialized_egl_device_display
mujoco.egl.create_initialized_egl_device_display = lambda: asked.append(1) or own()
"""
    after = "assert GL.glGetString(GL.GL_RENDERER); print('MuJoCo' if asked else 'Hone')"
    assert draw(before, after, **variables) == chooser


@pytest.mark.slow
@pytest.mark.parametrize("visible", ["", "7", "GPU-0a1b2c3d"])
def test_it_draws_quietly_with_whatever_a_scheduler_sets(visible):
    needed(egl.devices(), "EGL")
    assert draw("", "print(GL.glGetString(GL.GL_RENDERER))", CUDA_VISIBLE_DEVICES=visible) != "None"


@pytest.mark.gpu
def test_each_gpu_draws_for_the_process_that_is_given_it():
    after = """
import ctypes, uuid
seen = (ctypes.c_ubyte * 16)()
from mujoco.egl import EGL
address = EGL.eglGetProcAddress("glGetUnsignedBytei_vEXT")
ctypes.CFUNCTYPE(None)(address)(0x9597, 0, seen)  # GL_DEVICE_UUID_EXT
print(uuid.UUID(bytes=bytes(seen)))
"""
    for number in range(torch.cuda.device_count()):
        uuid = str(torch.cuda.get_device_properties(number).uuid)
        assert draw("", after, CUDA_VISIBLE_DEVICES=f"GPU-{uuid}") == uuid
