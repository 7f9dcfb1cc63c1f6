"""Stateless workers of one role. One that dies is replaced, or done without."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import ray
from ray import ObjectRef

from algos.cluster.config import RayConfig, no_node
from algos.cluster.heartbeat import Watch
from algos.cluster.slots import Slots
from algos.cluster.wire import RayActor, fetch
from algos.cluster.workers import Worker
from algos.retry import Lost, Retries
from algos.tracking.progress import say

W = TypeVar("W", bound=Worker)
_ANSWER_SECONDS = 2.0
"""How long a worker that was well is waited for, before the work goes to the others."""


@dataclass
class _Member(Generic[W]):
    handle: RayActor[W]
    slot: int
    probe: ObjectRef[None] | None
    """A call that it has yet to answer. Until then it gets no work."""
    since: float = field(default_factory=time.monotonic)


class WorkerPool(Generic[W]):
    def __init__(
        self, slots: Slots, config: RayConfig, role: type[W], members: Sequence[tuple[int, Any]]
    ) -> None:
        """`members` are each worker's slot, and the argument that it is made with."""
        self._slots, self._config, self._role, self._members = slots, config, role, members
        self._name = f"{role.__name__.removesuffix('Worker').lower()} worker"
        self._workers = [self._start(number, slot) for number, (slot, _) in enumerate(members)]
        advice = (
            "If its node is short of memory, lower sim.num_envs. If it is slow to start, raise "
            "cluster.stall_seconds."
        )
        self._retries = [Retries(f"The {self._name} {n}", advice) for n in range(len(members))]
        self._new = True

    def ready(self, check: Callable[[], None]) -> list[RayActor[W]]:
        """Those that can work now. It waits for all at first, and later only if there is none.

        `check` is called while it waits, and may raise.
        """
        self._return_to_slots()
        timeout, unplaced_since = 0.0, time.monotonic()
        while self._workers:
            self._await_probes(timeout)
            idle = [worker.handle for worker in self._workers if worker.probe is None]
            if len(idle) == len(self._workers) or (idle and not self._new):
                self._new = False
                return idle
            check()
            alive, timeout = self._slots.alive(), 0.5
            self._new &= all(worker.slot in alive for worker in self._workers)
            if idle or any(worker.slot in alive for worker in self._workers):
                unplaced_since = time.monotonic()
            elif (substitute := self._slots.substitute(self._members[0][0])) is not None:
                say(f"No {self._name} has a node. One moves in with other workers.")
                self._replace(0, substitute)
            elif time.monotonic() - unplaced_since > self._config.wait_seconds:
                raise no_node(self._name)
        return []

    def slot_of(self, handle: RayActor[W]) -> int:
        return next(worker.slot for worker in self._workers if worker.handle is handle)

    def check_health(self) -> None:
        """Something has failed. Have every worker show that it is well."""
        asked = [worker for worker in self._workers if worker.probe is None]
        for worker in asked:
            worker.probe, worker.since = worker.handle.submit(Worker.ready), time.monotonic()
        if asked:
            probes = [worker.probe for worker in asked if worker.probe]
            ray.wait(probes, num_returns=len(probes), timeout=_ANSWER_SECONDS)

    def _return_to_slots(self) -> None:
        for number, (home, _) in enumerate(self._members):
            if self._workers[number].slot != home and home in self._slots.alive():
                say(f"The {self._name} {number} has a node again, and returns to it.")
                self._replace(number, home)

    def _await_probes(self, seconds: float) -> None:
        probes = [worker.probe for worker in self._workers if worker.probe is not None]
        answered = ray.wait(probes, num_returns=len(probes), timeout=seconds)[0] if probes else []
        for number, worker in enumerate(self._workers):
            if worker.probe is None:
                continue
            if worker.probe in answered:
                try:
                    fetch(worker.probe)
                    worker.probe = None
                    self._retries[number].reset()
                except Lost as error:
                    say(f"The {self._name} {number} was lost ({error}), and is being replaced.")
                    self._replace(number, self._members[number][0])
            elif time.monotonic() - worker.since > self._config.stall_seconds:
                worker.since = time.monotonic()
                if worker.slot in self._slots.alive():
                    say(f"The {self._name} {number} does not answer, and is being replaced.")
                    self._replace(number, worker.slot)

    def _replace(self, number: int, slot: int) -> None:
        self._workers[number].handle.kill()
        self._retries[number].failed()
        self._workers[number] = self._start(number, slot)

    def _start(self, number: int, slot: int) -> _Member[W]:
        handle = self._slots.start(self._role, slot, self._members[number][1])
        return _Member(handle, slot, handle.submit(Worker.ready))


def await_or_kill(
    calls: Mapping[ObjectRef[Any], Sequence[RayActor[Any]]],
    seconds: float,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Wait for calls. If a call's workers make no progress for `seconds`, its first is killed."""
    watches = {call: Watch((w.name for w in workers), seconds) for call, workers in calls.items()}
    while watches:
        check()
        waiting = ray.wait(list(watches), num_returns=len(watches), timeout=0.5)[1]
        watches = {call: watches[call] for call in waiting}
        for call in waiting:
            if watches[call].stalled():
                calls[call][0].kill()
                del watches[call]
