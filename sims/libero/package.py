"""The installed LIBERO: importing it with no side effects, and the files of its suites."""

import functools
import importlib
import io
import os
import pickle
import re
import runpy
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.errors import HoneError, suggest


@dataclass(frozen=True)
class LiberoTask:
    name: str
    problem: Path
    """Its BDDL file."""
    starts: Path

    @property
    def instruction(self) -> str:
        """From the name, as every evaluation takes it. The BDDL file has other words."""
        return re.sub(r"^[A-Z_]+SCENE\d+_", "", self.name).replace("_", " ")


@functools.cache
def load(assets: str) -> Path:
    """Import LIBERO, point it at `assets`, and return its folder."""
    # Without this module, robosuite opens a log in /tmp, which only its first user may write.
    sys.modules.setdefault("robosuite.macros_private", ModuleType("robosuite.macros_private"))
    with tempfile.TemporaryDirectory() as scratch:  # For the file that it would put in ~/.libero.
        os.environ["LIBERO_CONFIG_PATH"] = scratch
        libero: Any = importlib.import_module("libero.libero")
        libero._assets_path_cache = assets
        importlib.import_module("libero.libero.envs")
    return Path(libero.__file__).parent


def tasks(root: Path, suite: str, wanted: Sequence[int | str] | None) -> list[LiberoTask]:
    """The suite's tasks in LIBERO's order, or those `wanted` in theirs."""
    # Run by its path, since its package imports torch.
    suites = runpy.run_path(str(root / "benchmark" / "libero_suite_task_map.py"))["libero_task_map"]
    names = suites[suite]
    for task in wanted or ():
        if isinstance(task, int) and not 0 <= task < len(names):
            raise HoneError(f"sim.tasks: {suite} has tasks 0 to {len(names) - 1}, and no {task}.")
        if isinstance(task, str) and task not in names:
            homes = [other for other in suites if task in suites[other]]
            offer = f"Set sim.suite={homes[0]}." if homes else suggest(task, names)
            raise HoneError(f"sim.tasks: {suite} has no task {task!r}. {offer}")
    chosen = [names[task] if isinstance(task, int) else task for task in wanted or names]
    problems, starts = root / "bddl_files" / suite, root / "init_files" / suite
    return [
        LiberoTask(name, problems / f"{name}.bddl", starts / f"{name}.pruned_init")
        for name in dict.fromkeys(chosen)
    ]


@functools.cache
def read_starts(file: Path) -> NDArray[np.float64]:
    """[N, 1 + nq + nv], from the array that `torch.save` wrote. Nothing in the file is run."""
    try:
        with zipfile.ZipFile(file) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            _, shape, kind, fortran, data = _Reader(io.BytesIO(archive.read(name))).load().state
        text, encoding = data.arguments
        values = np.frombuffer(text.encode(encoding), kind.state[1] + kind.arguments[0])
        rows, columns = shape
        return values.reshape((rows, columns), order="F" if fortran else "C").astype(np.float64)
    except Exception as error:  # A damaged pickle fails in any way at all.
        raise HoneError(
            f"{file} is not an array of LIBERO's starts ({error}). Install hf-libero again."
        ) from error


class _Call:
    """Stands in for whatever a pickle names, and only notes what it was to be given."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Call]:
        return _Call
