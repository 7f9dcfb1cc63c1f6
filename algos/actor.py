"""The actor: what stands between a policy and a batch of envs, and remembers what is queued."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sims.env import Env, HasExpert
from vla.data.episode import Episode, Source
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import BlackBox, Policy, Sample, Tensors, take

_NOISE_STREAM = 1
"""Keeps a start's action noise apart from its layout, which is drawn from the bare seed."""


@dataclass(frozen=True)
class Decision:
    encoded: Tensors
    sample: Sample


class Acts(Protocol):
    """Whatever can play episodes. `rows` are integer indices of envs."""

    chunk: int
    source: Source
    together: bool
    """Whether episodes must begin in waves, each when all of the last have ended."""

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        """These envs have been reset: forget what was queued for them."""
        ...

    def due(self) -> Tensor:
        """bool [B]: the envs that need an observation before they can move."""
        ...

    def decide(self, rows: Tensor, observation: Observation) -> Decision | None: ...

    def take(self, count: int) -> Tensor:
        """The next `count` actions of every env, [B, count, A]: 1, or the whole chunk."""
        ...


class Actor:
    """Acts by a policy. Its noise belongs to the start, not to the env that happens to run it."""

    source = Source.POLICY

    def __init__(self, policy: Policy, env: Env, *, explore: bool) -> None:
        policy.spec.require(env.spec, user="the policy", source="the simulator")
        self.policy, self.chunk, self._explore = policy, policy.chunk, explore
        shape = (env.num_envs, policy.chunk, env.spec.action_size)
        self._queue = torch.zeros(shape, device=env.device)
        self._queued = torch.zeros(env.num_envs, dtype=torch.long, device=env.device)
        self._noise: dict[int, np.random.Generator] = {}
        self.together = isinstance(policy, BlackBox) and policy.remembers
        self._wave = torch.arange(env.num_envs, device=env.device)

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        self._queued[rows], self._wave = 0, rows
        if isinstance(self.policy, BlackBox):
            self.policy.begin(starts[0].seed)
        for row, start in zip(rows.tolist(), starts, strict=True):
            key = np.random.SeedSequence(start.seed, spawn_key=(_NOISE_STREAM, start.trial))
            self._noise[row] = np.random.default_rng(key)

    def due(self) -> Tensor:
        return self._queued <= 0

    @torch.no_grad()
    def decide(self, rows: Tensor, observation: Observation) -> Decision:
        policy = self.policy
        draws = [
            self._noise[r].standard_normal(policy.noise_shape, np.float32) for r in rows.tolist()
        ]
        noise = torch.from_numpy(np.stack(draws)).to(policy.device)
        if self.together:  # An env that has ended keeps its row, and is shown a neighbour's view.
            shown = torch.searchsorted(rows, self._wave).clamp(max=len(rows) - 1)
            encoded = policy.encode(observation[shown].to(policy.device))
            encoded = take(encoded, torch.searchsorted(self._wave, rows).to(policy.device))
        else:
            encoded = policy.encode(observation.to(policy.device))
        sample = policy.sample(encoded, noise, explore=self._explore)
        self._queue[rows], self._queued[rows] = sample.actions.to(self._queue), self.chunk
        return Decision(encoded, sample)

    def take(self, count: int) -> Tensor:
        actions = self._queue[:, :count]
        self._queue = self._queue.roll(-count, 1)
        self._queued -= count
        return actions


class Expert:
    """Acts by the simulator's scripted experts, which read its true state."""

    chunk = 1
    source = Source.EXPERT
    together = False

    def __init__(self, env: Env) -> None:
        self._never = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        if not isinstance(env, HasExpert):
            raise HoneError(
                f"{type(env).__name__} has no scripted expert. Give train-sim demonstrations "
                "with src= or none with imitation.steps=0, or collect a policy with checkpoint=."
            )
        self._env = env

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        """The experts have no memory."""

    def due(self) -> Tensor:
        return self._never

    def decide(self, rows: Tensor, observation: Observation) -> None:
        """The experts do not look."""

    def take(self, count: int) -> Tensor:
        return self._env.expert()[:, None]


class Replay:
    """Repeats the actions of `episodes`, which must be played in order. Then it holds the last."""

    chunk = 1
    source = Source.EXPERT
    together = False

    def __init__(self, env: Env, episodes: Sequence[Episode]) -> None:
        self._waiting = iter(episodes)
        self._left = [torch.zeros(1, env.spec.action_size)] * env.num_envs
        self._never = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        for row in rows.tolist():
            self._left[row] = torch.tensor(next(self._waiting).actions)

    def due(self) -> Tensor:
        return self._never

    def decide(self, rows: Tensor, observation: Observation) -> None:
        """It does not look."""

    def take(self, count: int) -> Tensor:
        actions = torch.stack([left[:1] for left in self._left])
        self._left = [left[len(left) > 1 :] for left in self._left]
        return actions.to(self._never.device)
