"""An off-policy learner on Ray. The actor stays in the driver, beside the robot."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray

from algos.cluster.config import Lost, RayConfig, Resources, plan, shortfall
from algos.cluster.slots import connected, spawn
from algos.cluster.wire import fetch
from algos.cluster.workers import Worker
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from vla.errors import HoneError


class Tutor(Worker):
    _learner: OffPolicyLearner

    def learn(
        self, episodes: int, opening: tuple[LearnerArgs, LearnerState] | None
    ) -> LearnerState:
        if opening:
            self._learner = OffPolicyLearner(*opening, self._device)
        return self._learner.learn(episodes)


class Away:
    """One worker. It goes to another node than the actor's, if one that is alive has room."""

    def __init__(self, config: RayConfig, role: type, stall_seconds: float) -> None:
        self._seconds, self._closed = stall_seconds, False
        self._node, size = _home(config)
        self._handle = spawn(
            role,
            size,
            num_cpus=size["CPU"],
            num_gpus=size.get("GPU", 0),
            label_selector={"ray.io/node-id": self._node},
        )

    def call(self, method: str, *arguments: object) -> Any:
        call = getattr(self._handle, method).remote(*arguments)
        deadline = time.monotonic() + self._seconds
        while not ray.wait([call], timeout=1)[0]:
            if self._closed or self._node not in _alive():
                raise Lost("its node is gone")
            if time.monotonic() > deadline:
                raise Lost("it stalled")
        return fetch(call)

    def close(self) -> None:
        self._closed = True
        ray.kill(self._handle)


class RayTutor(Away):
    def __init__(self, config: RayConfig, brief: LearnerArgs, lesson: LearnerState) -> None:
        super().__init__(config, Tutor, brief.config.stall_seconds)
        self._opening: tuple[LearnerArgs, LearnerState] | None = brief, lesson

    def learn(self, episodes: int) -> LearnerState:
        opening, self._opening = self._opening, None
        return self.call("learn", episodes, opening)


@contextmanager
def joined(config: RayConfig) -> Iterator[None]:
    with connected(config):
        _home(config)  # A cluster that has no room says so before any training.
        yield


@contextmanager
def tutors(config: RayConfig) -> Iterator[Callable[[LearnerArgs, LearnerState], RayTutor]]:
    with joined(config):
        yield lambda brief, lesson: RayTutor(config, brief, lesson)


def _home(config: RayConfig) -> tuple[str, Resources]:
    one: dict[str, Any] = {"slots": 1, "simulators": 1, "inference": None, "learners": 1}
    config = replace(config, **one, placement="collocated", rewards=0, groups=1)
    nodes, mine = _alive(), ray.get_runtime_context().get_node_id()
    (size,) = plan(config, list(nodes.values())).slots
    for node in sorted(nodes, key=lambda node: node == mine):
        if not shortfall([size], [nodes[node]]):
            return node, size
    raise HoneError(
        f"{shortfall([size], list(nodes.values()))} Add a node, or ask for less in "
        "cluster.threads or cluster.device. The same command resumes."
    )


def _alive() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
