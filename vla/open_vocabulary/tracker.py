"""Follows the chosen object in the live frames, from a crop of it and from where it first lay."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.keypoint_detector import HeatmapHead, PixelStem
from vla.layers import mlp
from vla.open_vocabulary.colours import PixelPool
from vla.policy import Tensors
from vla.spec import Camera, Spec
from vla.transfer import columns_of
from vla.transforms import StandardizeState

THUMBNAIL = 16
"""The side of the crop, in pixels."""
_CHANNELS, _LOOK, _HIDDEN, _UNIT = 24, 32, 128, 0.1


class Tracker(nn.Module):
    def __init__(self, spec: Spec, cameras: Sequence[Camera]) -> None:
        super().__init__()
        self.cameras = [camera.name for camera in cameras]
        self._tool = spec.state_columns(("tool_position",), "The open-vocabulary policy")
        self.state_norm = StandardizeState(spec)
        self.look = PixelPool(_LOOK)
        known = 9 + spec.state_size
        self.queries = nn.Linear(2 * _LOOK, len(cameras) * (_CHANNELS + 1))
        self.expect = mlp(known, (_HIDDEN, _HIDDEN), 3 * len(cameras), last_gain=0.1)
        stems = (PixelStem(camera, _CHANNELS) for camera in cameras)
        self.heads = nn.ModuleList(HeatmapHead(stem, stem.cells, _CHANNELS) for stem in stems)
        self.place = mlp(known + 11 * len(cameras), (_HIDDEN, _HIDDEN), 4, last_gain=0.1)

    def from_tool(self, positions: Tensor, state: Tensor) -> Tensor:
        return positions - columns_of(state, self._tool)

    def forward(
        self, images: Tensors, state: Tensor, target: Tensors, pixels: Tensors | None = None
    ) -> tuple[Tensor, Tensor]:
        """The object's offset from the tool [B, 3], and given its true `pixels`, their loss [B].

        `target` has its first "position" and its "size", and its "thumbnail", RGB uint8.
        """
        first = self.from_tool(target["position"], state)
        scaled = first / _UNIT, (first / 0.03).tanh(), 50 * target["size"] - 1
        known = torch.cat([*scaled, self.state_norm(state)], -1)
        queries = self.queries(self.look(target["thumbnail"])).chunk(len(self.heads), -1)
        expected = self.expect(known).chunk(len(self.heads), -1)
        seen, loss = [known], known.new_zeros(len(known))
        for name, head, query, own in zip(self.cameras, self.heads, queries, expected, strict=True):
            assert isinstance(head, HeatmapHead)
            # A Student's t around the expected pixel: far from it, looks alone can still win.
            centre, distance = own[:, :2], (head.grid - own[:, None, :2]).square().sum(-1)
            prior = -3 * (distance * (3 + own[:, 2:]).exp()).log1p()
            found = head(images[name], query[:, None], prior[:, None] + 3)
            seen += [found.summary[:, 0], 5 * (found.pixel[:, 0] - centre).tanh()]
            if pixels:
                truth = pixels[name].clamp(-1.5, 1.5)
                loss = loss + head.loss(found, truth[:, None])[:, 0]
                loss = loss + 3 * functional.l1_loss(centre, truth, reduction="none").sum(-1)
        change, in_hand = self.place(torch.cat(seen, -1)).split([3, 1], -1)
        return first * (4 * in_hand).sigmoid() + _UNIT * change, loss
