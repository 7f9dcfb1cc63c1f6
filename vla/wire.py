"""openpi's websocket protocol, from either end.

The server sends a map of metadata first. Then each request, a map that holds one observation, gets
a map with "actions" [horizon, A]. Messages are msgpack in binary frames; a text frame is an error.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vla.errors import HoneError, suggest
from vla.spec import Spec
from vla.transforms import Rename

MAX_BYTES = 2**26
"""Of one message."""
STATE, PROMPT = "state", "prompt"
PLANNED = "planned"
"""What is left of the chunk of a residual's base. The client holds it, so it knows of resets."""


def names(spec: Spec, keys: Mapping[str, str]) -> Rename:
    """From our names for an observation's parts to a request's. `keys` replace the usual ones."""
    ours = [*(camera.name for camera in spec.cameras), STATE]
    usual = {name: f"observation/{name}" for name in ours} | {PROMPT: PROMPT}
    if unknown := [name for name in keys if name not in usual]:
        raise HoneError(f"keys: an observation has no {unknown[0]!r}. {suggest(unknown[0], usual)}")
    return Rename(usual | dict(keys))


def pack(message: Mapping[str, Any]) -> bytes:
    import msgpack

    def array(value: np.ndarray[Any, Any]) -> dict[bytes, object]:
        about = {b"dtype": value.dtype.str, b"shape": value.shape}
        return {b"__ndarray__": True, b"data": value.tobytes(), **about}

    return bytes(msgpack.packb(message, default=array))


def unpack(data: bytes | str) -> dict[str, Any]:
    """A message's map. Arrays may hold only numbers and text, so nothing is ever unpickled."""
    import msgpack

    def array(fields: dict[Any, Any]) -> object:
        if b"__npgeneric__" in fields:
            return fields[b"data"]
        if b"__ndarray__" not in fields:
            return fields
        if (dtype := np.dtype(fields[b"dtype"])).kind not in "biufSU":
            raise ValueError(f"it has an array of {dtype}")
        return np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])

    try:
        message = msgpack.unpackb(data, object_hook=array)
        if not isinstance(message, dict):
            raise ValueError(f"it is a {type(message).__name__}")
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise HoneError(
            f"A message must be a msgpack map in a binary frame, as openpi packs it ({error!r})."
        ) from error
    return message


def flatten(message: Mapping[Any, Any]) -> dict[str, Any]:
    """One level of nested maps as "outer/inner" keys, since openpi's clients send either."""
    flat: dict[str, Any] = {}
    for key, value in message.items():
        inner = value.items() if isinstance(value, Mapping) else ()
        flat |= {f"{key}/{name}": item for name, item in inner} or {str(key): value}
    return flat
