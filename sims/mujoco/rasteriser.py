"""A second software rasteriser, for threads that would otherwise wait for the first.

Mesa's llvmpipe lets one thread of an EGL display rasterise at a time. MuJoCo opens the display of
a device, and Mesa's surfaceless platform offers one more.
"""

import ctypes
import importlib
from typing import Any

from sims.mujoco import gl

_SURFACELESS = 0x31DD


class _Context:
    def __init__(self, backend: Any) -> None:
        self._egl = egl = backend.EGL
        self._display = egl.eglGetPlatformDisplayEXT(_SURFACELESS, None, None)
        egl.eglInitialize(self._display, None, None)
        configs, count = (egl.EGLConfig * 1)(), ctypes.c_long()
        egl.eglChooseConfig(self._display, backend.EGL_ATTRIBUTES, configs, 1, count)
        self._handle = egl.eglCreateContext(self._display, configs[0], egl.EGL_NO_CONTEXT, None)

    def make_current(self) -> None:
        self._bind(self._handle)

    def free(self) -> None:
        self._bind(self._egl.EGL_NO_CONTEXT)
        self._egl.eglDestroyContext(self._display, self._handle)
        self._egl.eglReleaseThread()

    def _bind(self, handle: object) -> None:
        nothing = self._egl.EGL_NO_SURFACE
        self._egl.eglMakeCurrent(self._display, nothing, nothing, handle)


def second(context: gl.Context) -> gl.Context:
    """In place of `context`, which is current. It is kept unless the other draws just the same."""
    if gl.backend() != "egl" or not (usual := _renderer()).startswith(b"llvmpipe"):
        return context
    backend: Any = importlib.import_module("mujoco.egl")
    try:
        other = _Context(backend)
        other.make_current()
    except backend.error.Error:  # This Mesa has no such platform.
        return context
    if _renderer() == usual:
        context.free()
        return other
    other.free()
    context.make_current()
    return context


def _renderer() -> bytes:
    api: Any = importlib.import_module("OpenGL.GL")
    return api.glGetString(api.GL_RENDERER) or b""
