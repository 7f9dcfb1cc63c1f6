"""Many copies of a MuJoCo model in MuJoCo Warp, whose arrays torch shares without copies."""

import copy
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from torch import Tensor

from vla.errors import HoneError

_SPARE_WORLDS = 8
_PATIENCE = 15.0
"""Seconds after which a capture is probably compiling, and the user is told why nothing happens."""


class WarpWorlds:
    """Warp works on a stream of its own, since CUDA cannot capture torch's default one.

    Each stream waits for the other around all that Warp does. The host waits for neither.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        count: int,
        device: torch.device,
        varied: Iterable[str],
        contacts: int = 0,
    ) -> None:
        """Each world has its own of the model's `varied` fields, and room for `contacts`."""
        self._device = _open(device)
        self._stream = wp.stream_to_torch(self._device) if self._device.is_cuda else None
        model = copy.copy(model)
        # MuJoCo Warp never resets a world by itself, and refuses the flag that asks for that.
        model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
        # A row for each direction of a contact, and for equalities, joints' limits and friction.
        others = model.neq + model.jnt_limited.sum() + np.count_nonzero(model.dof_frictionloss)
        rows = contacts and int(contacts * model.geom_condim.max() + others)
        # Rows are each world's own, but contacts come from one pool. A world that takes more than
        # its share runs out of rows, and is a fault. The spare room keeps that from the others.
        pool = contacts * (count + _SPARE_WORLDS)
        with self.scope():
            try:
                self.model = mjw.put_model(model, dict.fromkeys(varied, count))
            except NotImplementedError as error:
                raise HoneError(
                    f"MuJoCo Warp cannot run this scene: {error}\n"
                    "Take that out of the arm's model, or use sim=mujoco."
                ) from error
            self.model.opt.warn_overflow = 0  # It would print from every world at every step.
            self.data = mjw.make_data(model, count, naconmax=pool, njmax=rows)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Warp's calls go inside. They see what torch did before, and torch sees what they did."""
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        with wp.ScopedDevice(self._device):
            yield
        if self._stream is not None:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)

    def of_data(self, name: str) -> Tensor:
        """A field of the data. The tensor is the array itself, which each launch overwrites."""
        return shared(getattr(self.data, name))

    def of_model(self, name: str) -> Tensor:
        return shared(getattr(self.model, name))

    def capture(self, *stages: Callable[[mjw.Model, mjw.Data], object]) -> Callable[[], None]:
        """Record `stages` as one graph, without running them. Returns what launches it."""
        notice = threading.Timer(_PATIENCE, _explain_wait)
        notice.start()
        try:
            with self.scope(), wp.ScopedCapture() as capture:
                for stage in stages:
                    stage(self.model, self.data)
        finally:
            notice.cancel()

        def launch() -> None:
            with self.scope():
                wp.capture_launch(capture.graph)

        return launch


def shared(array: Any) -> Tensor:
    """A Warp array as a tensor with the same memory. An empty one has none to share."""
    if array.size:
        return wp.to_torch(array)
    return torch.tensor(array.numpy(), device=wp.device_to_torch(array.device))


def _open(device: torch.device) -> wp.Device:
    wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)  # Else a line for each kernel.
    wp.init()
    if device.type == "cuda" and not (
        wp.is_cuda_available() and wp.is_conditional_graph_supported()
    ):
        raise HoneError(
            f"Torch can use {device}, but Warp {wp.config.version} needs a newer NVIDIA driver. "
            "Update the driver, or give sim.device=cpu."
        )
    return wp.device_from_torch(device)


def _explain_wait() -> None:
    print(
        "Loading Warp's kernels. Those of a new scene take minutes to compile, and are kept in "
        f"{wp.config.kernel_cache_dir}",
        file=sys.stderr,
    )
