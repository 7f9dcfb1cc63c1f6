"""H2O (arXiv 2206.13464): a twin's transitions are trusted as far as they are like the robot's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from algos.optim import Terms, loss_term
from vla.layers import mlp

_NOISE, _NUDGES = 0.1, 10
_LEAST_WEIGHT, _WIDEST_GAP = 1e-5, 10.0


class Discriminators(nn.Module):
    """One tells the robot from the twin by a state and an action; one by what followed too."""

    def __init__(self, case_width: int, seen_width: int) -> None:
        super().__init__()
        self.before = mlp(case_width, (64, 64), 1, last_gain=0.0)
        self.after = mlp(case_width + seen_width, (64, 64), 1, last_gain=0.0)

    def forward(
        self, case: Tensor, change: Tensor, simulated: Tensor
    ) -> tuple[Terms, Tensor, Tensor]:
        """Their loss, and for each transition its weight [B] and its gap [B]."""
        case, change = case.detach(), change.detach()
        change = change / change.std(0).clamp(min=1e-3)
        own, moved = (x + _NOISE * torch.randn_like(x) for x in (case, change))
        before = self.before(own)[:, 0]
        after = before.detach() + self._log_ratio(own, moved)
        balance = torch.where(simulated, 1 / simulated.sum(), 1 / (~simulated).sum())
        losses = sum(
            functional.binary_cross_entropy_with_logits(x, (~simulated).float(), reduction="none")
            for x in (before, after)
        )
        with torch.no_grad():
            weights = importance_weights(self._log_ratio(case, change)).where(simulated, 1.0)
            around = change + torch.randn(_NUDGES, *change.shape, device=change.device)
            gaps = -self._log_ratio(case.expand(_NUDGES, -1, -1), around).mean(0)
        terms = {"telling": loss_term(losses, balance)}  # type: ignore[arg-type]
        terms["importance_weight"] = loss_term(weights, simulated.float(), 0)
        return terms, weights, gaps.clamp(1e-30, _WIDEST_GAP)

    def _log_ratio(self, case: Tensor, change: Tensor) -> Tensor:
        """Of the chance of that change on the robot, to its chance in the twin."""
        return self.after(torch.cat([case, change], -1))[..., 0]


def importance_weights(log_ratio: Tensor) -> Tensor:
    return log_ratio.exp().clamp(_LEAST_WEIGHT, 1)


def h2o_penalty(simulated: Tensor, gaps: Tensor, real: Tensor) -> Tensor:
    """How far the twin's values [..., S], weighted by their gaps, exceed the robot's [..., R]."""
    return (simulated + (gaps / gaps.sum()).log()).logsumexp(-1) - real.mean(-1)
