"""The driver's side of the data-parallel learners. If one is lost, all are replaced."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray
import torch
from ray import ObjectRef

from algos.cluster.config import RayConfig, no_node
from algos.cluster.heartbeat import Watch
from algos.cluster.rollout_workers import RolloutRef
from algos.cluster.slots import Slots
from algos.cluster.wire import RayActor, fetch
from algos.retry import Lost
from algos.runners.ray_learner import LearnerWorker
from algos.tracking.progress import say
from vla.policy import Tensors

R = TypeVar("R")
P = ParamSpec("P")
_QUICK = (LearnerWorker.host, LearnerWorker.step, LearnerWorker.make_way)
"""Other calls may load a model or go through a dataset, and be silent ten times as long."""


class LearnerGroup:
    def __init__(self, slots: Slots, config: RayConfig, *arguments: Any) -> None:
        """It starts a learner in each of their slots that is alive. `arguments` are a Learner's."""
        self._config = config
        wanted, deadline = slots.plan.learners, time.monotonic() + config.wait_seconds
        while not (live := _live_slots(slots)):
            if time.monotonic() > deadline:
                raise no_node("learner")
            time.sleep(1)
        if len(live) < len(wanted):
            say(f"Going on with {len(live)} of the {len(wanted)} learners, for want of nodes.")
        self._slots, self.slots = slots, live
        self.members = [slots.start(LearnerWorker, slot, *arguments) for slot in live]

    def connect(self) -> None:
        self.on_all(LearnerWorker.ready)
        if (size := len(self.members)) > 1:
            address = self.on_rank0(LearnerWorker.host, size)
            ranks = enumerate(self.members)
            self.wait([one.submit(LearnerWorker.join, address, rank, size) for rank, one in ranks])

    def could_return(self) -> bool:
        """Whether a learner's slot that had no node when they started has one now."""
        vacant = set(self._slots.plan.learners) - set(self.slots)
        return bool(vacant and vacant & set(self._slots.alive()))

    def stop(self) -> None:
        """It returns when they are gone, so that none can still replace the checkpoint."""
        for member in self.members:
            member.kill()
        probes = [member.submit(LearnerWorker.demonstrations) for member in self.members]
        ray.wait(probes, num_returns=len(probes), timeout=self._config.wait_seconds)

    def on_rank0(
        self, method: Callable[Concatenate[LearnerWorker, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self.wait([self.members[0].submit(method, *args, **kwargs)], method not in _QUICK)[0]

    def on_all(
        self, method: Callable[Concatenate[LearnerWorker, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Returns the answer of rank 0."""
        calls = [member.submit(method, *args, **kwargs) for member in self.members]
        return self.wait(calls, method not in _QUICK)[0]

    def wait(self, calls: Sequence[ObjectRef[R]], long: bool = False) -> list[R]:
        """The answers. The first failure is raised at once, since the rest would wait for ever."""
        try:
            return self._answers(calls, self._config.stall_seconds * (10 if long else 1))
        except Lost:
            self.stop()
            raise

    def _answers(self, calls: Sequence[ObjectRef[R]], limit: float) -> list[R]:
        results: dict[ObjectRef[R], R] = {}
        waiting, watch = list(calls), Watch((one.name for one in self.members), limit)
        while waiting:
            done, waiting = ray.wait(waiting, timeout=5)
            if not done and not set(self.slots) <= set(self._slots.alive()):
                raise Lost("its node is gone")
            if not done and watch.stalled():
                raise Lost(f"no progress in {limit:g} s: see cluster.stall_seconds")
            try:
                results |= {call: fetch(call) for call in done}
            except RuntimeError as error:
                if len(self.members) > 1 and _is_network_error(error):
                    raise Lost("it stopped answering the others") from error
                raise
        return [results[call] for call in calls]

    def make_way(self, offload: bool) -> None:
        self.on_all(LearnerWorker.make_way, offload)

    def lack_room(self) -> bool:
        return any(self.wait([member.submit(LearnerWorker.lacks_room) for member in self.members]))

    def weights(self) -> ObjectRef[Tensors]:
        calls = [member.submit_pair(LearnerWorker.weights) for member in self.members]
        self.wait([done for done, _ in calls])
        return calls[0][1]

    def update(self, rollout: RolloutRef, iteration: int) -> dict[str, float]:
        """Each learner fetches a run of whole groups from the nodes that collected them."""
        count = len(rollout)
        while len(rollout):
            groups, size = rollout.groups, len(self.members)
            runs = torch.arange(int(groups.max()) + 1).tensor_split(size)
            shares = [torch.isin(groups, run if len(run) else runs[0][:1]) for run in runs]
            calls = [_send(m, rollout.keep(s)) for m, s in zip(self.members, shares, strict=True)]
            if not (lost := [part for parts in self.wait(calls) for part in parts]):
                pairs = zip(self.members, runs, strict=True)
                updates = [m.submit(LearnerWorker.update, iteration, not len(r)) for m, r in pairs]
                metrics = self.wait(updates)[0]
                return metrics | ({"lost": count - len(rollout)} if len(rollout) < count else {})
            rollout = rollout.keep(~torch.isin(rollout.outcome["part"], torch.tensor(lost)))
        return {"lost": count} if count else {}


def _live_slots(slots: Slots) -> list[int]:
    alive, wanted = slots.alive(), slots.plan.learners
    live = [slot for slot in wanted if slot in alive]
    return live or [slot for slot in [slots.substitute(wanted[0])] if slot is not None]


def _send(member: RayActor[LearnerWorker], share: RolloutRef) -> ObjectRef[list[int]]:
    numbers, rows = share.outcome["part"].tolist(), share.outcome["row"].tolist()
    parts = {number: share.parts[number] for number in numbers}
    return member.submit(
        LearnerWorker.receive, parts, list(zip(numbers, rows, strict=True)), share.version
    )


def _is_network_error(error: RuntimeError) -> bool:
    """gloo raises a plain RuntimeError when a peer has gone."""
    cause = getattr(error, "cause", error)
    return isinstance(cause, torch.distributed.DistError) or "gloo" in str(cause)
