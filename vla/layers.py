"""Small networks that several models share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp(inputs: int, hidden: Sequence[int], outputs: int, *, last_gain: float = 1.0) -> nn.Module:
    """SiLU layers and a linear output, whose first weights are scaled by `last_gain`."""
    sizes = [inputs, *hidden]
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [nn.Linear(before, after), nn.SiLU()]
    last = nn.Linear(sizes[-1], outputs)
    last.weight.data *= last_gain
    last.bias.data *= last_gain
    return nn.Sequential(*layers, last)


def layer_norm_mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Module:
    """Layers with LayerNorm, and an output that starts out as zero."""
    sizes = [inputs, *hidden]
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(inplace=True)]
    last = nn.Linear(sizes[-1], outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)


class FiLMBlock(nn.Module):
    """Two layers, the first with gains that a condition sets (FiLM)."""

    def __init__(self, inputs: int, condition: int, hidden: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs + condition, hidden), nn.Linear(hidden, hidden)
        self.gains = nn.Linear(condition, hidden)
        self.gains.weight.data *= 0.2

    def forward(self, inputs: Tensor, condition: Tensor) -> Tensor:
        first = self.first(torch.cat([inputs, condition], -1))
        hidden = functional.silu(first * (1 + self.gains(condition)))
        return hidden + functional.silu(self.second(hidden))


def bottleneck(inputs: int, outputs: int) -> nn.Module:
    """Projects many features to a few, each between -1 and 1."""
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Tanh())
