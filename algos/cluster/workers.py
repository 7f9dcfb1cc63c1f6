"""The rollout workers: simulators, inference and rewards. Each class becomes a Ray actor.

Every call names the weights that it wants, so a new worker needs no catching up.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from algos.cluster import wire
from algos.cluster.broadcast import Broadcast, Member
from algos.cluster.config import WeightsLost, portions
from algos.cluster.heartbeat import Heartbeat
from algos.cluster.local import ClusterConfig
from algos.cluster.offload import Offload, peak_fits, release_cache
from algos.cluster.wire import RayActor, Weights, fetch
from algos.evaluation import max_rewards
from algos.feature_cache import FeatureCache
from algos.memory import place
from algos.retry import Lost
from algos.rollout.actors import Actor, ActorProtocol, ChunkQueue, Decision, PendingDecision
from algos.rollout.batch import Rollout
from algos.rollout.collector import with_rewards
from algos.rollout.episodes import Bootstrap, Frames, Keep, roll_out_interleaved
from algos.rollout.recording import frames_for
from algos.strategy import assign
from algos.tracking.clock import Clock
from sims.env import Env, EnvConfig
from vla import checkpoint
from vla.critics.reward import RewardConfig, RewardModel
from vla.data.start import Start
from vla.observation import Observation
from vla.policy import Policy, Tensors
from vla.spec import Spec

Report = tuple[Tensors, dict[str, float]]
"""For the driver: a few numbers for each episode, and the seconds spent."""


@dataclass(frozen=True)
class RolloutRequest:
    """What is the same for all who share out one list of starts."""

    weights: Weights
    chunk: int
    noise_shape: tuple[int, ...]
    history: int
    explore: bool = False
    """Whether the episodes are to be learned from. If not, only the Report is kept."""
    bootstrap: Bootstrap = "never"
    cache_bytes: float = 0.0
    """For each simulator. Below 0, frames are kept in place of all features."""
    version: int | None = None
    observations: bool = False
    """As `Keep.observations`."""


class Worker:
    def __init__(self, threads: int, has_gpu: bool) -> None:
        with suppress(OSError):  # So that relative paths mean what the user meant.
            os.chdir(os.environ["HONE_DRIVER_FOLDER"])
        wire.send_tensors_as_arrays()
        self._threads, self._has_gpu, self._offload = threads, has_gpu, Offload()
        self._heartbeat, self._knows_peak = Heartbeat(), False

    def begin(self, name: str, secrets: dict[str, str]) -> None:
        """The first call of each."""
        os.environ.update(secrets)
        self._heartbeat.start(name)

    def lacks_room(self) -> bool:
        """Whether the role that shares its GPU must offload. Until it has been measured, yes."""
        return not (self._knows_peak and peak_fits(self._device))

    def ready(self) -> None:
        """Build what the worker needs, so that bad settings are raised by this call."""
        self._device  # noqa: B018

    @cached_property
    def _device(self) -> torch.device:
        """Not in `__init__`, whose errors Ray would take for a death."""
        return ClusterConfig(self._threads, "cuda" if self._has_gpu else "cpu").claim()[1]

    @cached_property
    def _broadcast(self) -> Broadcast:
        return Broadcast(self._device)


class PolicyWorker(Worker):
    """A worker that may hold the policy."""

    _policy: Policy | None = None
    _weights: Weights | None = None

    def make_way(self, offload: bool) -> None:
        """For a learner's turn. With `offload`, the policy is on the CPU until it is needed."""
        if offload and self._policy is not None:
            self._offload.leave([*self._policy.parameters(), *self._policy.buffers()])
        release_cache()

    def load(self, weights: Weights) -> list[str]:
        """Get ready for `receive_weights`. Returns the names of those that it will take."""
        return list(self._loaded(weights).changing())

    def receive_weights(self, weights: Weights, member: Member) -> bool:
        policy, before = self._loaded(weights), self._weights
        self._weights = None  # While they are a mixture.
        if received := self._broadcast.receive(policy.changing(), member):
            self._adopt(policy, weights, before)
        return received

    def _loaded(self, weights: Weights) -> Policy:
        self._offload.restore()
        if self._policy is None:
            self._policy = place(checkpoint.read(weights.checkpoint).policy(), self._device)
            self._weights = Weights(weights.checkpoint)
        return self._policy

    def _policy_at(self, weights: Weights) -> Policy:
        policy = self._loaded(weights)
        if weights == self._weights:
            return policy
        if weights.serial is None:
            checkpoint.read(weights.checkpoint).fill(policy)
        else:
            assert weights.trained, "the driver stores whatever it could not broadcast"
            try:
                assign(policy.changing(), fetch(weights.trained))
            except Lost as error:
                raise WeightsLost("with its weights") from error
        self._adopt(policy, weights, self._weights)
        return policy

    def _adopt(self, policy: Policy, weights: Weights, before: Weights | None) -> None:
        if weights.instructions and not (before and before.instructions):
            policy.read_ahead(fetch(weights.instructions))
        self._weights = weights


