"""Messages between a pool and its workers: JSON, then the bytes of the arrays in it.

Either end may have another Python and another numpy, so nothing is pickled.
"""

import json
import socket
import struct
from typing import Any

import numpy as np

_SIZES = struct.Struct("<QQ")
"""Of the JSON and of the arrays."""
_ARRAY = "__array__"


def send(channel: socket.socket, message: object) -> None:
    data = bytearray()

    def plain(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"A worker's message cannot hold {value!r}.")
        place = {_ARRAY: [value.shape, value.dtype.str, len(data)]}
        data.extend(value.tobytes())
        return place

    text = json.dumps(message, default=plain).encode()
    channel.sendall(b"".join([_SIZES.pack(len(text), len(data)), text, data]))


def receive(channel: socket.socket) -> Any:
    """The next message. Raises EOFError if the other end has gone."""
    text, data = (_read(channel, size) for size in _SIZES.unpack(_read(channel, _SIZES.size)))

    def array(fields: dict[str, Any]) -> object:
        if _ARRAY not in fields:
            return fields
        shape, dtype, offset = fields[_ARRAY]
        return np.ndarray(shape, dtype, data, offset).copy()

    return json.loads(text, object_hook=array)


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
