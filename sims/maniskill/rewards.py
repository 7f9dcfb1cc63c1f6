"""`sim.info_rewards`: a reward made of what a task reports, such as a grasp."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vla.errors import HoneError, suggest


class InfoRewards:
    def __init__(self, weights: Mapping[str, float], info: Mapping[str, Any], like: Tensor) -> None:
        """`info` is one of the task's, and `like` any tensor [B] on its device."""
        self._terms = [([n.strip() for n in key.split("*")], w) for key, w in weights.items()]
        known = [name for name, value in info.items() if getattr(value, "shape", ()) == like.shape]
        for name in (name for names, _ in self._terms for name in names if name not in known):
            raise HoneError(
                f"sim.info_rewards: the task's info has no number {name!r}. {suggest(name, known)}"
            )
        self._last = torch.zeros_like(like, dtype=torch.float32)

    def begin(self, rows: Tensor) -> None:
        self._last = self._last.index_fill(0, rows, 0)

    def __call__(self, info: Mapping[str, Any]) -> Tensor:
        """[B]: the reward of the step that gave `info`."""
        before, self._last = self._last, torch.zeros_like(self._last)
        for names, weight in self._terms:
            self._last += weight * math.prod(info[name].float() for name in names)
        return self._last - before
