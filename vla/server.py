"""A policy behind openpi's websocket protocol."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from http import HTTPStatus
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from vla import wire
from vla.agents.residual import Residual
from vla.config import dump
from vla.errors import HoneError, require_extra
from vla.planning.hierarchical import HierarchicalPolicy
from vla.policy import Policy
from vla.spec import Spec

if TYPE_CHECKING:
    from websockets.http11 import Request, Response
    from websockets.sync.server import Server, ServerConnection

MAX_PROMPT = 10_000
"""The most characters in a prompt."""
_MAX_RECEIVED = 8 * wire.MAX_BYTES
"""A message is held whole before it can be refused. Beyond this, its connection is closed."""
_MAX_ERROR = 2000
_LOG = logging.getLogger(__name__)


class PolicyServer:
    """Any number of clients may connect. The policy answers one request at a time."""

    def __init__(self, policy: Policy, keys: Mapping[str, str], prompt: str | None) -> None:
        """`keys` are as in `wire.names`. `prompt` is for requests that have none."""
        require_extra("serve", "websockets", "msgpack")
        self._policy, self._names = policy, wire.names(policy.spec, keys)
        self._defaults = {self._names[wire.PROMPT]: _text(prompt)} if prompt else {}
        self._lock = threading.Lock()
        self._connections: set[ServerConnection] = set()
        self._stopped = False

    def listen(self, host: str, port: int) -> "Server":
        """Bind the address. The caller runs `serve_forever`."""
        from websockets.sync.server import serve

        _LOG.addFilter(lambda record: "handshake" not in str(record.msg))  # A probe of the port.
        try:
            # No origins: otherwise any web page that is open on this machine could connect.
            server = serve(
                self._serve,
                host,
                port,
                origins=[None],
                compression=None,
                max_size=_MAX_RECEIVED,
                max_queue=1,
                process_request=_health,
                logger=_LOG,
            )
        except (OSError, UnicodeError) as error:
            raise HoneError(
                f"Cannot listen on {host}:{port} ({error}). Choose another port= or host=."
            ) from error
        stop_accepting, self._stopped = server.shutdown, False

        def shutdown() -> None:
            """Before websockets 17, a client that stays connected keeps the process alive."""
            self._stopped = True
            stop_accepting()
            for connection in self._connections.copy():
                connection.close(1001)

        server.shutdown = shutdown  # type: ignore[method-assign]
        return server

    def answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        given = self._defaults | wire.flatten(request)
        if missing := [key for key in self._names.values() if key not in given]:
            raise HoneError(
                f"The request lacks {missing}; it has {sorted(islice(given, 20))}. Send those, or "
                "tell the server your names, as in keys.front=observation/image."
            )
        parts = {name: given[key] for name, key in self._names.items()}
        prompt = _text(parts.pop(wire.PROMPT))
        parts = {name: _array(part) for name, part in parts.items()}
        state, planned = parts.pop(wire.STATE), given.get(wire.PLANNED)
        if planned is not None and (planned := _array(planned)) is None:
            raise HoneError("planned must be what the last answer gave, or left out.")
        rest: dict[str, Any] = {}
        with self._lock:
            began = time.perf_counter()
            if isinstance(policy := self._policy, Residual):
                actions, rest[wire.PLANNED] = policy.follow(parts, state, prompt, planned)
            elif isinstance(policy, HierarchicalPolicy):
                actions, rest["subtask"] = policy.turn(parts, state, prompt)
            else:
                actions = policy.act(parts, state, prompt)
            if policy.may_refuse and (reason := policy.refusal(parts, state, prompt)):
                rest["refusal"] = reason
            spent = time.perf_counter() - began
        if not np.isfinite(actions).all():
            raise HoneError("The policy's actions were not finite. Check the state's units.")
        return {"actions": actions, **rest, "server_timing": {"infer_ms": 1000 * spent}}

    def _serve(self, connection: "ServerConnection") -> None:
        from websockets import ConnectionClosed

        policy = self._policy
        info = {"spec": dump(policy.spec, Spec), "chunk": policy.chunk, "keys": self._names}
        info |= {"plans": True} if isinstance(policy, Residual) else {}
        self._connections.add(connection)
        with suppress(ConnectionClosed), ExitStack() as stack:
            stack.callback(self._connections.discard, connection)
            connection.send(wire.pack({"hone": info}))
            while not self._stopped:  # Not decoded: a text frame that is not UTF-8 would end it.
                connection.send(self._reply(connection.recv(decode=False)))

    def _reply(self, message: bytes) -> bytes | str:
        try:
            return wire.pack(self.answer(wire.unpack(message)))
        except HoneError as error:
            text = str(error)
        except Exception as error:  # Whatever one request does, the client's next may work.
            _LOG.exception("A request failed.")
            text = f"The policy failed on this request: {type(error).__name__}: {error}"
        return text[:_MAX_ERROR].encode(errors="backslashreplace").decode()


def _health(connection: "ServerConnection", request: "Request") -> "Response | None":
    return connection.respond(HTTPStatus.OK, "OK\n") if request.path == "/healthz" else None


def _array(value: Any) -> Any:
    """Converts lists of numbers to arrays here, outside the lock, so that no other client waits."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" else None
    try:
        return np.array(value, float) if isinstance(value, list | tuple) else None
    except (ValueError, TypeError):  # The policy says what it needs.
        return None


def _text(prompt: Any) -> str:
    """Datasets give their instructions as bytes, or as arrays of one string."""
    try:
        if isinstance(prompt, np.ndarray) and prompt.size == 1:
            prompt = prompt.item()
        text = prompt.decode() if isinstance(prompt, bytes) else prompt
        if not isinstance(text, str):
            raise HoneError(f"The prompt must be some text, not {type(text).__name__}.")
        text.encode()
    except (ValueError, SystemError) as error:  # NumPy's, for a number that is no character.
        raise HoneError("The prompt is not valid text. Send it as UTF-8.") from error
    if len(text) > MAX_PROMPT:
        raise HoneError(
            f"The prompt has {len(text):,} characters, and the limit is {MAX_PROMPT:,}. Shorten it."
        )
    return text
