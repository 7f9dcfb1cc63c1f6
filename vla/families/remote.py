"""A policy behind someone's openpi server, as a black box."""

import weakref
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from vla import wire
from vla.config import Positive, build
from vla.errors import HoneError, require_extra
from vla.observation import Observation
from vla.policy import BlackBox, PolicyConfig
from vla.spec import Spec

_OPENPI_CHUNK = 5
"""How many actions openpi's own LIBERO client executes before it asks again."""


@dataclass
class RemoteConfig(PolicyConfig):
    pretrained = True

    url: str = "ws://127.0.0.1:8000"
    """Of a server that speaks openpi's websocket protocol."""
    keys: dict[str, str] = field(default_factory=dict)
    """The request's key for a camera, state or prompt, as in keys.front=observation/image."""
    chunk: Annotated[int | None, Positive] = None
    """How many of each answer's actions to execute. By default, all of Hone's, or else 5."""
    timeout: Annotated[float, Positive] = 60.0
    """Seconds to wait for each answer."""

    def build(self, spec: Spec) -> "RemotePolicy":
        return RemotePolicy(self, spec)


class RemotePolicy(BlackBox):
    """Hone's own server tells its Spec. Any other is trusted to fit, as far as shapes can show."""

    config: RemoteConfig

    def __init__(self, config: RemoteConfig, spec: Spec) -> None:
        require_extra("serve", "websockets", "msgpack")
        from websockets import WebSocketException
        from websockets.sync.client import connect

        super().__init__()
        self.config, stack = config, ExitStack()
        try:
            opening = connect(
                config.url,
                compression=None,
                max_size=wire.MAX_BYTES,
                open_timeout=config.timeout,
                ping_interval=None,  # A server that is busy thinking answers no pings.
                proxy=None,
            )
            self._socket = stack.enter_context(opening)
        except (OSError, ValueError, WebSocketException) as error:
            raise HoneError(
                f"Cannot connect to {config.url} ({error}). Start the server, or set policy.url."
            ) from error
        weakref.finalize(self, stack.close)
        about = build(dict[str, Any], self._exchange(None).get("hone", {}), f"{config.url}: hone")
        self.spec = build(Spec, about["spec"], f"{config.url}: spec") if "spec" in about else spec
        self.chunk = config.chunk or about.get("chunk", _OPENPI_CHUNK)
        self._names = wire.names(self.spec, about.get("keys", {}) | config.keys)
        self.remembers = about.get("plans") is True
        self._plans: dict[int, dict[str, Any]] = {}

    def begin(self, seed: int) -> None:
        self._plans.clear()

    def actions(self, observation: Observation) -> Tensor:
        return torch.stack([self._ask(observation, row) for row in range(len(observation))])

    def _ask(self, observation: Observation, row: int) -> Tensor:
        parts: dict[str, Any] = {
            **{c.name: observation.images[c.name][row].cpu().numpy() for c in self.spec.cameras},
            wire.STATE: observation.state[row].cpu().numpy(),
            wire.PROMPT: observation.instructions[row],
        }
        answer = self._exchange(self._names(parts) | self._plans.get(row, {}))
        if self.remembers:
            self._plans[row] = {wire.PLANNED: answer.get(wire.PLANNED)}
        actions, size = answer.get("actions"), self.spec.action_size
        if not isinstance(actions, np.ndarray) or actions.dtype.kind not in "iuf":
            raise HoneError(f'{self.config.url} sent no array of "actions", but {list(answer)}.')
        if actions.shape[1:] != (size,) or len(actions) < self.chunk:
            raise HoneError(
                f"{self.config.url} sent actions of shape {list(actions.shape)}, and at least "
                f"[{self.chunk}, {size}] are needed ({', '.join(self.spec.action.names)}). "
                "Lower policy.chunk, or choose a simulator that has the policy's actions."
            )
        return torch.from_numpy(actions[: self.chunk].astype(np.float32))

    def _exchange(self, request: dict[str, Any] | None) -> dict[str, Any]:
        from websockets import ConnectionClosed

        try:
            if request is not None:
                self._socket.send(wire.pack(request))
            answer = self._socket.recv(self.config.timeout)
        except (ConnectionClosed, TimeoutError) as error:
            self._socket.close()  # A late answer must never pass for that of the next request.
            raise HoneError(
                f"{self.config.url} did not answer ({error}). Check the server, or raise "
                "policy.timeout."
            ) from error
        if isinstance(answer, str):
            raise HoneError(f"{self.config.url} refused the request:\n{answer}")
        return wire.unpack(answer)
