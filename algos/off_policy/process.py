"""A learner in a process of its own, on this machine."""

import os
import socket
from contextlib import suppress
from typing import Any

import torch
from safetensors.torch import load, save

from algos.cluster.local import ClusterConfig
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from algos.retry import Lost
from vla.config import build, dump
from vla.errors import HoneError
from vla.ipc.messages import receive, send
from vla.ipc.process import ChildExitedError, ChildProcess


class LearnerProcess:
    def __init__(self, args: LearnerArgs, cluster: ClusterConfig, state: LearnerState) -> None:
        self._child = ChildProcess(__name__, capture=False)
        self._timeout = args.config.stall_seconds
        settings = {"args": dump(args, LearnerArgs), "cluster": dump(cluster, ClusterConfig)}
        self._first_request = settings | {"state": _packed(state)}

    def learn(self, episodes: int) -> LearnerState:
        try:
            self._child.send(self._first_request | {"episodes": episodes}, self._timeout)
            self._first_request = {}
            return _unpacked(self._child.receive(self._timeout))
        except TimeoutError as error:
            raise Lost("it stalled") from error
        except ChildExitedError as error:
            raise Lost("its process ended") from error

    def close(self) -> None:
        self._child.close()


def _packed(state: LearnerState) -> dict[str, Any]:
    return vars(state) | {"state": save(state.state)}


def _unpacked(message: dict[str, Any]) -> LearnerState:
    return LearnerState(message["episodes"], load(message["state"]), message["metrics"])


def serve(channel: socket.socket) -> None:
    """What the learner's process runs."""
    os.nice(10)  # On a core that they share, the actor goes first.
    with suppress(EOFError, ConnectionError):
        _learn(channel)


def _learn(channel: socket.socket) -> None:
    request = receive(channel)
    try:
        _, device = build(ClusterConfig, request["cluster"]).claim()
        args, state = build(LearnerArgs, request["args"]), _unpacked(request["state"])
        learner = OffPolicyLearner(args, state, device)
        while True:
            send(channel, _packed(learner.learn(request["episodes"])))
            request = receive(channel)
    except (HoneError, torch.OutOfMemoryError) as error:
        send(channel, {"error": str(error)})
