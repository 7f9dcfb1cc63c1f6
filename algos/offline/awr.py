"""Advantage-weighted regression (arXiv 1910.00177): behaviour cloning that favours good actions."""

import torch
from torch import Tensor

from algos.offline.config import AdvantageConfig
from algos.supervised.behaviour_cloning import BehaviourCloning, Examples
from vla.policy import Policy


def awr_weights(advantage: Tensor, config: AdvantageConfig) -> Tensor:
    scaled = advantage / advantage.std(correction=0).clamp(min=1e-8) / config.temperature
    return scaled.exp().clamp(1e-12, config.max_weight)


class WeightedBC(BehaviourCloning):
    """Samples each example with a probability proportional to its weight."""

    def __init__(self, policy: Policy, examples: Examples, weights: Tensor) -> None:
        super().__init__(policy, examples)
        self._cdf = (weights.double().cumsum(0) / weights.double().sum()).cpu()[:-1]

    def _rows(self, size: int) -> Tensor:
        return torch.searchsorted(self._cdf, torch.rand(size, dtype=torch.double))
