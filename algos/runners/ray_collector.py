"""Off-policy rollouts in Ray's simulator workers, each with a share of `algo.envs`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from algos.cluster.config import RayConfig, portions
from algos.cluster.pool import WorkerPool, await_or_kill
from algos.cluster.slots import Slots
from algos.cluster.wire import fetch
from algos.cluster.workers import Worker, spans
from algos.memory import place
from algos.off_policy.collector import Collected, OffPolicyCollector
from algos.retry import Lost, Retries
from algos.rollout.episodes import Frames
from algos.tracking.clock import Clock
from sims.env import Env, EnvConfig
from vla import checkpoint
from vla.agents.adapted import Adapted
from vla.critics.reward import RewardConfig, RewardModel
from vla.data.start import Start
from vla.policy import Tensors

_ADVICE = (
    "If their nodes are short of memory, lower algo.envs. If they are slow, raise "
    "cluster.stall_seconds."
)


@dataclass(frozen=True)
class CollectorArgs:
    sim: EnvConfig
    reward: RewardConfig
    frames: Frames
    keeps_frames: bool
    """Whether the driver records them. If not, they stay on the worker."""


class CollectorWorker(Worker):
    def __init__(self, threads: int, has_gpu: bool, args: CollectorArgs) -> None:
        super().__init__(threads, has_gpu)
        self._args = args
        self._loaded: tuple[str, OffPolicyCollector] | None = None

    @cached_property
    def _parts(self) -> tuple[Env, RewardModel]:
        self._device  # noqa: B018
        env = self._args.sim.build(self._threads)
        return env, self._args.reward.build(env.spec)

    def ready(self) -> None:
        self._parts  # noqa: B018

    def collect(
        self,
        policy_file: str,
        weights: Tensors,
        version: int,
        starts: Sequence[Start],
        limit: int | None,
    ) -> list[Collected]:
        """Every call names the policy and the agent's `weights`, so a new worker can take it."""
        if not self._loaded or self._loaded[0] != policy_file:
            (env, reward), policy = self._parts, checkpoint.read(policy_file).policy()
            policy = place(policy, self._device)
            assert isinstance(policy, Adapted)
            reward.share(policy.base or policy)
            own = OffPolicyCollector(env, policy, reward, None, Clock(), frames=self._args.frames)
            self._loaded = policy_file, own
        collector = self._loaded[1]
        collector.set_weights(weights, version)
        collected = collector.collect(starts, limit=limit)
        if self._args.keeps_frames:
            return collected
        return [
            replace(
                new, episode=replace(e := new.episode, frames={}, frame_steps=e.frame_steps[:0])
            )
            for new in collected
        ]


class RayCollector:
    def __init__(self, slots: Slots, config: RayConfig, args: CollectorArgs, envs: int) -> None:
        homes = slots.plan.simulators[:envs]
        members = [
            (slot, replace(args, sim=args.sim.with_envs(count)))
            for slot, count in zip(homes, portions(envs, len(homes)), strict=True)
        ]
        self._pool, self._config = WorkerPool(slots, config, CollectorWorker, members), config
        self.policy_file = ""
        """A checkpoint of the policy, where every node can read it. A new base needs a new name."""

    def set_weights(self, weights: Tensors, version: int) -> None:
        self._weights, self._version = weights, version

    def collect(
        self, starts: Sequence[Start], spent: int = 0, limit: int | None = None
    ) -> list[Collected]:
        """The starts of a lost worker are shared out again. A start decides its episode."""
        done: dict[int, Collected] = {}
        retries = Retries("Rollout workers", _ADVICE)
        while left := [place for place in range(len(starts)) if place not in done]:
            workers, jobs = self._pool.ready(lambda: None), []
            for worker, (first, last) in zip(workers, spans(len(left), len(workers)), strict=True):
                if places := left[first:last]:
                    own = [starts[place] for place in places]
                    call = worker.submit(
                        CollectorWorker.collect,
                        self.policy_file,
                        self._weights,
                        self._version,
                        own,
                        limit,
                    )
                    jobs.append((worker, places, call))
            await_or_kill({call: [worker] for worker, _, call in jobs}, self._config.stall_seconds)
            for _, places, call in jobs:
                try:
                    done.update(zip(places, fetch(call, self._config.wait_seconds), strict=True))
                except Lost:
                    continue
            if len(done) < len(starts):
                retries.failed(progress=len(done))
                self._pool.check_health()
        return [done[place] for place in range(len(starts))]
