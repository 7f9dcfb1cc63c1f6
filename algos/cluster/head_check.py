"""Whether a Ray head answers. Ray itself would go on trying for many minutes."""

import socket
from urllib.parse import urlsplit

_SECONDS = 10


def require_head(address: str) -> None:
    """Raise ConnectionError or ValueError unless something listens at HOST:PORT."""
    if address == "auto":
        from ray._private.utils import read_ray_address

        if not (address := read_ray_address() or ""):
            return  # Ray looks among this machine's processes, and is quick to say no.
    parts = urlsplit(f"//{address}")
    if not parts.hostname or not parts.port:
        raise ValueError("that is not HOST:PORT.")
    try:
        socket.create_connection((parts.hostname, parts.port), _SECONDS).close()
    except OSError as error:
        raise ConnectionError(f"nothing answers at {address} ({error}).") from error
