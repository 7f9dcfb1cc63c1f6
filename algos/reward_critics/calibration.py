"""Calibrates a reward critic's done probability and threshold on held-out episodes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

_MAX = 1 - 1e-6


def platt(logits: Tensor, truth: Tensor) -> Tensor:
    """Platt scaling: the best slope and intercept, with targets smoothed by the sample size."""
    true, false = truth.sum(), (~truth).sum()
    target = torch.where(truth, (true + 1) / (true + 2), 1 / (false + 2)).double()
    line = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    solver = torch.optim.LBFGS([line], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        value = binary_cross_entropy_with_logits(line[0] * logits.double() + line[1], target)
        value.backward()
        return value

    solver.step(loss)
    return line.detach().float()


def threshold(undone: Sequence[float], false_alarms: float) -> float:
    """The lowest threshold, from 0.5 up, with at most that rate of false positives. `undone` has
    each episode's highest done probability among its frames that are not done."""
    allowed = int(false_alarms * len(undone))
    highest = sorted(undone, reverse=True)[allowed : allowed + 1]
    return min(max([0.5, *(peak + (1 - peak) / 100 for peak in highest)]), _MAX)
