"""On-policy training on Ray. The driver runs the same loop, and holds no model and no episodes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from algos.cluster.config import RayConfig, Regroup, divided
from algos.cluster.rollout_workers import CollectOnRay, RolloutRef, RolloutWorkers
from algos.cluster.slots import Slots, reserved
from algos.cluster.wire import Weights, resolved
from algos.cluster.workers import RolloutRequest
from algos.curriculum import Snapshots
from algos.evaluation import Evaluation, evaluate_starts
from algos.rollout.batch import Rollout
from algos.rollout.recording import recorded
from algos.rollout.starts import training_instructions
from algos.rollout.video import Video
from algos.runners.config import TrainSimConfig
from algos.runners.learner_group import LearnerGroup
from algos.runners.on_policy import on_policy_stage
from algos.runners.pipeline import Runner
from algos.runners.ray_learner import EnvSummary, LearnerWorker
from algos.runners.ray_weights import Delivery, WeightSync
from algos.runners.rewards import resolve_reward
from algos.runners.run import Run, checkpoint_path
from algos.supervised.trainer import FitConfig
from algos.tracking.clock import Clock
from algos.validation import ValidationScores, validate, validation_starts
from sims.env import HasSplits, TaskInfo
from vla.data.start import Start
from vla.policy import Tensors


def ray_runner(config: TrainSimConfig, cluster: RayConfig, run: Run, stack: ExitStack) -> Runner:
    trainer = RayTrainer(config, cluster, run, stack.enter_context(reserved(cluster)))
    stack.callback(trainer.workers.interrupt)
    train_rl = partial(on_policy_stage, config, run, trainer, trainer.begin_rl)
    return Runner(trainer, trainer, lambda: train_rl)


@dataclass(frozen=True)
class _RemoteSteps:
    config: FitConfig
    call: Callable[[int], dict[str, float]]

    def update(self, step: int) -> dict[str, float]:
        return self.call(step)


class RayTrainer:
    """A Trainer and an Evaluator. If a method raises Lost, `open` starts new learners."""

    _learners: LearnerGroup
    _env: EnvSummary
    _noise_shape: tuple[int, ...]

    def __init__(self, config: TrainSimConfig, cluster: RayConfig, run: Run, slots: Slots) -> None:
        self._config, self._cluster, self._run, self._slots = config, cluster, run, slots
        self._folder, plan = run.folder.path.absolute(), slots.plan
        reward = resolve_reward(config.reward, config.algo, run.folder.path, apart=True)
        reward = recorded(reward, run.folder.path, config.record)
        self.workers = RolloutWorkers(slots, cluster, config.sim, reward)
        shared = plan.gpus and plan.takes_turns and not cluster.staleness
        self._takes_turns = shared or cluster.offload
        self._distributed = False
        """Whether all learners hold the policy, and not rank 0 alone."""

    def open(self) -> Sequence[TaskInfo]:
        self.workers.interrupt()
        if hasattr(self, "_learners"):
            self._learners.stop()
        config, batches = self._config, len(self._slots.plan.simulators) * self._cluster.groups
        own = replace(config, sim=divided(config.sim, batches)[0])
        run_id = self._run.folder.info["id"]
        self._learners = LearnerGroup(self._slots, self._cluster, own, self._folder, run_id)
        self._distributed = False
        self._learners.connect()
        self._env = self._learners.on_rank0(LearnerWorker.open)
        self.workers.prepare(self._env.spec, self._env.chunk)
        return self._env.tasks

    def load_demonstrations(self) -> Snapshots:
        snapshots, self._noise_shape = self._learners.on_rank0(LearnerWorker.load_demonstrations)
        return snapshots

    def grounding(self) -> _RemoteSteps | None:
        call = self._learners.on_rank0
        if not call(LearnerWorker.grounding):
            return None
        return _RemoteSteps(self._config.grounding.fit, lambda n: call(LearnerWorker.step, n))

    def imitation(self) -> _RemoteSteps | None:
        self._distributed, call = True, self._learners.on_all
        episodes = self._learners.members[0].submit(LearnerWorker.demonstrations)
        if not call(LearnerWorker.imitation, resolved(episodes)):
            return None
        return _RemoteSteps(self._config.imitation, lambda n: call(LearnerWorker.step, n))

    def begin_rl(self) -> tuple["_RayCollector", "_RayLearner"]:
        config, plan, learners = self._config, self._slots.plan, self._learners
        self._offload_workers()
        self._distributed = True
        observations, features = learners.on_all(LearnerWorker.begin_rl, self._env.privileged_size)
        cache = config.memory.cache_bytes * len(learners.members) / len(plan.simulators)
        request, instructions = self._request("imitation"), training_instructions(self._env.tasks)
        request = replace(
            request,
            weights=replace(request.weights, instructions=ray.put(instructions)),
            explore=True,
            observations=observations,
            bootstrap=config.on_policy.needs_bootstrap,
            cache_bytes=cache if features else -1,
        )
        clock = Clock() if self._cluster.staleness else self._run.clock  # Its times must add up.
        collector = _RayCollector(self.workers.collector(), request, self._offload_learners, clock)
        lag, seconds = self._cluster.staleness, self._cluster.stall_seconds
        sync = WeightSync(learners, seconds, overlapped=bool(lag))
        return collector, _RayLearner(sync, partial(self._offload_workers, updating=True))

    def evaluate(self, name: str) -> Evaluation:
        result = evaluate_starts(self._collect(name), self._env.test_starts, self._env.tasks)
        if self._config.evaluation.shift_episodes:
            result["shifts"] = self._alone().on_rank0(LearnerWorker.shifts)
        if isinstance(sim := self._config.sim, HasSplits) and sim.splits():
            result.update(self._alone().on_rank0(LearnerWorker.splits))
        return result

    def validate(self, name: str) -> ValidationScores:
        config, env = self._config, self._env
        starts = validation_starts(env.tasks, config.validation_episodes, config.seed)
        return validate(self._collect(name), starts, env.spec.control_hz)

    def videos(self, label: str) -> list[Video]:
        return self._alone().on_rank0(LearnerWorker.videos, label)

    def load(self, name: str | None = None) -> None:
        self._alone().on_rank0(LearnerWorker.load, name)

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        call = self._learners.on_all if self._distributed else self._learners.on_rank0
        call(LearnerWorker.save, path.absolute(), notes, beside)
        if beside is not None and self._learners.could_return():
            raise Regroup

    def resume(self) -> Tensors:
        call = self._learners.on_all if self._distributed else self._learners.on_rank0
        return call(LearnerWorker.resume)

    def _alone(self) -> LearnerGroup:
        """The learners, with the whole policy on rank 0."""
        self._offload_workers()
        if self._distributed:
            self._learners.on_rank0(LearnerWorker.go_alone)
            self._distributed = False
        return self._learners

    def _collect(self, name: str) -> Callable[[Sequence[Start]], RolloutRef]:
        self._offload_learners()
        return partial(self.workers.collector(), self._request(name), None)

    def _request(self, name: str) -> RolloutRequest:
        weights = Weights(str(checkpoint_path(self._folder, name)))
        return RolloutRequest(weights, self._env.chunk, self._noise_shape, self._env.history)

    def _offload_learners(self) -> None:
        if self._takes_turns:
            self._make_way(self._learners.make_way, self.workers.lack_room)

    def _offload_workers(self, *, updating: bool = False) -> None:
        """Only an update's peak has been measured."""
        if self._takes_turns:
            self._make_way(
                self.workers.make_way, lambda: not updating or self._learners.lack_room()
            )

    def _make_way(self, idle: Callable[[bool], None], lack_room: Callable[[], bool]) -> None:
        """The `idle` role frees its cache, and offloads if it is told to or the other needs it."""
        idle(bool(self._cluster.offload))
        if self._cluster.offload is None and lack_room():
            idle(True)


@dataclass
class _RayCollector:
    call: CollectOnRay
    request: RolloutRequest
    make_room: Callable[[], None]
    clock: Clock
    delivery: Delivery | None = None

    def set_weights(self, weights: Delivery, version: int) -> None:
        self.request, self.delivery = replace(self.request, version=version), weights
        self.make_room()

    def collect(self, starts: Sequence[Start]) -> Rollout:
        with self.clock("collecting"):
            rollout = self.call(self.request, self.delivery, starts)
        return replace(rollout, version=self.request.version)


@dataclass(frozen=True)
class _RayLearner:
    sync: WeightSync
    make_room: Callable[[], None]

    def weights(self) -> Delivery:
        return self.sync.snapshot()

    def update(self, rollout: Rollout, iteration: int) -> dict[str, float]:
        assert isinstance(rollout, RolloutRef)
        self.make_room()
        with (clock := Clock(dict(rollout.seconds)))("update"):
            metrics = self.sync.learners.update(rollout, iteration)
        return metrics | {f"seconds/{part}": spent for part, spent in clock.seconds.items()}
