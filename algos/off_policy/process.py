"""A learner in a process of its own, on this machine. Running this module is being that process."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save

from algos.cluster.config import Lost
from algos.cluster.local import ClusterConfig
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from sims.workers.wire import receive, send
from vla.config import build, dump
from vla.errors import HoneError


class LearnerProcess:
    def __init__(self, brief: LearnerArgs, cluster: ClusterConfig, lesson: LearnerState) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(min(brief.config.stall_seconds, threading.TIMEOUT_MAX))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,  # Ctrl-C is for the actor to handle.
            )
        settings = {"brief": dump(brief, LearnerArgs), "cluster": dump(cluster, ClusterConfig)}
        self._opening = settings | {"lesson": _packed(lesson)}

    def learn(self, episodes: int) -> LearnerState:
        try:
            send(self._channel, self._opening | {"episodes": episodes})
            self._opening = {}
            answer = receive(self._channel)
        except TimeoutError as error:
            raise Lost("it stalled") from error
        except (EOFError, OSError) as error:
            raise Lost("its process ended") from error
        if "error" in answer:
            raise HoneError(answer["error"])
        return _unpacked(answer)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._channel.close()


def _packed(lesson: LearnerState) -> dict[str, Any]:
    return vars(lesson) | {"state": np.frombuffer(save(lesson.state), np.uint8)}


def _unpacked(message: dict[str, Any]) -> LearnerState:
    return LearnerState(message["episodes"], load(message["state"].tobytes()), message["metrics"])


def _serve(channel: socket.socket) -> None:
    asked = receive(channel)
    try:
        _, device = build(ClusterConfig, asked["cluster"]).claim()
        learner = OffPolicyLearner(
            build(LearnerArgs, asked["brief"]), _unpacked(asked["lesson"]), device
        )
        while True:
            send(channel, _packed(learner.learn(asked["episodes"])))
            asked = receive(channel)
    except (HoneError, torch.OutOfMemoryError) as error:
        send(channel, {"error": str(error)})


def _end_with_parent() -> None:
    """Nothing is written to our input. It closes when the actor ends, however that happens."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    os.nice(10)  # On a core that they share, the actor goes first.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=int(sys.argv[1])))
