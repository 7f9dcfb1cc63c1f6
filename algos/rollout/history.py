"""Keeps each env's latest observations, for a policy that reads several."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from algos.rollout.outcomes import Mask
from algos.tracking.clock import Clock
from sims.env import Env, Step
from vla.observation import Observation
from vla.transfer import indices, send


class ObservationHistory:
    """It observes and steps for the rollout. Within a chunk, it renders only the last steps."""

    def __init__(self, env: Env, length: int, clock: Clock) -> None:
        self._env, self._length, self._clock = env, length, clock
        self._window: dict[str, Tensor] = {}
        """[B, length, ...]. The last step is the present, which only the `_seen` envs have."""
        self._seen = np.zeros(env.num_envs, np.bool_)
        self._begun = self._seen.copy()
        """The envs that have not been observed since their reset."""

    def begin(self, mask: Mask) -> None:
        self._begun |= mask
        self._seen &= ~mask

    def observe(self, mask: Mask) -> Observation:
        device = self._env.device
        with self._clock("rendering", device):
            observation = self._env.observe(send(torch.from_numpy(mask.copy()), device))
        if self._length == 1:
            return observation
        begun = self._begun & mask
        rows, new, among = (
            indices(own.nonzero()[0], observation.state) for own in (mask, begun, begun[mask])
        )
        for key, now in observation.tensors().items():
            if key not in self._window:
                self._window[key] = now.new_zeros(len(mask), self._length, *now.shape[1:])
            self._window[key][rows, -1] = now
            self._window[key][new] = now[among, None]
        self._begun &= ~mask
        self._seen |= mask
        window = {key: steps[rows] for key, steps in self._window.items()}
        return Observation.of_window(window, observation.instructions)

    def step(self, actions: Tensor, running: Mask) -> Step:
        """Execute `actions` [B, C, A] in the `running` envs.

        An episode that ends before the chunk's last steps keeps its earlier past.
        """
        if self._length == 1:
            return self._step(actions)
        unseen = max(actions.shape[1] - self._length + 1, 0)
        steps = [self._step(actions[:, :unseen])] if unseen else []
        for action in actions[:, unseen:].unbind(1):
            if steps:
                running = (
                    running & ~(steps[-1].terminated | steps[-1].truncated).any(1).cpu().numpy()
                )
            if (lacking := running & ~self._seen).any():
                self.observe(lacking)
            rows = indices(running.nonzero()[0], actions)
            for window in self._window.values():
                window[rows] = window[rows].roll(-1, 1)
            steps.append(self._step(action[:, None]))
        return _joined(steps) if len(steps) > 1 else steps[0]

    def _step(self, actions: Tensor) -> Step:
        self._seen.fill(False)
        with self._clock("physics", self._env.device):
            return self._env.step(actions)


def _joined(steps: list[Step]) -> Step:
    names = (field.name for field in fields(Step) if field.name != "fault")
    columns = {name: torch.cat([getattr(step, name) for step in steps], 1) for name in names}
    return Step(**columns, fault=torch.stack([step.fault for step in steps]).any(0))
