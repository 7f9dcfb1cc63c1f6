"""The driver's side of playing: it shares out starts, and keeps receipts for the episodes."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import ray
import torch

from algos.cluster.config import Lost, RayConfig, WeightsLost, divided
from algos.cluster.pool import WorkerPool
from algos.cluster.slots import Slots
from algos.cluster.wire import Handle, Ref, fetch
from algos.cluster.workers import (
    InferenceWorker,
    RewardWorker,
    RolloutRequest,
    SimulatorWorker,
    spans,
)
from algos.rollout.batch import Rollout
from algos.rollout.episodes import Frames
from sims.env import EnvConfig
from vla.critics.reward import RewardConfig
from vla.data.episode import Source
from vla.data.start import Start
from vla.errors import HoneError
from vla.policy import Tensors, join, take
from vla.spec import Spec

_ROUNDS = 5
"""Of failures in a row, in which no episode was finished."""


@dataclass(frozen=True)
class RolloutRef(Rollout):
    """A rollout whose bulk stays on the nodes that played it, until a learner fetches it.

    The loop can filter and join these as it does any. `outcome` has only the verdicts, the
    length, the sum and maximum of the rewards, and which "row" of which "part" each episode is.
    """

    parts: dict[int, Ref] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)
    """What all the workers together spent on each part of the work."""

    def __add__(self, other: Self) -> Self:
        parts, seconds = self.parts | other.parts, self.seconds + other.seconds
        return replace(super().__add__(other), parts=parts, seconds=seconds)


@dataclass(frozen=True)
class _Job:
    simulator: Handle
    places: list[int]
    report: Ref
    bulk: Ref


class RolloutWorkers:
    def __init__(
        self, slots: Slots, config: RayConfig, sim: EnvConfig, reward: RewardConfig
    ) -> None:
        plan, groups = slots.plan, config.groups
        sims, own = divided(sim, len(plan.simulators) * groups), None if plan.rewards else reward
        seats = [
            (slot, (sims[number :: len(plan.simulators)], own))
            for number, slot in enumerate(plan.simulators)
        ]
        self._pools = (
            WorkerPool(slots, config, SimulatorWorker, seats),
            WorkerPool(slots, config, InferenceWorker, [(slot, None) for slot in plan.inference]),
            WorkerPool(slots, config, RewardWorker, [(slot, reward) for slot in plan.rewards]),
        )
        self._config, self._numbers = config, itertools.count()
        self._busy, self._shift = threading.Lock(), 0
        self._frames: Frames = "none"

    def prepare(self, spec: Spec, chunk: int) -> None:
        """Have the simulators and rewards built, so that bad settings show before any training."""
        self._pools[0].ready(lambda: None)
        for _ in range(_ROUNDS):
            try:
                for judge in self._pools[2].ready(lambda: None)[:1]:
                    self._frames = fetch(judge.needs_frames.remote(spec, chunk))
                return
            except Lost:
                self._pools[2].doubt()
        raise _hopeless()

    def player(self) -> Callable[[RolloutRequest, Sequence[Start]], RolloutRef]:
        """A function that plays, in any thread, until `interrupt`."""
        shift = self._shift

        def check() -> None:
            if shift != self._shift:
                raise Lost("interrupted")

        def play(order: RolloutRequest, starts: Sequence[Start]) -> RolloutRef:
            with self._busy:
                check()
                return self._play(order, starts, check)

        return play

    def interrupt(self) -> None:
        """Stop waiting for whatever is being played."""
        self._shift += 1
        with self._busy:
            pass

    def rest(self) -> None:
        """Have all that hold the policy leave their devices."""
        holders = [h for pool in self._pools[:2] for h in pool.ready(lambda: None)]
        calls = [holder.rest.remote() for holder in holders]
        ray.wait(calls, num_returns=len(calls), timeout=self._config.stall_seconds)

    def _play(
        self, order: RolloutRequest, starts: Sequence[Start], check: Callable[[], None]
    ) -> RolloutRef:
        """What a lost worker was playing is shared out again. A start decides its episode."""
        left, failures = list(range(len(starts))), 0
        places: list[int] = []
        outcomes: list[Tensors] = []
        parts: dict[int, Ref] = {}
        spent: Counter[str] = Counter()
        while left:
            jobs, done = self._deal(order, starts, left, check), len(places)
            self._await(jobs, check)
            left = []
            for job in jobs:
                try:
                    outcome, seconds = fetch(job.report, self._config.wait_seconds)
                except WeightsLost:
                    raise
                except Lost:
                    left += job.places
                    continue
                parts[number := next(self._numbers)] = job.bulk
                rows = torch.arange(len(job.places))
                outcomes.append(outcome | {"part": torch.full_like(rows, number), "row": rows})
                places += job.places
                spent.update(seconds)
            if left:
                if (failures := 0 if len(places) > done else failures + 1) >= _ROUNDS:
                    raise _hopeless()
                for pool in self._pools:
                    pool.doubt()
        outcome = take(join(outcomes), torch.tensor(places).argsort())
        words = [""] * len(starts)
        return RolloutRef(
            list(starts), words, Source.POLICY, outcome, None, None, None, parts, spent
        )

    def _deal(
        self,
        order: RolloutRequest,
        starts: Sequence[Start],
        left: list[int],
        check: Callable[[], None],
    ) -> list[_Job]:
        simulators, servers, judges = (pool.ready(check) for pool in self._pools)
        jobs, turns = [], itertools.cycle(servers)
        for number, (first, last) in enumerate(spans(len(left), len(simulators))):
            if places := left[first:last]:
                own = list(itertools.islice(turns, self._config.groups))
                call = simulators[number].play.options(num_returns=2)
                results = call.remote(order, [starts[p] for p in places], own, self._frames)
                if judges and order.explore:
                    judge = judges[number % len(judges)].judge.options(num_returns=2)
                    results = judge.remote(*results)
                jobs.append(_Job(simulators[number], places, *results))
        return jobs

    def _await(self, jobs: list[_Job], check: Callable[[], None]) -> None:
        deadline, waiting = time.monotonic() + self._config.stall_seconds, [j.report for j in jobs]
        while waiting and time.monotonic() < deadline:
            check()
            waiting = ray.wait(waiting, num_returns=len(waiting), timeout=0.5)[1]
        for job in jobs:
            if job.report in waiting:
                ray.kill(job.simulator)


def _hopeless() -> HoneError:
    return HoneError(
        f"Workers died or stalled {_ROUNDS} times in a row on the same work. If their nodes are "
        "short of memory, lower sim.num_envs or memory.cache_gb. If they are slow, raise "
        "cluster.stall_seconds. The same command resumes."
    )
