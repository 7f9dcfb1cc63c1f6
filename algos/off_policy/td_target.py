"""The TD target, and its bounds. `sampler.transitions` sums its n-step reward."""

import torch
from torch import Tensor, nn

from algos.off_policy.config import CriticsConfig
from algos.off_policy.sampler import Transitions

_ROUNDING = 1e-4


def td_target(batch: Transitions, next_value: Tensor, bounds: "ValueBounds") -> Tensor:
    """[B], clipped to the range of possible returns."""
    return bounds.forward(batch.reward + batch.discount * next_value)


class ValueBounds(nn.Module):
    """They start as a sparse reward's, and widen to the returns that the sampled rewards allow."""

    seen: Tensor
    """The lowest and the highest possible return, by those rewards."""

    def __init__(self, config: CriticsConfig) -> None:
        super().__init__()
        self._span, self._widest = config.span, config.widest
        self.register_buffer("seen", torch.zeros(2))

    def widen(self, batch: Transitions) -> None:
        """A reward that recurs within its episode could recur for ever."""
        reward, returns = batch.reward, batch.returns
        recurs = reward * (returns - reward) > _ROUNDING * reward.square()
        possible = torch.cat([returns, torch.where(recurs, reward / (1 - batch.discount), 0)])
        low, high = torch.cat([self.seen, possible.nan_to_num()]).aminmax()
        self.seen.copy_(torch.stack([low, high]))

    def forward(self, returns: Tensor) -> Tensor:
        low, high = self.seen[0].clamp(max=self._span[0]), self.seen[1].clamp(min=self._span[1])
        return returns.clamp(low, high).clamp(*self._widest)
