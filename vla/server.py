"""A policy behind openpi's websocket protocol."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import numpy as np

from vla import wire
from vla.agents.residual import Residual
from vla.config import dump
from vla.errors import HoneError, require_extra
from vla.policy import Policy
from vla.spec import Spec

if TYPE_CHECKING:
    from websockets.http11 import Request, Response
    from websockets.sync.server import Server, ServerConnection


class PolicyServer:
    """Any number of clients may connect. The policy answers one request at a time."""

    def __init__(self, policy: Policy, keys: Mapping[str, str], prompt: str | None) -> None:
        """`keys` are as in `wire.names`. `prompt` is for requests that have none."""
        require_extra("serve", "websockets", "msgpack")
        self._policy, self._names = policy, wire.names(policy.spec, keys)
        self._defaults = self._names({wire.PROMPT: prompt} if prompt else {})
        self._turn = threading.Lock()

    def listen(self, host: str, port: int) -> "Server":
        """Bind the address. The caller runs `serve_forever`."""
        from websockets.sync.server import serve

        log = logging.getLogger(__name__)
        log.addFilter(lambda record: "handshake" not in str(record.msg))  # A probe of the port.
        try:
            # No origins: otherwise any web page that is open on this machine could connect.
            return serve(
                self._talk,
                host,
                port,
                origins=[None],
                compression=None,
                max_size=wire.MAX_BYTES,
                process_request=_health,
                logger=log,
            )
        except (OSError, UnicodeError) as error:
            raise HoneError(
                f"Cannot listen on {host}:{port} ({error}). Choose another port= or host=."
            ) from error

    def answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        given = self._defaults | wire.flatten(request)
        if missing := [key for key in self._names.names.values() if key not in given]:
            raise HoneError(
                f"The request lacks {missing}; it has {sorted(given)}. Send those, or tell the "
                "server your names, as in keys.front=observation/image."
            )
        parts = self._names.inverse({key: given[key] for key in self._names.names.values()})
        state, prompt = parts.pop(wire.STATE), _text(parts.pop(wire.PROMPT))
        rest = {}
        with self._turn:
            began = time.perf_counter()
            if isinstance(policy := self._policy, Residual):
                actions, rest[wire.PLANNED] = policy.follow(
                    parts, state, prompt, given.get(wire.PLANNED)
                )
            else:
                actions = policy.act(parts, state, prompt)
            spent = time.perf_counter() - began
        if not np.isfinite(actions).all():
            raise HoneError("The policy's actions were not finite. Check the state's units.")
        return {"actions": actions, **rest, "server_timing": {"infer_ms": 1000 * spent}}

    def _talk(self, connection: "ServerConnection") -> None:
        from websockets import ConnectionClosed

        policy = self._policy
        about = {"spec": dump(policy.spec, Spec), "chunk": policy.chunk, "keys": self._names.names}
        about |= {"plans": True} if isinstance(policy, Residual) else {}
        with suppress(ConnectionClosed):
            connection.send(wire.pack({"hone": about}))
            for message in connection:
                try:
                    connection.send(wire.pack(self.answer(wire.unpack(message))))
                except HoneError as error:
                    connection.send(str(error))


def _health(connection: "ServerConnection", request: "Request") -> "Response | None":
    return connection.respond(HTTPStatus.OK, "OK\n") if request.path == "/healthz" else None


def _text(prompt: Any) -> Any:
    """Datasets give their instructions as bytes, or as arrays of one string."""
    if isinstance(prompt, np.ndarray) and prompt.size == 1:
        prompt = prompt.item()
    return prompt.decode(errors="replace") if isinstance(prompt, bytes) else prompt
