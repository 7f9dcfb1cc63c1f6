"""The driver's side of the rollout workers: it shares out starts, and gets references back."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import ray
import torch
from ray import ObjectRef

from algos.cluster.config import RayConfig, WeightsLost, divided
from algos.cluster.pool import WorkerPool, await_or_kill
from algos.cluster.slots import Slots
from algos.cluster.wire import RayActor, Weights, fetch, resolved
from algos.cluster.workers import (
    InferenceWorker,
    PolicyWorker,
    Report,
    RewardWorker,
    RolloutRequest,
    SimulatorWorker,
    spans,
)
from algos.retry import Lost, Retries
from algos.rollout.batch import Rollout
from algos.rollout.episodes import Frames
from sims.env import EnvConfig
from vla.critics.reward import RewardConfig
from vla.data.episode import Source
from vla.data.start import Start
from vla.policy import Tensors, join, take
from vla.spec import Spec

RolloutPart = ObjectRef[tuple[Rollout, Spec] | None]
Holder = tuple[RayActor[Any], int]
"""A PolicyWorker that runs the policy, and its slot."""
Deliver = Callable[[Weights, Sequence[Holder]], Weights]
"""Sees to it that these workers have the weights, or can fetch them by what it returns."""
CollectOnRay = Callable[[RolloutRequest, Deliver | None, Sequence[Start]], "RolloutRef"]
_ADVICE = (
    "If their nodes are short of memory, lower sim.num_envs or memory.cache_gb. If they are slow, "
    "raise cluster.stall_seconds."
)


@dataclass(frozen=True)
class RolloutRef(Rollout):
    """A rollout whose bulk stays on the nodes that collected it, until a learner fetches it.

    The loop can filter and join these as it does any. `outcome` has only the success labels, the
    length, the sum and maximum of the rewards, and which "row" of which "part" each episode is.
    """

    parts: dict[int, RolloutPart] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)
    """What all the workers together spent on each part of the work."""

    def __add__(self, other: Self) -> Self:
        parts, seconds = self.parts | other.parts, self.seconds + other.seconds
        return replace(super().__add__(other), parts=parts, seconds=seconds)


@dataclass(frozen=True)
class _Job:
    workers: list[RayActor[Any]]
    """Its simulator, and any reward worker."""
    places: list[int]
    report: ObjectRef[Report]
    bulk: RolloutPart


class RolloutWorkers:
    def __init__(
        self, slots: Slots, config: RayConfig, sim: EnvConfig, reward: RewardConfig
    ) -> None:
        plan, groups = slots.plan, config.groups
        sims, own = divided(sim, len(plan.simulators) * groups), None if plan.rewards else reward
        simulators = [
            (slot, (sims[number :: len(plan.simulators)], own))
            for number, slot in enumerate(plan.simulators)
        ]
        self._simulators = WorkerPool(slots, config, SimulatorWorker, simulators)
        servers = [(slot, None) for slot in plan.inference]
        self._inference = WorkerPool(slots, config, InferenceWorker, servers)
        self._rewards = WorkerPool(slots, config, RewardWorker, [(s, reward) for s in plan.rewards])
        self._config, self._numbers = config, itertools.count()
        self._busy, self._generation = threading.Lock(), 0
        self._frames: Frames = "none"

    def prepare(self, spec: Spec, chunk: int) -> None:
        """Have the simulators and rewards built, so that bad settings show before any training."""
        self._simulators.ready(lambda: None)
        retries = Retries("Reward workers", _ADVICE)
        while True:
            try:
                for worker in self._rewards.ready(lambda: None)[:1]:
                    self._frames = fetch(worker.submit(RewardWorker.needs_frames, spec, chunk))
                return
            except Lost:
                retries.failed()
                self._rewards.check_health()

    def collector(self) -> CollectOnRay:
        """A function that collects rollouts, in any thread, until `interrupt`."""
        generation = self._generation

        def check() -> None:
            if generation != self._generation:
                raise Lost("interrupted")

        def collect(
            request: RolloutRequest, deliver: Deliver | None, starts: Sequence[Start]
        ) -> RolloutRef:
            with self._busy:
                check()
                return self._collect(request, deliver, starts, check)

        return collect

    def interrupt(self) -> None:
        """Stop waiting for the rollouts that are under way."""
        self._generation += 1
        with self._busy:
            pass

    def make_way(self, offload: bool) -> None:
        """As `PolicyWorker.make_way`."""
        calls = [worker.submit(PolicyWorker.make_way, offload) for worker in self._policy_workers()]
        ray.wait(calls, num_returns=len(calls), timeout=self._config.stall_seconds)

    def lack_room(self) -> bool:
        """As `Worker.lacks_room`, of any of them."""
        calls = [worker.submit(PolicyWorker.lacks_room) for worker in self._policy_workers()]
        try:
            return any(fetch(call, self._config.wait_seconds) for call in calls)
        except Lost:  # Its replacement has not been measured.
            return True

    def _policy_workers(self) -> list[RayActor[Any]]:
        return [*self._simulators.ready(lambda: None), *self._inference.ready(lambda: None)]

    def _collect(
        self,
        request: RolloutRequest,
        deliver: Deliver | None,
        starts: Sequence[Start],
        check: Callable[[], None],
    ) -> RolloutRef:
        """The starts of a lost worker are shared out again. A start decides its episode."""
        left, retries = list(range(len(starts))), Retries("Rollout workers", _ADVICE)
        places: list[int] = []
        outcomes: list[Tensors] = []
        parts: dict[int, RolloutPart] = {}
        spent: Counter[str] = Counter()
        while left:
            jobs = self._dispatch(request, deliver, starts, left, check)
            await_or_kill({j.report: j.workers for j in jobs}, self._config.stall_seconds, check)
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
                retries.failed(progress=len(places))
                for pool in (self._simulators, self._inference, self._rewards):
                    pool.check_health()
        outcome = take(join(outcomes), torch.tensor(places).argsort())
        words = [""] * len(starts)
        return RolloutRef(
            list(starts), words, Source.POLICY, outcome, None, None, parts=parts, seconds=spent
        )

    def _dispatch(
        self,
        request: RolloutRequest,
        deliver: Deliver | None,
        starts: Sequence[Start],
        left: list[int],
        check: Callable[[], None],
    ) -> list[_Job]:
        simulators, servers = self._simulators.ready(check), self._inference.ready(check)
        rewards = self._rewards.ready(check)
        if deliver:
            holders: list[Holder] = [(one, self._inference.slot_of(one)) for one in servers]
            holders = holders or [(one, self._simulators.slot_of(one)) for one in simulators]
            request = replace(request, weights=deliver(request.weights, holders))
        jobs, turns = [], itertools.cycle(servers)
        for number, (first, last) in enumerate(spans(len(left), len(simulators))):
            if places := left[first:last]:
                own = list(itertools.islice(turns, self._config.groups))
                simulator, share = simulators[number], [starts[place] for place in places]
                report, bulk = simulator.submit_pair(
                    SimulatorWorker.collect, request, share, own, self._frames
                )
                workers: list[RayActor[Any]] = [simulator]
                if rewards and request.explore:
                    workers.append(scorer := rewards[number % len(rewards)])
                    report, bulk = scorer.submit_pair(
                        RewardWorker.score, resolved(report), resolved(bulk)
                    )
                jobs.append(_Job(workers, places, report, bulk))
        return jobs
