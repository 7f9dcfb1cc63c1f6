"""Actors: they run a policy in a batch of envs, and queue the actions of its chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from sims.env import Env, HasExpert
from vla.agents.residual import Residual
from vla.data.episode import Episode, Source
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import BlackBox, Policy, Sample, Tensors, take
from vla.transfer import send

_NOISE_STREAM = 1
"""Keeps a start's action noise apart from its layout, which is drawn from the bare seed."""


@dataclass(frozen=True)
class Decision:
    encoded: Tensors
    sample: Sample


PendingDecision = Callable[[], Decision]
"""Calling it waits for remote inference, if it has to."""


class ActorProtocol(Protocol):
    """Whatever can act in a rollout. `rows` are integer indices of envs, on the host."""

    chunk: int
    history: int
    """The consecutive observations that each decision reads."""
    source: Source
    together: bool
    """Whether episodes must begin in waves, each when all of the last have ended."""

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        """These envs have been reset: forget what was queued for them."""
        ...

    def due(self) -> Tensor:
        """bool [B], on the host: the envs that need an observation before they can move."""
        ...

    def decide(self, rows: Tensor, observation: Observation) -> PendingDecision | None:
        """The results must be called in order, before the next `take`."""
        ...

    def take(self, count: int) -> Tensor:
        """The next `count` actions of every env, [B, count, A]: 1, or the whole chunk."""
        ...


@runtime_checkable
class AcceptsIntervention(Protocol):
    def intervened(self, executed: Tensor) -> None:
        """An operator has done `executed` [1, A] in place of the first env's last action."""
        ...


class ChunkQueue(ABC):
    """Acts by chunks. Its noise belongs to the start, not to the env that happens to run it."""

    history = 1
    source = Source.POLICY
    together = False
    _stream = _NOISE_STREAM

    def __init__(self, env: Env, chunk: int, noise_shape: tuple[int, ...]) -> None:
        self.chunk, self._noise_shape = chunk, noise_shape
        self._queue = torch.zeros(env.num_envs, chunk, env.spec.action_size, device=env.device)
        self._queued = np.zeros(env.num_envs, np.int64)
        self._noise: dict[int, np.random.Generator] = {}

    @abstractmethod
    def _ask(self, rows: Tensor, observation: Observation, noise: Tensor) -> PendingDecision: ...

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        self.clear(rows)
        for row, start in zip(rows.tolist(), starts, strict=True):
            key = np.random.SeedSequence(start.seed, spawn_key=(self._stream, start.trial))
            self._noise[row] = np.random.default_rng(key)

    def clear(self, rows: Tensor) -> None:
        """Forget what is queued for these envs."""
        self._queued[rows.numpy()] = 0

    def intervened(self, executed: Tensor) -> None:
        self.clear(torch.tensor([0]))  # What was planned is for a path not taken.

    def due(self) -> Tensor:
        return self.short_of(1)

    def short_of(self, count: int) -> Tensor:
        """bool [B]: the envs that have fewer actions queued."""
        return torch.from_numpy(self._queued < count)

    def decide(self, rows: Tensor, observation: Observation) -> PendingDecision:
        noise = np.empty((len(rows), *self._noise_shape), np.float32)
        for row, draws in zip(rows.tolist(), noise.reshape(len(rows), -1), strict=True):
            self._noise[row].standard_normal(dtype=np.float32, out=draws)
        pending = self._ask(rows, observation, torch.from_numpy(noise))
        self._queued[rows.numpy()] = self.chunk

        def resolve() -> Decision:
            decision, queue = pending(), self._queue
            actions = send(decision.sample.actions, queue.device)
            queue[send(rows, queue.device)] = actions.to(queue.dtype)
            return decision

        return resolve

    def peek(self, count: int) -> Tensor:
        """[B, count, A]: each env's next actions."""
        return self._queue[:, :count]

    def take(self, count: int) -> Tensor:
        actions = self._queue[:, :count]
        self._queue = self._queue.roll(-count, 1)
        self._queued -= count
        return actions


