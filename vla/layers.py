"""Small networks that several models share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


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
