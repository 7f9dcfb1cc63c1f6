"""H2O (arXiv 2206.13464): weight a twin's transitions by how like the robot's they are."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from algos.optim import Terms, loss_term
from vla.layers import mlp

_NOISE, _GAP_SAMPLES = 0.1, 10
_MIN_WEIGHT, _MAX_GAP = 1e-5, 10.0


class Discriminators(nn.Module):
    """Two classifiers of robot against twin: `before` sees (s, a), and `after` (s, a, s')."""

    def __init__(self, q_input_width: int, feature_width: int) -> None:
        super().__init__()
        self.before = mlp(q_input_width, (64, 64), 1, last_gain=0.0)
        self.after = mlp(q_input_width + feature_width, (64, 64), 1, last_gain=0.0)

    def forward(
        self, q_input: Tensor, change: Tensor, simulated: Tensor
    ) -> tuple[Terms, Tensor, Tensor]:
        """Their loss, and for each transition its importance weight and dynamics gap, [B] each."""
        q_input, change = q_input.detach(), change.detach()
        change = change / change.std(0).clamp(min=1e-3)
        noisy_input, noisy_change = (x + _NOISE * torch.randn_like(x) for x in (q_input, change))
        before = self.before(noisy_input)[:, 0]
        after = before.detach() + self._log_ratio(noisy_input, noisy_change)
        balance = torch.where(simulated, 1 / simulated.sum(), 1 / (~simulated).sum())
        losses = sum(
            functional.binary_cross_entropy_with_logits(x, (~simulated).float(), reduction="none")
            for x in (before, after)
        )
        with torch.no_grad():
            weights = importance_weights(self._log_ratio(q_input, change)).where(simulated, 1.0)
            perturbed = change + torch.randn(_GAP_SAMPLES, *change.shape, device=change.device)
            gaps = -self._log_ratio(q_input.expand(_GAP_SAMPLES, -1, -1), perturbed).mean(0)
        terms = {"telling": loss_term(losses, balance)}  # type: ignore[arg-type]
        terms["importance_weight"] = loss_term(weights, simulated.float(), 0)
        return terms, weights, gaps.clamp(1e-30, _MAX_GAP)

    def _log_ratio(self, q_input: Tensor, change: Tensor) -> Tensor:
        """log p_robot(s' | s, a) - log p_twin(s' | s, a)."""
        return self.after(torch.cat([q_input, change], -1))[..., 0]


def importance_weights(log_ratio: Tensor) -> Tensor:
    return log_ratio.exp().clamp(_MIN_WEIGHT, 1)


def h2o_penalty(simulated: Tensor, gaps: Tensor, real: Tensor) -> Tensor:
    """How far the twin's Q-values [..., S], weighted by their gaps, exceed the robot's [..., R]."""
    return (simulated + (gaps / gaps.sum()).log()).logsumexp(-1) - real.mean(-1)
