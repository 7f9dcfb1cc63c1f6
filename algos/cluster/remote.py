"""One object in a Ray worker of its own, such as a learner that runs apart from the robot."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import ray
import torch

from algos.cluster.config import RayConfig, Resources, collocated, no_node, plan, shortfall
from algos.cluster.heartbeat import Watch
from algos.cluster.slots import Slots, connected, live_nodes, spawn
from algos.cluster.wire import fetch
from algos.cluster.workers import Worker
from algos.retry import Lost
from vla.errors import HoneError

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")


class RemoteWorker(Worker):
    _held: Any

    def run(self, build: Callable[[torch.device], Any] | None, work: Callable[[Any], R]) -> R:
        if build:
            self._held = build(self._device)
        return work(self._held)


class RemoteObject(Generic[T]):
    """It goes to another node than the driver's, if one that is alive has room."""

    def __init__(
        self,
        config: RayConfig,
        build: Callable[[torch.device], T],
        stall_seconds: float,
        slots: Slots | None = None,
    ) -> None:
        """If the run has reserved `slots`, it goes to the learner's, or to one like it."""
        self._build: Callable[[torch.device], T] | None = build
        self._seconds, self._closed = stall_seconds, False
        if slots:
            (home,) = slots.plan.learners
            if (slot := home if home in slots.alive() else slots.substitute(home)) is None:
                raise no_node("learner")
            self._worker = slots.start(RemoteWorker, slot)
            self._has_node = lambda: slot in slots.alive()
            return
        node, size = _home(config)
        self._worker = spawn(
            RemoteWorker,
            size,
            num_cpus=size["CPU"],
            num_gpus=size.get("GPU", 0),
            label_selector={"ray.io/node-id": node},
        )
        self._has_node = lambda: node in live_nodes()

    def call(self, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Raises Lost if the worker dies, stalls or is closed meanwhile."""
        build, self._build = self._build, None
        call = self._worker.submit(
            RemoteWorker.run, build, lambda own: method(own, *args, **kwargs)
        )
        watch = Watch([self._worker.name], self._seconds)
        while not ray.wait([call], timeout=1)[0]:
            if self._closed or not self._has_node():
                raise Lost("its node is gone")
            if watch.stalled():
                raise Lost("it stalled")
        return fetch(call)

    def close(self) -> None:
        self._closed = True
        self._worker.kill()


@contextmanager
def joined(config: RayConfig) -> Iterator[None]:
    with connected(config):
        _home(config)  # A cluster that has no room says so before any training.
        yield


def _home(config: RayConfig) -> tuple[str, Resources]:
    config = replace(collocated(config), slots=1, simulators=1)
    nodes, mine = live_nodes(), ray.get_runtime_context().get_node_id()
    (size,) = plan(config, list(nodes.values())).slots
    for node in sorted(nodes, key=lambda node: node == mine):
        if not shortfall([size], [nodes[node]]):
            return node, size
    raise HoneError(
        f"{shortfall([size], list(nodes.values()))} Add a node, or ask for less in "
        "cluster.threads or cluster.device. The same command resumes."
    )
