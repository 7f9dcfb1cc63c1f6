"""How the kernels are compiled, and where the result is kept.

Numba's own cache lies beside the source, which may be read-only, and misses a change to any file
but that of the outermost function. This one is in the user's cache folder, under a hash of all.
"""

import ast
import functools
import hashlib
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from unittest import mock

import numba
import numpy as np
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
# Without its runtime, numba counts no references to arrays, which would take most of the time.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}


def kernel(function: F) -> F:
    """For a function that Python calls. If no folder can be written, each process compiles it."""
    with mock.patch.object(numba.config, "CACHE_LOCATOR_CLASSES", _LOCATOR, create=True):
        return cast(F, numba.njit(cache=bool(_folder()), nogil=True, **_OPTIONS)(function))


def called(function: F) -> F:
    """For a large function that only kernels call."""
    return register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: F) -> F:
    """For a small one."""
    return register_jitable(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@functools.cache
def _folder() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    code = "".join(ast.dump(ast.parse(file.read_bytes())) for file in files)
    versions = f"{platform.python_version()} {numba.__version__} {np.__version__}"
    name = hashlib.sha256((code + versions).encode()).hexdigest()[:16]
    cache = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.path.expanduser(cache), "hone", "kernels", name).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return ""
    return str(folder)


class KernelCacheLocator:
    """What numba asks of the place of its cache."""

    @classmethod
    def from_function(cls, function: object, file: str) -> "KernelCacheLocator":
        return cls()

    def ensure_cache_path(self) -> None:
        os.makedirs(_folder(), exist_ok=True)

    def get_cache_path(self) -> str:
        return _folder()

    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return "0"


_LOCATOR = f"{__name__}.{KernelCacheLocator.__name__}"
