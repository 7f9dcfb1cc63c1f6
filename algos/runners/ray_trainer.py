"""The main job on Ray. The driver runs the same loops, and holds no model and no episodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from algos.cluster.config import RayConfig, Regroup, divided
from algos.cluster.rollout_workers import RolloutRef, RolloutWorkers
from algos.cluster.slots import Slots, reserved
from algos.cluster.wire import Ref, Weights
from algos.cluster.workers import RolloutRequest
from algos.curriculum import Snapshots
from algos.evaluation import Evaluation, examine
from algos.rewards import resolve_reward
from algos.rollout.batch import Rollout
from algos.rollout.recording import recorded
from algos.rollout.starts import training_instructions
from algos.runners.config import TrainSimConfig
from algos.runners.learner_group import LearnerGroup
from algos.runners.ray_learner import EnvSummary
from algos.runners.run import Run, checkpoint_path
from algos.supervised.trainer import FitConfig
from algos.tracking.clock import Clock
from algos.validation import ValidationScores, validate, validation_starts
from sims.env import TaskInfo
from vla.data.start import Start
from vla.policy import Tensors


@contextmanager
def hired(config: TrainSimConfig, cluster: RayConfig, run: Run) -> Iterator["RayTrainer"]:
    with reserved(cluster) as slots:
        crew = RayTrainer(config, cluster, run, slots)
        try:
            yield crew
        finally:
            crew.players.interrupt()


@dataclass(frozen=True)
class _Fitter:
    config: FitConfig
    call: Callable[[int], dict[str, float]]

    def update(self, step: int) -> dict[str, float]:
        return self.call(step)


class RayTrainer:
    """A `Site`. Any method may raise Lost, for a learner. `open` then starts new ones."""

    _gang: LearnerGroup
    _outline: EnvSummary

    def __init__(self, config: TrainSimConfig, cluster: RayConfig, run: Run, slots: Slots) -> None:
        self._config, self._cluster, self._run, self._slots = config, cluster, run, slots
        self._folder, plan = run.folder.path.absolute(), slots.plan
        reward = resolve_reward(config.reward, config.algo, run.folder.path, apart=True)
        reward = recorded(reward, run.folder.path, config.record)
        self.players = RolloutWorkers(slots, cluster, config.sim, reward)
        shared = plan.gpus and plan.takes_turns and not cluster.staleness
        self._offloads = shared if cluster.offload is None else cluster.offload
        self._together = False
        """Whether the policy is the whole gang's, and not the chief's alone."""

    def open(self) -> Sequence[TaskInfo]:
        self.players.interrupt()
        if hasattr(self, "_gang"):
            self._gang.dismiss()
        config, batches = self._config, len(self._slots.plan.simulators) * self._cluster.groups
        own = replace(config, sim=divided(config.sim, batches)[0])
        run_id = self._run.folder.info["id"]
        self._gang = LearnerGroup(self._slots, self._cluster, own, self._folder, run_id)
        self._together = False
        self._gang.assemble()
        self._outline = self._gang.first("open")
        self.players.prepare(self._outline.spec, self._outline.chunk)
        return self._outline.tasks

    def demonstrate(self) -> Snapshots:
        snapshots: Snapshots
        snapshots, noise_shape = self._gang.first("demonstrate")
        self._outline = replace(self._outline, noise_shape=noise_shape)
        return snapshots

    def grounding(self) -> _Fitter | None:
        step = partial(self._gang.first, "step")
        return _Fitter(self._config.grounding.fit, step) if self._gang.first("grounding") else None

    def imitation(self) -> _Fitter | None:
        self._together = True
        imitates = self._gang.all("imitation", self._gang.chief.episodes.remote())
        return (
            _Fitter(self._config.imitation, partial(self._gang.all, "step")) if imitates else None
        )

    def reinforcement(self) -> tuple["_Collector", "_Learner"]:
        config, plan = self._config, self._slots.plan
        self._turn_to_learn()
        self._together = True
        observations = self._gang.all("reinforcement", self._outline.privileged_size)
        order = self._order("imitation")
        order = replace(
            order,
            weights=replace(
                order.weights, instructions=ray.put(training_instructions(self._outline.tasks))
            ),
            explore=True,
            observations=observations,
            bootstrap=config.on_policy.needs_bootstrap,
            cache_bytes=config.memory.cache_bytes * len(self._gang.members) / len(plan.simulators),
        )
        clock = Clock() if self._cluster.staleness else self._run.clock  # Its times must add up.
        collector = _Collector(self.players.player(), order, self._turn_to_play, clock)
        return collector, _Learner(self._gang, self._turn_to_learn)

    def evaluate(self, name: str) -> Evaluation:
        self._turn_to_play()
        player = partial(self.players.player(), self._order(name))
        return examine(player, self._outline.exam, self._outline.tasks)

    def validate(self, name: str) -> ValidationScores:
        self._turn_to_play()
        config, outline = self._config, self._outline
        starts = validation_starts(outline.tasks, config.validation_episodes, config.seed)
        player = partial(self.players.player(), self._order(name))
        return validate(player, starts, outline.spec.control_hz)

    def load(self, name: str | None = None) -> None:
        self._alone("load", name)

    def shifts(self) -> dict[str, Evaluation]:
        return self._alone("shifts")

    def film(self, label: str) -> list[dict[str, Any]]:
        return self._alone("film", label)

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        self._holders("do", "save", path.absolute(), notes, beside)
        if beside is not None and self._gang.could_return():
            raise Regroup

    def resume(self) -> Tensors:
        return self._holders("do", "resume")

    def _holders(self, *call: Any) -> Any:
        return (self._gang.all if self._together else self._gang.first)(*call)

    def _alone(self, *call: Any) -> Any:
        self._turn_to_learn()
        if self._together:
            self._gang.first("withdraw")
            self._together = False
        return self._gang.first("do", *call)

    def _order(self, name: str) -> RolloutRequest:
        weights = Weights(str(checkpoint_path(self._folder, name)))
        return RolloutRequest(weights, self._outline.chunk, self._outline.noise_shape)

    def _turn_to_play(self) -> None:
        if self._offloads:
            self._gang.all("rest")

    def _turn_to_learn(self) -> None:
        if self._offloads:
            self.players.rest()


class _Collector:
    def __init__(
        self,
        play: Callable[[RolloutRequest, Sequence[Start]], RolloutRef],
        order: RolloutRequest,
        take_turn: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._play, self._order, self._take_turn, self._clock = play, order, take_turn, clock
        self._version = 0

    def set_weights(self, weights: Ref, version: int) -> None:
        self._order = replace(self._order, weights=replace(self._order.weights, trained=weights))
        self._version = version
        self._take_turn()

    def collect(self, starts: Sequence[Start]) -> Rollout:
        with self._clock("collecting"):
            order = replace(self._order, version=self._version)
            return replace(self._play(order, starts), version=self._version)


@dataclass(frozen=True)
class _Learner:
    gang: LearnerGroup
    take_turn: Callable[[], None]

    def weights(self) -> Ref:
        return self.gang.weights()

    def update(self, rollout: Rollout, iteration: int) -> dict[str, float]:
        assert isinstance(rollout, RolloutRef)
        self.take_turn()
        with (clock := Clock(dict(rollout.seconds)))("update"):
            metrics = self.gang.update(rollout, iteration)
        return metrics | {f"seconds/{part}": spent for part, spent in clock.seconds.items()}
