"""Workers of one role that hold nothing of value. One that dies is replaced, or done without."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from algos.cluster.config import Lost, RayConfig, no_node
from algos.cluster.slots import Slots
from algos.cluster.wire import Handle, Ref, fetch
from algos.tracking.progress import say
from vla.errors import HoneError

_STARTS = 5
"""Of one worker, without its ever answering."""
_ANSWER_SECONDS = 2.0
"""How long a worker that was well is waited for, before the work goes to the others."""


@dataclass
class _Worker:
    handle: Handle
    slot: int
    probe: Ref | None
    """A call that it has yet to answer. Until then it gets no work."""
    starts: int
    since: float = field(default_factory=time.monotonic)


class WorkerPool:
    def __init__(
        self, slots: Slots, config: RayConfig, role: type, seats: Sequence[tuple[int, Any]]
    ) -> None:
        """`seats` are each worker's slot, and the argument that it is made with."""
        self._slots, self._config, self._role, self._seats = slots, config, role, seats
        self._name = f"{role.__name__.lower()} worker"
        self._workers = [self._start(number, slot, 1) for number, (slot, _) in enumerate(seats)]
        self._new = True

    def ready(self, check: Callable[[], None]) -> list[Handle]:
        """Those that can work now. It waits for all at first, and later only if there is none.

        `check` is called while it waits, and may raise.
        """
        self._go_home()
        patience, homeless = 0.0, time.monotonic()
        while self._workers:
            self._listen(patience)
            idle = [worker.handle for worker in self._workers if worker.probe is None]
            if len(idle) == len(self._workers) or (idle and not self._new):
                self._new = False
                return idle
            check()
            alive, patience = self._slots.alive(), 0.5
            self._new &= all(worker.slot in alive for worker in self._workers)
            if idle or any(worker.slot in alive for worker in self._workers):
                homeless = time.monotonic()
            elif (refuge := self._slots.refuge(self._seats[0][0])) is not None:
                say(f"No {self._name} has a node. One moves in with other workers.")
                self._replace(0, refuge)
            elif time.monotonic() - homeless > self._config.wait_seconds:
                raise no_node(self._name)
        return []

    def doubt(self) -> None:
        """Something has failed. Have every worker show that it is well."""
        asked = [worker for worker in self._workers if worker.probe is None]
        for worker in asked:
            worker.probe, worker.since = worker.handle.ready.remote(), time.monotonic()
        if asked:
            probes = [worker.probe for worker in asked]
            ray.wait(probes, num_returns=len(probes), timeout=_ANSWER_SECONDS)

    def _go_home(self) -> None:
        for number, (home, _) in enumerate(self._seats):
            if self._workers[number].slot != home and home in self._slots.alive():
                say(f"The {self._name} {number} has a node again, and returns to it.")
                self._replace(number, home)

    def _listen(self, seconds: float) -> None:
        probes = [worker.probe for worker in self._workers if worker.probe is not None]
        answered = ray.wait(probes, num_returns=len(probes), timeout=seconds)[0] if probes else []
        for number, worker in enumerate(self._workers):
            if worker.probe is None:
                continue
            if worker.probe in answered:
                try:
                    fetch(worker.probe)
                    worker.probe, worker.starts = None, 0
                except Lost as error:
                    say(f"The {self._name} {number} was lost ({error}), and is being replaced.")
                    self._replace(number, self._seats[number][0])
            elif time.monotonic() - worker.since > self._config.stall_seconds:
                worker.since = time.monotonic()
                if worker.slot in self._slots.alive():
                    say(f"The {self._name} {number} does not answer, and is being replaced.")
                    self._replace(number, worker.slot)

    def _replace(self, number: int, slot: int) -> None:
        old = self._workers[number]
        ray.kill(old.handle)
        if old.starts >= _STARTS:
            raise HoneError(
                f"The {self._name} {number} died or stalled {_STARTS} times as it started. If its "
                "node is short of memory, lower sim.num_envs. If it is slow, raise "
                "cluster.stall_seconds. The same command resumes."
            )
        self._workers[number] = self._start(number, slot, old.starts + 1)

    def _start(self, number: int, slot: int, starts: int) -> _Worker:
        handle = self._slots.start(self._role, slot, self._seats[number][1])
        return _Worker(handle, slot, handle.ready.remote(), starts)
