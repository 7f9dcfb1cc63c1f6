"""Starts Genesis, which is one runtime for the whole process, and undoes its side effects."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from sims.mujoco import gl
from vla.errors import HoneError


@contextmanager
def contained() -> Iterator[None]:
    """Undo what importing Genesis and building a scene do to the rest of the process."""
    hook, path, variables = sys.excepthook, sys.path.copy(), os.environ.copy()
    stream = np.random.get_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.excepthook, sys.path[:] = hook, path
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        np.random.set_state(stream)


def start(device: torch.device) -> Any:
    """The `genesis` module, running on `device`. It stays up, so that kernels are loaded once."""
    # Every Genesis scene opens an OpenGL context. This finds a lack of one before minutes of
    # compiling, and has both renderers use one backend.
    gl.open_context(1).free()
    with contained():
        os.environ["QD_ENABLE_PYBUF"] = "0"  # Or its compiler would take over sys.stdout.
        import genesis as gs

        if gs.device is None:
            print("Starting Genesis. Its first run compiles for a few minutes.", file=sys.stderr)
            try:
                # Given a seed, it would seed Python, NumPy and torch too. Our scenes draw nothing.
                gs.init(backend=getattr(gs, device.type), logging_level=logging.ERROR)
            except (gs.GenesisException, RuntimeError) as error:
                raise HoneError(
                    f"Genesis does not start on {device.type}: {error}\n"
                    "Check the GPU's driver, or set sim.device=cpu."
                ) from error
    if gs.device.type != device.type:
        raise HoneError(
            f"Genesis already runs on {gs.device.type} in this process, and has only one device. "
            f"Set sim.device={gs.device.type}, or use another process."
        )
    return gs
