"""Making a critic's done mean what it says, on episodes that it was not trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

_MOST = 1 - 1e-6


def platt(logits: Tensor, truth: Tensor) -> Tensor:
    """The slope and the shift that fit best. The targets are softened by the size of the sample."""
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
    """The least from 1/2 that at most that share reaches. `undone` has each episode's highest."""
    allowed = int(false_alarms * len(undone))
    highest = sorted(undone, reverse=True)[allowed : allowed + 1]
    return min(max([0.5, *(chance + (1 - chance) / 100 for chance in highest)]), _MOST)
