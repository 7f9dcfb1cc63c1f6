"""The range of returns, to which the critics' targets are cut."""

import torch
from torch import Tensor, nn

from algos.off_policy.config import CriticsConfig
from algos.off_policy.sampler import Transitions

_ROUNDING = 1e-4


class ValueBounds(nn.Module):
    """They begin as a sparse reward's, and widen to what the rewards that were drawn allow."""

    seen: Tensor
    """The least and the most that a return can be, by those rewards."""

    def __init__(self, config: CriticsConfig) -> None:
        super().__init__()
        self._span, self._widest = config.span, config.widest
        self.register_buffer("seen", torch.zeros(2))

    def widen(self, batch: Transitions) -> None:
        """A reward that is paid again within its episode could be paid for ever."""
        reward, returns = batch.reward, batch.returns
        again = reward * (returns - reward) > _ROUNDING * reward.square()
        possible = torch.cat([returns, torch.where(again, reward / (1 - batch.discount), 0)])
        low, high = torch.cat([self.seen, possible.nan_to_num()]).aminmax()
        self.seen.copy_(torch.stack([low, high]))

    def forward(self, returns: Tensor) -> Tensor:
        low, high = self.seen[0].clamp(max=self._span[0]), self.seen[1].clamp(min=self._span[1])
        return returns.clamp(low, high).clamp(*self._widest)
