"""The driver's side of the learners. They live and die together."""

import time
from collections.abc import Sequence
from typing import Any

import ray
import torch

from algos.cluster.config import Lost, RayConfig, no_node
from algos.cluster.rollout_workers import RolloutRef
from algos.cluster.slots import Slots
from algos.cluster.wire import Handle, Ref, fetch
from algos.runners.ray_learner import LearnerWorker
from algos.tracking.progress import say

_LONG = (
    "ready",
    "open",
    "do",
    "demonstrate",
    "grounding",
    "imitation",
    "reinforcement",
    "withdraw",
)
"""The calls that load a model or go through a dataset. They may take ten times as long."""


class LearnerGroup:
    def __init__(self, slots: Slots, config: RayConfig, *arguments: Any) -> None:
        """It starts a learner in each of their slots that is alive. `arguments` are a Learner's."""
        self._config = config
        wanted, deadline = slots.plan.learners, time.monotonic() + config.wait_seconds
        while not (homes := _homes(slots)):
            if time.monotonic() > deadline:
                raise no_node("learner")
            time.sleep(1)
        if len(homes) < len(wanted):
            say(f"Going on with {len(homes)} of the {len(wanted)} learners, for want of nodes.")
        self._slots, self._homes = slots, homes
        self.members: list[Handle] = [
            slots.start(LearnerWorker, home, *arguments) for home in homes
        ]
        self.chief = self.members[0]

    def assemble(self) -> None:
        self.all("ready")
        if (size := len(self.members)) > 1:
            place = self.first("host", size)
            self.wait([m.meet.remote(place, rank, size) for rank, m in enumerate(self.members)])

    def could_return(self) -> bool:
        """Whether a learner's slot that had no node when they started has one now."""
        vacant = set(self._slots.plan.learners) - set(self._homes)
        return bool(vacant and vacant & set(self._slots.alive()))

    def dismiss(self) -> None:
        """It returns when they are gone, so that none can still replace the checkpoint."""
        for member in self.members:
            ray.kill(member)
        knocks = [member.episodes.remote() for member in self.members]
        ray.wait(knocks, num_returns=len(knocks), timeout=self._config.wait_seconds)

    def first(self, method: str, *arguments: Any) -> Any:
        """Call the chief."""
        return self.wait([getattr(self.chief, method).remote(*arguments)], method in _LONG)[0]

    def all(self, method: str, *arguments: Any) -> Any:
        """Call everyone. Returns the chief's answer."""
        calls = [getattr(member, method).remote(*arguments) for member in self.members]
        return self.wait(calls, method in _LONG)[0]

    def wait(self, calls: Sequence[Ref], long: bool = False) -> list[Any]:
        """The answers. The first failure is raised at once, since the rest would wait for ever."""
        try:
            return self._answers(calls, self._config.stall_seconds * (10 if long else 1))
        except Lost:
            self.dismiss()
            raise

    def _answers(self, calls: Sequence[Ref], limit: float) -> list[Any]:
        results: dict[Ref, Any] = {}
        waiting, began = list(calls), time.monotonic()
        while waiting:
            done, waiting = ray.wait(waiting, timeout=5)
            if not done and not set(self._homes) <= set(self._slots.alive()):
                raise Lost("its node is gone")
            if not done and time.monotonic() - began > limit:
                raise Lost(f"no answer in {limit:g} s: see cluster.stall_seconds")
            try:
                results |= {call: fetch(call) for call in done}
            except RuntimeError as error:
                if len(self.members) > 1 and _is_of_the_network(error):
                    raise Lost("it stopped answering the others") from error
                raise
        return [results[call] for call in calls]

    def weights(self) -> Ref:
        calls = [member.weights.options(num_returns=2).remote() for member in self.members]
        self.wait([done for done, _ in calls])
        return calls[0][1]

    def update(self, receipt: RolloutRef, iteration: int) -> dict[str, float]:
        """Each learner fetches a run of whole groups from the nodes that played them."""
        count = len(receipt)
        while len(receipt):
            groups, size = receipt.groups, len(self.members)
            runs = torch.arange(int(groups.max()) + 1).tensor_split(size)
            shares = [torch.isin(groups, run if len(run) else runs[0][:1]) for run in runs]
            calls = [_send(m, receipt.keep(s)) for m, s in zip(self.members, shares, strict=True)]
            if not (lost := [part for parts in self.wait(calls) for part in parts]):
                pairs = zip(self.members, runs, strict=True)
                calls = [member.update.remote(iteration, not len(run)) for member, run in pairs]
                metrics: dict[str, float] = self.wait(calls)[0]
                return metrics | ({"lost": count - len(receipt)} if len(receipt) < count else {})
            receipt = receipt.keep(~torch.isin(receipt.outcome["part"], torch.tensor(lost)))
        return {"lost": count} if count else {}


def _homes(slots: Slots) -> list[int]:
    alive, wanted = slots.alive(), slots.plan.learners
    homes = [slot for slot in wanted if slot in alive]
    return homes or [slot for slot in [slots.refuge(wanted[0])] if slot is not None]


def _send(member: Handle, share: RolloutRef) -> Ref:
    numbers, rows = share.outcome["part"].tolist(), share.outcome["row"].tolist()
    parts = {number: share.parts[number] for number in numbers}
    return member.receive.remote(parts, list(zip(numbers, rows, strict=True)), share.version)


def _is_of_the_network(error: RuntimeError) -> bool:
    """gloo raises a plain RuntimeError when a peer has gone."""
    cause = getattr(error, "cause", error)
    return isinstance(cause, torch.distributed.DistError) or "gloo" in str(cause)
