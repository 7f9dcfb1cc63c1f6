"""Messages between a process and its child: JSON, then the data of the arrays and bytes in it.

Either end may have another Python and another numpy, so nothing is pickled. An end that exchanges
no arrays needs no numpy.
"""

import json
import socket
import struct
from typing import Any

_SIZES = struct.Struct("<QQ")
"""Of the JSON and of the data."""
_ARRAY, _BYTES = "__array__", "__bytes__"


def send(channel: socket.socket, message: object) -> None:
    data = bytearray()

    def plain(value: object) -> object:
        if isinstance(value, bytes):
            data.extend(value)
            return {_BYTES: [len(data) - len(value), len(data)]}
        import numpy as np

        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"A message cannot hold {value!r}.")
        place = {_ARRAY: [value.shape, value.dtype.str, len(data)]}
        data.extend(value.tobytes())
        return place

    text = json.dumps(message, default=plain).encode()
    channel.sendall(b"".join([_SIZES.pack(len(text), len(data)), text, data]))


def receive(channel: socket.socket) -> Any:
    """The next message. Raises EOFError if the other end has gone."""
    text, data = (_read(channel, size) for size in _SIZES.unpack(_read(channel, _SIZES.size)))

    def restore(fields: dict[str, Any]) -> object:
        if _BYTES in fields:
            return bytes(memoryview(data)[slice(*fields[_BYTES])])
        if _ARRAY not in fields:
            return fields
        import numpy as np

        shape, dtype, offset = fields[_ARRAY]
        return np.ndarray(shape, dtype, data, offset).copy()

    return json.loads(text, object_hook=restore)


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
