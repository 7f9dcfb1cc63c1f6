"""Latency between a policy and its robot."""

import math

import torch
from torch import Tensor


class Delay:
    """Holds back each env's commands [B, 7] by its own time, of at most `longest` seconds.

    A delay of part of a step blends two commands, in the shares of the step that each would hold.
    """

    def __init__(self, count: int, longest: float, hz: float, device: torch.device) -> None:
        self._hz, self._ages = hz, torch.arange(1 + math.ceil(longest * hz), device=device)
        self._sent = torch.zeros(count, len(self._ages), 7, device=device)
        self._shares = torch.zeros(count, len(self._ages), 1, device=device)

    def begin(self, rows: Tensor, seconds: Tensor | None, opening: Tensor) -> None:
        """Until their first command arrives, these envs keep still, with the gripper as it is."""
        if seconds is not None:
            late = self._hz * seconds[:, None]
            self._shares[rows, :, 0] = (1 - (late - self._ages).abs()).clamp(min=0)
            self._sent[rows] = 0
            self._sent[rows, :, 6] = opening[:, None]

    def __call__(self, commands: Tensor) -> Tensor:
        """What arrives in the step in which `commands` are sent. With no latency, they do."""
        if len(self._ages) == 1:
            return commands
        self._sent = torch.cat([commands[:, None], self._sent[:, :-1]], 1)
        return (self._shares * self._sent).sum(1)
