"""Makes MuJoCo render on the first GPU that CUDA_VISIBLE_DEVICES gives this process.

EGL lists every GPU, in an order of its own. MuJoCo 3.3 takes the first of those, robosuite reads
CUDA's number as EGL's, and MuJoCo 4.2 cannot read a UUID in that variable. Since each also has
its own meaning for MUJOCO_EGL_DEVICE_ID, this opens the display itself, and hands it to MuJoCo.

Simulators' workers import this too, so it needs no package.
"""

import ctypes
import functools
import importlib
import os
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_int, c_void_p
from dataclasses import dataclass
from typing import Any

_PLATFORM_DEVICE, _CUDA_DEVICE, _DEVICE_UUID = 0x313F, 0x323A, 0x335C
_MOST = 64


@dataclass(frozen=True)
class EglDevice:
    """One of EGL's. None is what its driver does not tell."""

    handle: int
    uuid: bytes | None = None
    cuda: int | None = None
    """Its number in CUDA."""


def choose(listed: Sequence[EglDevice], gpus: Sequence[bytes]) -> EglDevice | None:
    """The device that is the first of `gpus`, the UUIDs of those that CUDA shows, if it is sure."""
    if not gpus:
        return None
    if same := [device for device in listed if device.uuid == gpus[0]]:
        return min(same, key=lambda device: device.cuda is None)  # Mesa may list it too.
    numbered = {device.cuda: device for device in listed if device.cuda is not None}
    # If GPUs that are hidden from CUDA have numbers too, then 0 need not be the first that is not.
    return numbered[0] if set(numbered) == set(range(len(gpus))) else None


@functools.cache
def render_on_own_gpu() -> None:
    """Call it before MuJoCo's first EGL context. Where it finds no such GPU, MuJoCo chooses."""
    if "MUJOCO_EGL_DEVICE_ID" in os.environ:
        return
    if (gpus := visible_gpus()) and (device := choose(devices(), gpus)):
        with suppress(ImportError):  # A worker's simulator need not be MuJoCo.
            render_on(device)


def render_on(device: EglDevice) -> None:
    backend: Any = importlib.import_module("mujoco.egl")
    if backend.EGL_DISPLAY is not None:  # Its contexts would be lost.
        return
    egl = backend.EGL
    handle = ctypes.cast(device.handle, egl.EGLDeviceEXT)
    with suppress(backend.error.Error):
        display = egl.eglGetPlatformDisplayEXT(_PLATFORM_DEVICE, handle, None)
        if display and egl.eglInitialize(display, None, None):
            backend.EGL_DISPLAY = display


def visible_gpus() -> list[bytes]:
    """The UUID of each GPU that CUDA shows this process, or of the GPU that a MIG part is of."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, gpu, uuids = c_int(), c_int(), []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(count)):  # Neither takes a GPU's memory.
        return []
    for number in range(count.value):
        uuid = ctypes.create_string_buffer(16)
        if cuda.cuDeviceGet(byref(gpu), number) or cuda.cuDeviceGetUuid(uuid, gpu):
            return []
        uuids.append(uuid.raw)
    return uuids


def devices() -> list[EglDevice]:
    """All that EGL lists. There are none if there is no EGL."""
    try:
        egl = ctypes.CDLL("libEGL.so.1")
    except OSError:
        return []
    egl.eglGetProcAddress.restype = c_void_p

    def ask(name: str, *arguments: Any) -> bool:
        address = egl.eglGetProcAddress(name.encode())
        done = address and ctypes.CFUNCTYPE(ctypes.c_uint)(address)(*arguments)
        egl.eglGetError()  # Or PyOpenGL would take a refusal here for one of its own.
        return bool(done)

    def describe(handle: int) -> EglDevice:
        device, number = c_void_p(handle), ctypes.c_ssize_t()
        uuid, size = ctypes.create_string_buffer(16), c_int()
        named = ask("eglQueryDeviceBinaryEXT", device, _DEVICE_UUID, 16, uuid, byref(size))
        numbered = ask("eglQueryDeviceAttribEXT", device, _CUDA_DEVICE, byref(number))
        return EglDevice(handle, uuid.raw if named else None, number.value if numbered else None)

    handles, count = (c_void_p * _MOST)(), c_int()
    if not ask("eglQueryDevicesEXT", _MOST, handles, byref(count)):
        return []
    return [describe(handle) for handle in handles[: count.value] if handle]
