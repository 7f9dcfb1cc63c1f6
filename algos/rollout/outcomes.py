"""Gathers the steps of a batch of envs into `Rollout.outcome`."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sims.env import Env, HasStages, MayLackLabels, Step
from vla.policy import Tensors, moved
from vla.transfer import indices

Mask = NDArray[np.bool_]
Rows = NDArray[np.int64]
_FLAGS = ("success", "at_end", "terminated", "fault")


class OutcomeLog:
    """A step's flags come to the host in one copy. Its numbers stay on the Env's device."""

    def __init__(self, env: Env, count: int, chunk: int) -> None:
        self._env, self._time = env, env.max_steps + chunk
        self.length = np.zeros(count, np.int64)
        self._flags = {flag: np.zeros(count, np.bool_) for flag in _FLAGS}
        self._first_states: list[Tensor] = []
        self._numbers: list[Tensor] = []
        """For each call of `step`, [B, C, A + S + 1]: the actions, the states and the rewards."""
        self._ran: list[Mask] = []
        self._places: list[Rows] = []
        """For each call, [2, B]: each env's episode, and the steps that it had taken before."""
        self._at_ending: Tensors = {}
        if isinstance(env, MayLackLabels):
            self._at_ending["unjudged"] = torch.zeros(count, dtype=torch.bool, device=env.device)
        if isinstance(env, HasStages) and env.has_stages:
            shape = (count, env.max_steps + 1)
            self._at_ending["stages"] = torch.zeros(shape, dtype=torch.long, device=env.device)

    def begin(self, states: Tensor) -> None:
        """The next episodes have begun, in these states."""
        self._first_states.append(states.clone())

    def step(self, step: Step, running: Mask, episodes: Rows) -> tuple[Mask, Mask]:
        """Of all envs, those whose episodes have now terminated, and those truncated."""
        fault = step.fault[:, None].expand_as(step.ran)
        stacked = torch.stack([step.ran, step.success, step.terminated, step.truncated, fault])
        flags = stacked.cpu().numpy() & running[:, None]
        success, terminated, truncated, faulty = flags[1:].any(2)
        self._numbers.append(torch.cat([step.executed, step.state, step.reward[..., None]], 2))
        self._ran.append(flags[0])
        self._places.append(np.stack([episodes, self.length[episodes]]))

        rows = running.nonzero()[0]
        own, count = episodes[rows], flags[0, rows].sum(1)
        self.length[own] += count
        self._flags["at_end"][own] = flags[1, rows, count - 1] & (count > 0)
        for name, now in (("success", success), ("terminated", terminated), ("fault", faulty)):
            self._flags[name][episodes[now]] = True
        return terminated, truncated

    def end(self, ended: Mask, episodes: Rows) -> None:
        """Called before the envs that have `ended` are reset."""
        for name, kept in self._at_ending.items():
            now = getattr(self._env, "stage_history" if name == "stages" else name)()
            kept[indices(episodes[ended], kept)] = now[indices(ended.nonzero()[0], now)]

    def outcome(self) -> Tensors:
        spec, device, count = self._env.spec, self._env.device, len(self.length)
        actions = torch.zeros(count, self._time, spec.action_size, device=device)
        states = torch.zeros(count, self._time + 1, spec.state_size, device=device)
        rewards = torch.zeros(count, self._time, device=device)
        if self._numbers:
            row, within = np.concatenate(self._ran).nonzero()
            owner, before = np.concatenate(self._places, 1)[:, row]
            row_at, within_at, episode, time = indices(
                np.stack([row, within, owner, before + within]), states
            )
            numbers = torch.cat(self._numbers)[row_at, within_at].float()
            actions[episode, time] = numbers[:, : spec.action_size]
            states[episode, time + 1] = numbers[:, spec.action_size : -1]
            states[:, 0] = torch.cat(self._first_states)
            rewards[episode, time] = numbers[:, -1]
        counted = {name: torch.from_numpy(flags) for name, flags in self._flags.items()}
        counted = moved({"length": torch.from_numpy(self.length), **counted}, device)
        return (
            counted | {"actions": actions, "states": states, "rewards": rewards} | self._at_ending
        )
