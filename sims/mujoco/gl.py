"""An off-screen OpenGL context for MuJoCo, on whatever this machine has.

MuJoCo picks its own backend from `MUJOCO_GL` when it is first imported, which may be before any
code of ours runs. So the backends are imported here directly.
"""

import ctypes.util
import functools
import glob
import importlib
import os
import sys
import warnings
from typing import Any, Protocol

from sims import egl
from vla.errors import HoneError

INSTALL = "sudo apt-get install -y libegl1 libgl1 libosmesa6 libgl1-mesa-dri"
_GPUS = ("/dev/nvidia*", "/dev/dri/*", "/dev/dxg", "/dev/nvgpu*", "/dev/nvhost*")


class Context(Protocol):
    def make_current(self) -> None: ...

    def free(self) -> None: ...


@functools.cache
def backend() -> str:
    """`MUJOCO_GL` if it is set; else the platform's headless backend."""
    if chosen := os.environ.get("MUJOCO_GL", "").strip().lower():
        return chosen
    if sys.platform == "linux":
        only_osmesa = not ctypes.util.find_library("EGL") and ctypes.util.find_library("OSMesa")
        return "osmesa" if only_osmesa else "egl"
    return "cgl" if sys.platform == "darwin" else "glfw"


@functools.cache
def runs_on_cpu() -> bool:
    """Whether OpenGL would draw in software here, or not at all. No context is left current."""
    if backend() == "osmesa" or (sys.platform == "linux" and not any(map(glob.glob, _GPUS))):
        return True
    try:
        context = open_context(8)
    except HoneError:
        return True
    api: Any = importlib.import_module("OpenGL.GL")
    name = (api.glGetString(api.GL_RENDERER) or b"").lower()
    context.free()
    return any(word in name for word in (b"llvmpipe", b"softpipe", b"swrast", b"software"))


def open_context(size: int) -> Context:
    """A new context, current on the calling thread, and on the process's own GPU if it has one."""
    # Mesa's software rasteriser would spread each tiny frame over all cores, at a loss.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        if backend() not in ("egl", "osmesa", "cgl", "glfw"):
            raise ValueError("it is not one of egl, osmesa, cgl and glfw")
        base = importlib.import_module(f"mujoco.{backend()}").GLContext
        if backend() == "egl":
            egl.render_on_own_gpu()
        # Without this default, a context that fails to open prints a traceback as it is deleted.
        careful = type("GLContext", (base,), {"_context": None})
        with warnings.catch_warnings():  # LIBERO's Python may be 3.10, which has no `action`.
            warnings.simplefilter("ignore")
            context: Context = careful(size, size)
            context.make_current()
    except Exception as error:  # PyOpenGL fails in many ways when a library is missing.
        raise no_gl(error) from error
    return context


def no_gl(cause: Exception) -> HoneError:
    return HoneError(
        f"Cannot render: no OpenGL context with MUJOCO_GL={backend()} ({cause}).\n"
        f"On Debian or Ubuntu, run: {INSTALL}\n"
        "Then unset MUJOCO_GL, or set it to egl or osmesa."
    )
