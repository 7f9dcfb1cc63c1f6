"""The error that Hone raises for anything a user can put right."""

import difflib
import importlib.util
from collections.abc import Iterable


class HoneError(Exception):
    """Bad input or a fault in the surroundings. The message names the cause and the fix.

    Commands print it without a traceback. Any other exception is a bug.
    """


class UnreachableError(HoneError):
    """A server has stopped answering. A run saves where it is before it stops for this."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether Python, NumPy or torch could not allocate. By name, so as not to import torch."""
    by_torch = type(error).__name__ == "OutOfMemoryError" or "DefaultCPUAllocator" in str(error)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and by_torch)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known` to `word`, or else lists them."""
    choices = list(known)
    if near := difflib.get_close_matches(word, choices, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from: {', '.join(map(repr, choices))}." if choices else "There are none."


def require_extra(extra: str, *modules: str) -> None:
    """Raise unless `modules`, which the optional dependency `extra` brings, are installed."""
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise HoneError(
            f'This needs {missing[0]}, of the extra "{extra}". '
            f'In your clone of Hone, run: pip install ".[{extra}]"'
        )
