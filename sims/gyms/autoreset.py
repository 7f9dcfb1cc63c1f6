"""Keeping an episode's last observation from a reset in the same step.

Gymnasium hands that on by reference. If an environment writes each observation into one array, the
reset overwrites it.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from numpy.typing import NDArray

from sims.gyms.keys import Leaves
from vla.errors import HoneError


def protect(env: Any) -> Any:
    """`env`, changed wherever possible so that a same-step reset overwrites no observation."""
    if isinstance(env, VectorWrapper):
        env.env = protect(env.env)
    elif isinstance(env, SyncVectorEnv):
        env.autoreset_mode = AutoresetMode.NEXT_STEP
        for own in env.envs:
            protect(own)
    elif isinstance(env, AsyncVectorEnv) and resets_in_step(env):
        env.close()  # Its workers were given the mode as they started.
        kept = {name: getattr(env, name) for name in ("shared_memory", "copy", "context", "daemon")}
        return AsyncVectorEnv(env.env_fns, autoreset_mode=AutoresetMode.DISABLED, **kept)
    elif isinstance(env, gymnasium.Wrapper):
        protect(env.env)
        if not type(env).__module__.startswith("gymnasium."):  # None of its own does so.
            env.env.step = partial(_copying_last, env.env.step)  # type: ignore[method-assign]
    return env


def resets_in_step(env: Any) -> bool:
    """Whether a vector environment resets in the step that ends an episode."""
    if isinstance(core := env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        mode = core.autoreset_mode
    else:
        mode = env.metadata.get("autoreset_mode")
    return bool(getattr(mode, "value", mode) == "SameStep")


class OverwriteCheck:
    """For an environment that resets out of reach. Its last observation may equal the next first by
    chance, but if that array then goes on changing, it is the one that it writes into."""

    def __init__(self, id: str) -> None:
        self._id = id
        self._suspects: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def ended(self, last: Leaves, first: Leaves) -> None:
        arrays = {key: own for key, own in last.items() if isinstance(own, np.ndarray)}
        same = [key for key, own in arrays.items() if np.array_equal(own, first.get(key, ()))]
        if arrays and all(np.may_share_memory(own, first.get(k)) for k, own in arrays.items()):
            raise self._overwritten()
        self._suspects = [(arrays[key], arrays[key].copy()) for key in same]

    def stepped(self) -> None:
        if any(not np.array_equal(*pair) for pair in self._suspects):
            raise self._overwritten()

    def _overwritten(self) -> HoneError:
        return HoneError(
            f"{self._id} resets in the step that ends an episode, and overwrites its last "
            "observation in doing so. Have it return a copy of its array, or choose another "
            "auto-reset mode in sim.kwargs."
        )


def _copying_last(step: Callable[[Any], tuple[Any, ...]], action: Any) -> Any:
    """`step(action)`, copied if it is an ending."""
    result = step(action)
    return _copied(result) if any(map(_holds, result[2:-1])) else result


def _holds(flag: Any) -> bool:
    return flag if isinstance(flag, bool) else bool(np.any(flag))


def _copied(value: Any) -> Any:
    """A copy of its arrays and containers. An info may hold other objects that cannot be copied."""
    if isinstance(value, Mapping):
        return {key: _copied(own) for key, own in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value
