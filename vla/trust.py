"""Which modules a config may import. Importing one runs its code.

Hone's own are allowed, and so are those that the user has named. The latter are listed in an
environment variable, so that every process of a run inherits the list.
"""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vla.errors import HoneError

VARIABLE = "HONE_TRUST"
"""Comma-separated module names. A package includes its submodules."""
FOLDER_VARIABLE = "HONE_MODULE_FOLDER"
"""Set by `search_working_folder`, for the processes that do not inherit `sys.path`."""
_PACKAGES = ("vla", "sims", "algos", "real")
_ROOT = Path(__file__).resolve().parents[1]


def is_own(module: str) -> bool:
    """Whether importing it runs only Hone's code, whatever else is on the import path."""
    parts = module.split(".")
    if parts[0] not in _PACKAGES or not is_name(module):
        return False
    spec = importlib.util.find_spec(parts[0])
    if not (spec and spec.origin and Path(spec.origin).resolve().parents[1] == _ROOT):
        return False
    above = (_ROOT.joinpath(*parts[:depth]) for depth in range(1, len(parts)))
    return all(os.path.isfile(folder / "__init__.py") for folder in above)


def is_name(module: str) -> bool:
    return all(part.isidentifier() and part != "__main__" for part in module.split("."))


def allows(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in _listed()) or is_own(module)


def require(module: str, key: str) -> None:
    """Raise unless `module` may be imported. `key` is the setting that names it."""
    if not allows(module):
        raise HoneError(
            f"{key} names the module {module!r}, which is not Hone's, and importing it would run "
            f"its code. If you trust it, add trust={module} to the command. In Python, import it "
            f"first, or give vla.load trust={module!r}."
        )
    search_working_folder(module)


def search_working_folder(module: str) -> None:
    """If this allowed module is in the working folder, put that at the end of the import path.

    Not otherwise, or a downloaded folder could stand in for a library's optional imports.
    """
    package, folder = module.partition(".")[0], os.getcwd()
    if package in _PACKAGES or not _holds(folder, package):
        return
    # An editable install is searched after the whole path, so a user's algos/ would shadow Hone's.
    first = [str(_ROOT)] * any(_holds(folder, name) for name in _PACKAGES)
    sys.path += [path for path in (*first, folder) if path not in sys.path]
    os.environ[FOLDER_VARIABLE] = folder


def _holds(folder: str, name: str) -> bool:
    return os.path.isfile(f"{folder}/{name}.py") or os.path.isdir(f"{folder}/{name}")


def allow(modules: Iterable[str]) -> None:
    """Allow them from now on, in this process and in those that it starts."""
    if new := [module for module in modules if is_name(module) and not allows(module)]:
        os.environ[VARIABLE] = ",".join(dict.fromkeys([*_listed(), *new]))


@contextmanager
def allowing(modules: str | Iterable[str]) -> Iterator[None]:
    """Allow them, and whatever is allowed within the block, until it ends."""
    before = os.environ.get(VARIABLE)
    names = _split(modules if isinstance(modules, str) else ",".join(modules))
    if wrong := [name for name in names if not is_name(name)]:
        raise HoneError(f"trust takes module names, as in trust=mine,lab.arms, not {wrong[0]!r}.")
    allow(names)
    try:
        yield
    finally:
        os.environ.pop(VARIABLE, None)
        os.environ.update({} if before is None else {VARIABLE: before})


def _listed() -> list[str]:
    return _split(os.environ.get(VARIABLE, ""))


def _split(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := part.strip())]