class InferenceWorker(PolicyWorker):
    def __init__(self, threads: int, has_gpu: bool, _: None) -> None:
        super().__init__(threads, has_gpu)

    @torch.no_grad()
    def decide(
        self, request: RolloutRequest, observation: Observation, noise: Tensor, with_features: bool
    ) -> tuple[Decision, float]:
        with (clock := Clock())("busy"):
            policy = self._policy_at(request.weights)
            encoded = policy.encode(observation.to(policy.device))
            sample = policy.sample(encoded, noise.to(policy.device), explore=request.explore)
        self._knows_peak |= request.explore
        return Decision(encoded if with_features else {}, sample), clock.seconds["busy"]


class _RemoteActor(ChunkQueue):
    """Acts by an inference worker, and does not wait for it until it must."""

    def __init__(
        self,
        env: Env,
        server: RayActor[InferenceWorker],
        request: RolloutRequest,
        cache: FeatureCache,
        clock: Clock,
        heartbeat: Heartbeat,
    ) -> None:
        super().__init__(env, request.chunk, request.noise_shape)
        self.history, self._heartbeat = request.history, heartbeat
        self._server, self._request, self._cache, self._clock = server, request, cache, clock

    def _ask(self, rows: Tensor, observation: Observation, noise: Tensor) -> PendingDecision:
        wanted = self._request.explore and not self._cache.full
        reply = self._server.submit(
            InferenceWorker.decide, self._request, observation, noise, wanted
        )

        def answer() -> Decision:
            decision, seconds = fetch(reply)
            self._heartbeat.beat()
            self._clock.add({"serving": seconds})
            return decision

        return answer


class SimulatorWorker(PolicyWorker):
    def __init__(
        self, threads: int, has_gpu: bool, own: tuple[list[EnvConfig], RewardConfig | None]
    ) -> None:
        """`own` are its groups of envs, and the reward if no other worker computes that."""
        super().__init__(threads, has_gpu)
        self._sims, self._reward_config = own
        self._cached: tuple[Weights, FeatureCache] | None = None

    @cached_property
    def _envs(self) -> list[Env]:
        self._device  # noqa: B018
        return [sim.build(self._threads) for sim in self._sims]

    @cached_property
    def _reward(self) -> RewardModel | None:
        return self._reward_config.build(self._envs[0].spec) if self._reward_config else None

    def ready(self) -> None:
        self._envs, self._reward  # noqa: B018

    def collect(
        self,
        request: RolloutRequest,
        starts: Sequence[Start],
        servers: Sequence[RayActor[InferenceWorker]],
        frames: Frames,
    ) -> tuple[Report, tuple[Rollout, Spec] | None]:
        """An episode from each start. With no `servers`, it runs the policy itself."""
        if not self._cached or self._cached[0] != request.weights:
            self._cached = request.weights, FeatureCache(request.cache_bytes)
        clock, cache, envs, reward = Clock(), self._cached[1], self._envs, self._reward
        actors: list[ActorProtocol] = [
            _RemoteActor(env, servers[i % len(servers)], request, cache, clock, self._heartbeat)
            if servers
            else Actor(self._policy_at(request.weights), env, explore=request.explore)
            for i, env in enumerate(envs)
        ]
        shares = [starts[a:b] for a, b in spans(len(starts), len(envs))]
        frames = frames_for(reward, request.chunk) if reward else frames
        frames = frames if request.explore else "none"
        keep = Keep(
            request.explore, request.bootstrap, frames, cache, observations=request.observations
        )
        began = time.perf_counter()
        rollout = roll_out_interleaved(list(zip(envs, actors, shares, strict=True)), keep, clock)
        rollout, seconds = replace(rollout, version=request.version), clock.seconds
        self._knows_peak |= request.explore
        serving = seconds.pop("serving", None)
        seconds["handling"] = time.perf_counter() - began - sum(seconds.values())
        if serving is not None:
            seconds["waiting"], seconds["inference"] = seconds["inference"], serving
        if reward and request.explore:
            with clock("reward"):
                rollout = with_rewards(rollout, reward)
        return _report(rollout, clock), (rollout, envs[0].spec) if request.explore else None


class RewardWorker(Worker):
    def __init__(self, threads: int, has_gpu: bool, config: RewardConfig) -> None:
        super().__init__(threads, has_gpu)
        self._config = config
        self._model: RewardModel | None = None

    def needs_frames(self, spec: Spec, chunk: int) -> Frames:
        return frames_for(self._built(spec), chunk)

    def score(
        self, report: Report, collected: tuple[Rollout, Spec] | None
    ) -> tuple[Report, tuple[Rollout, Spec] | None]:
        assert collected
        (rollout, spec), clock = collected, Clock(report[1])
        with clock("reward"):
            rollout = with_rewards(rollout, self._built(spec))
        return _report(rollout, clock), (rollout, spec)

    def _built(self, spec: Spec) -> RewardModel:
        self._model = self._model or self._config.build(spec)
        return self._model


def spans(total: int, parts: int) -> list[tuple[int, int]]:
    """From where to where each of `portions` runs."""
    return list(pairwise(accumulate(portions(total, parts), initial=0)))


def _report(rollout: Rollout, clock: Clock) -> Report:
    columns = {name: column for name, column in rollout.outcome.items() if column.ndim == 1}
    rewards = {"rewards": rollout.returns[:, None], "max_reward": max_rewards(rollout.outcome)}
    return columns | rewards, clock.seconds