class Actor(ChunkQueue):
    """Acts by a policy in this process."""

    def __init__(self, policy: Policy, env: Env, *, explore: bool) -> None:
        policy.spec.require(env.spec, user="the policy", source="the simulator")
        if isinstance(policy, BlackBox):
            policy.require_fit(env.spec)
        super().__init__(env, policy.chunk, policy.noise_shape)
        self.policy, self._explore, self.history = policy, explore, policy.spec.history
        self.together = isinstance(policy, BlackBox) and policy.remembers
        self._wave = torch.arange(env.num_envs)

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        super().begin(rows, starts)
        self._wave = rows
        if isinstance(self.policy, BlackBox):
            self.policy.begin(starts[0].seed)

    @torch.no_grad()
    def _ask(self, rows: Tensor, observation: Observation, noise: Tensor) -> PendingDecision:
        policy, device = self.policy, self.policy.device
        if self.together:  # An env that has ended keeps its row, and is shown a neighbour's view.
            shown = torch.searchsorted(rows, self._wave).clamp(max=len(rows) - 1)
            encoded = policy.encode(observation[shown].to(device))
            encoded = take(encoded, torch.searchsorted(self._wave, rows))
        else:
            encoded = policy.encode(observation.to(device))
        sample = policy.sample(encoded, send(noise, device), explore=self._explore)
        return lambda: Decision(encoded, sample)


class ResidualActor(ChunkQueue):
    """Acts by a residual. The base plans once a chunk, and each of its actions is corrected."""

    _stream = _NOISE_STREAM + 1

    def __init__(
        self,
        policy: Residual,
        env: Env,
        *,
        explore: bool,
        probe: int = 0,
        base: ChunkQueue | None = None,
    ) -> None:
        """The base is left to itself for each episode's first steps, from none to `probe`."""
        super().__init__(env, policy.chunk, (policy.agent_noise,))
        self.policy, self._explore, self._probe = policy, explore, probe
        self._base = base or Actor(policy.base, env, explore=False)
        self._probing = np.zeros_like(self._queued)
        self.together, self.history = self._base.together, policy.spec.history

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        super().begin(rows, starts)
        self._base.begin(rows, starts)
        for row in rows.tolist() if self._probe else ():
            self._probing[row] = int(self._noise[row].integers(self._probe + 1))

    def clear(self, rows: Tensor) -> None:
        super().clear(rows)
        self._base.clear(rows)

    def intervened(self, executed: Tensor) -> None:
        super().intervened(executed)
        self._base.intervened(executed)

    def take(self, count: int) -> Tensor:
        probing, self._probing = self._probing > 0, self._probing - count
        base, corrected = self._base.take(count), super().take(count)
        if not probing.any():
            return corrected
        return torch.where(
            send(torch.from_numpy(probing), base.device)[:, None, None], base, corrected
        )

    @torch.no_grad()
    def _ask(self, rows: Tensor, observation: Observation, noise: Tensor) -> PendingDecision:
        policy, encoded = self.policy, None
        if len(due := self._base.short_of(self.chunk)[rows].nonzero()[:, 0]):
            planned = self._base.decide(rows[due], observation[due])()
            encoded = (planned.encoded or None) if len(due) == len(rows) else None
        noise, queued = send(noise, policy.device), self._base.peek(self.chunk)
        proposed = queued[send(rows, queued.device)]
        row = policy.inputs(observation.to(policy.device), encoded, noise)
        sample = policy.correct(row, proposed, noise, explore=self._explore)
        return lambda: Decision(row, sample)


def actor_for(policy: Policy, env: Env, *, explore: bool) -> ChunkQueue:
    if isinstance(policy, Residual):
        return ResidualActor(policy, env, explore=explore)
    return Actor(policy, env, explore=explore)


class BlindActor:
    """The base of actors that need no observation, and act one step at a time."""

    chunk = history = 1
    source = Source.EXPERT
    together = False

    def __init__(self, env: Env) -> None:
        self._never = torch.zeros(env.num_envs, dtype=torch.bool)

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        """By default it has no memory."""

    def due(self) -> Tensor:
        return self._never

    def decide(self, rows: Tensor, observation: Observation) -> None:
        """There is nothing to decide."""


class ExpertActor(BlindActor):
    """Acts by the simulator's scripted experts, which read its true state."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env, HasExpert):
            raise HoneError(
                f"{type(env).__name__} has no scripted expert. Give train-sim demonstrations "
                "with src= or none with imitation.steps=0, or collect a policy with checkpoint=."
            )
        self._env = env

    def take(self, count: int) -> Tensor:
        return self._env.expert()[:, None]


class ReplayActor(BlindActor):
    """Repeats the actions of `episodes`, which must begin in order. Then it holds the last."""

    def __init__(self, env: Env, episodes: Sequence[Episode]) -> None:
        super().__init__(env)
        self._waiting, self._device = iter(episodes), env.device
        self._left = [torch.zeros(1, env.spec.action_size)] * env.num_envs

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        for row in rows.tolist():
            self._left[row] = torch.tensor(next(self._waiting).actions)

    def take(self, count: int) -> Tensor:
        actions = torch.stack([left[:1] for left in self._left])
        self._left = [left[len(left) > 1 :] for left in self._left]
        return send(actions, self._device)
