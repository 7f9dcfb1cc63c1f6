"""The driver's side of getting the learners' weights to the rollout workers."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import ray
from ray import ObjectRef

from algos.cluster.broadcast import Member, routes
from algos.cluster.rollout_workers import Holder
from algos.cluster.wire import Weights, fetch
from algos.cluster.workers import PolicyWorker
from algos.retry import Lost
from algos.runners.learner_group import LearnerGroup
from algos.runners.ray_learner import LearnerWorker
from algos.tracking.progress import say
from vla.policy import Tensors

R = TypeVar("R")


class WeightSync:
    """It broadcasts from device to device. Ray's object store is for where that cannot be done."""

    def __init__(self, learners: LearnerGroup, seconds: float, *, overlapped: bool) -> None:
        """`overlapped` learners are busy with the next update when the weights are wanted."""
        self.learners, self._seconds, self._overlapped = learners, seconds, overlapped
        self._connected: list[str] = []
        self._senders: list[Member | None] = []
        self._receivers: dict[int, Member] = {}
        self._way = ""

    def snapshot(self) -> "Delivery":
        return Delivery(self, self.store() if self._overlapped else None)

    def store(self) -> ObjectRef[Tensors]:
        self._tell("through Ray's object store")
        return self.learners.weights()

    def broadcast(self, weights: Weights, holders: Sequence[Holder]) -> bool:
        """Whether all of `holders` now have the learners' weights."""
        groups = routes(self.learners.slots, [slot for _, slot in holders])
        if groups is None:
            return False
        loading = [worker.submit(PolicyWorker.load, weights) for worker, _ in holders]
        if (names := self._answers(holders, loading)) is None:
            return False
        workers = [worker.name for worker, _ in holders]
        if workers != self._connected:
            self._form(groups)
        receiving = [
            worker.submit(PolicyWorker.receive_weights, weights, self._receivers[number])
            for number, (worker, _) in enumerate(holders)
        ]
        pairs = zip(self.learners.members, self._senders, strict=True)
        self.learners.wait(
            [one.submit(LearnerWorker.send_weights, names[0], m) for one, m in pairs]
        )
        received = all(self._answers(holders, receiving) or [False])
        self._connected = workers if received else []
        if received:
            self._tell("by broadcast, from device to device")
        return received

    def _tell(self, way: str) -> None:
        if way != self._way:
            say(f"Weights reach the rollout workers {way}")
        self._way = way

    def _form(self, groups: list[list[int]]) -> None:
        self._senders, self._receivers = [None] * len(groups), {}
        for rank, (learner, group) in enumerate(zip(self.learners.members, groups, strict=True)):
            if group:
                size = len(group) + 1
                (address,) = self.learners.wait([learner.submit(LearnerWorker.host_weights, size)])
                self._senders[rank] = Member(address, 0, size)
                self._receivers |= {n: Member(address, i, size) for i, n in enumerate(group, 1)}

    def _answers(self, holders: Sequence[Holder], calls: list[ObjectRef[R]]) -> list[R] | None:
        """None if one is lost. The rollout then finds that out for itself, and replaces it."""
        late = ray.wait(calls, num_returns=len(calls), timeout=self._seconds)[1]
        for (worker, _), call in zip(holders, calls, strict=True):
            if call in late:
                worker.kill()
        try:
            return None if late else [fetch(call) for call in calls]
        except Lost:
            return None


@dataclass
class Delivery:
    """One iteration's weights. Called before each rollout, for whichever workers will run it."""

    sync: WeightSync
    stored: ObjectRef[Tensors] | None
    serial: str = field(default_factory=lambda: uuid.uuid4().hex)
    reached: set[str] = field(default_factory=set)

    def __call__(self, weights: Weights, holders: Sequence[Holder]) -> Weights:
        weights, names = replace(weights, serial=self.serial), {w.name for w, _ in holders}
        if self.stored is None and not names <= self.reached:
            if self.sync.broadcast(weights, holders):
                self.reached |= names
            else:
                self.stored = self.sync.store()
        return replace(weights, trained=self.stored)
