"""An ensemble of Q-functions or value functions, as one batched network."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class ValueEnsemble(nn.Module):
    """LayerNorm keeps their values bounded for out-of-distribution actions (RLPD)."""

    def __init__(self, members: int, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        sizes = list(pairwise([inputs, *hidden, 1]))
        self.weights = nn.ParameterList(
            (2 * torch.rand(members, *size) - 1) / size[0] ** 0.5 for size in sizes
        )
        self.biases = nn.ParameterList(torch.zeros(members, 1, after) for _, after in sizes)
        self.weights[-1].data *= 0.1

    def forward(self, x: Tensor, using: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """[members, B]. Each parameter goes through `using`, to pick members or to detach it."""
        for depth, layer in enumerate(zip(self.weights, self.biases, strict=True)):
            weight, bias = map(using, layer) if using else layer
            if depth:
                x = functional.layer_norm(x, x.shape[-1:]).relu_()
            x = torch.baddbmm(bias, x.expand(len(weight), -1, -1), weight)
        return x[..., 0]
