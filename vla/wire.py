"""openpi's websocket protocol, from either end.

The server sends a map of metadata first. Then each request, a map that holds one observation, gets
a map with "actions" [horizon, A]. Messages are msgpack in binary frames; a text frame is an error.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vla.errors import HoneError, suggest
from vla.spec import Spec

MAX_BYTES = 2**26
"""The largest message."""
MAX_VALUES, MAX_KEY = 2**18, 200
"""The most values in a message's lists and maps, where an array is one, and the longest key."""
_MAX_LIST, _MAX_MAP = 2**16, 2**10
STATE, PROMPT = "state", "prompt"
PLANNED = "planned"
"""The rest of the base policy's chunk, under a residual. The client holds it, as it sees resets."""


def names(spec: Spec, keys: Mapping[str, str]) -> dict[str, str]:
    """From our names for an observation's parts to a request's. `keys` replace the usual ones."""
    ours = [*(camera.name for camera in spec.cameras), STATE]
    usual = {name: f"observation/{name}" for name in ours} | {PROMPT: PROMPT}
    if unknown := [name for name in keys if name not in usual]:
        raise HoneError(f"keys: an observation has no {unknown[0]!r}. {suggest(unknown[0], usual)}")
    chosen = usual | dict(keys)
    if twice := [key for key, count in Counter(chosen.values()).items() if count > 1]:
        raise HoneError(f"{chosen} maps two names to {twice[0]!r}. Give each its own.")
    return chosen


def pack(message: Mapping[str, Any]) -> bytes:
    import msgpack

    def array(value: np.ndarray[Any, Any]) -> dict[bytes, object]:
        about = {b"dtype": value.dtype.str, b"shape": value.shape}
        return {b"__ndarray__": True, b"data": value.tobytes(), **about}

    return bytes(msgpack.packb(message, default=array))


def unpack(data: bytes | str) -> dict[str, Any]:
    """A message's map. Arrays may hold only numbers and text, so nothing is ever unpickled."""
    import msgpack

    if len(data) > MAX_BYTES:
        raise HoneError(
            f"A message may have at most {MAX_BYTES >> 20} MB, and this has {len(data) >> 20}."
        )
    values = 0

    def counted(items: list[Any]) -> list[Any]:
        nonlocal values
        if (values := values + len(items) + 1) > MAX_VALUES:
            raise ValueError(f"it has over {MAX_VALUES:,} values outside of arrays")
        return items

    def array(pairs: Iterable[tuple[Any, Any]]) -> object:
        fields = dict(listed := counted(list(pairs)))
        if len(fields) < len(listed):
            raise ValueError("it repeats a key")
        if any(len(key) > MAX_KEY for key in fields):
            raise ValueError(f"it has a key of over {MAX_KEY:,} characters")
        if b"__npgeneric__" in fields:
            return fields[b"data"]
        if b"__ndarray__" not in fields:
            return fields
        if not isinstance(kind := fields[b"dtype"], str) or len(kind) > 32:
            raise ValueError("an array's dtype is not one")
        if (dtype := np.dtype(kind)).kind not in "biufSU":
            raise ValueError(f"it has an array of {dtype}")
        return np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])

    try:
        message = msgpack.unpackb(
            data,
            object_pairs_hook=array,
            list_hook=counted,
            max_array_len=_MAX_LIST,
            max_map_len=_MAX_MAP,
        )
        if not isinstance(message, dict):
            raise ValueError(f"it is a {type(message).__name__}")
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise HoneError(
            f"A message must be a msgpack map in a binary frame, as openpi packs it ({cause})."
        ) from error
    return message


def flatten(message: Mapping[Any, Any]) -> dict[str, Any]:
    """One level of nested maps as "outer/inner" keys, since openpi's clients send either."""
    flat: dict[str, Any] = {}
    for key, value in message.items():
        inner = value.items() if isinstance(value, Mapping) else ()
        entries = {f"{key}/{name}": item for name, item in inner} or {str(key): value}
        if twice := entries.keys() & flat.keys():
            raise HoneError(f"The message has {min(twice)!r} both nested and flat. Send one.")
        flat |= entries
    return flat
