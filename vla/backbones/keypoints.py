"""A spatial softmax whose keypoints are chosen by the instruction."""

import torch
from torch import Tensor, nn

DESCRIPTOR = 4
"""The size of a keypoint's descriptor, which encodes such properties as an object's size."""


class Keypoints(nn.Module):
    def __init__(self, cells: tuple[int, int], channels: int, count: int, text_size: int) -> None:
        """`cells` are the height and the width of the feature map."""
        super().__init__()
        self.width, self._shape = count * (2 + DESCRIPTOR), (channels, count)
        self.queries = nn.Linear(text_size, channels * count)
        self.queries.weight.data *= 0.3
        nn.init.normal_(self.queries.bias, 0, 0.5)
        self.looks = nn.Linear(channels, 2 + DESCRIPTOR)
        self._refinement = 0.5 / max(cells)
        centres = ((2 * torch.arange(side) + 1) / side - 1 for side in cells)
        self.grid = nn.Buffer(torch.cartesian_prod(*centres), persistent=False)

    def forward(self, maps: Tensor, text: Tensor) -> Tensor:
        """[B, width], from `maps` [B, h, w, channels]: each keypoint's position and descriptor."""
        positions, features = self.find(maps, text)
        return self.describe(positions, self.looks(features))

    def find(self, maps: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """Each keypoint's position (down, right) from -1 to 1, and the map's features there."""
        cells = maps.flatten(1, 2)
        queries = self.queries(text).unflatten(1, self._shape) / self._shape[0] ** 0.5
        # In this order the cells' gradient has its channels last, as the convolutions want it.
        weights = (cells @ queries).mT.contiguous().softmax(-1)
        return weights @ self.grid, weights @ cells

    def describe(self, positions: Tensor, outputs: Tensor) -> Tensor:
        """The first two of `outputs` [B, K, 2 + DESCRIPTOR] refine the position."""
        positions = positions + self._refinement * outputs[..., :2]
        return torch.cat([4 * positions, outputs[..., 2:]], -1).flatten(1)
