"""A class-agnostic detector, after CenterNet: each object of a photo, whatever it is."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.layers import mlp
from vla.transforms import Standardize

CELL = 16
"""Pixels of the photo along each side of a cell. The network reads it at half its size."""
_CHANNELS = 48
_LEAST_SCORE, _MOST_OBJECTS = 0.3, 16
_SIGMA = 0.7
"""The width of an object's peak, in cells."""


@dataclass(frozen=True)
class Detections:
    """N objects, in the units of `ObjectLabels`."""

    boxes: Tensor
    positions: Tensor
    sizes: Tensor
    movable: Tensor
    """bool [N]: it can be picked up. If not, it is a place."""


def halved(photos: Tensor) -> Tensor:
    """What the detector reads: uint8 [B, 3, H / 2, W / 2], from RGB [B, H, W, 3]."""
    pixels = photos.cpu().permute(0, 3, 1, 2)  # Only a CPU interpolates bytes.
    return functional.interpolate(pixels, scale_factor=0.5, mode="bilinear").to(photos.device)


class ObjectDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, _CHANNELS, 4, 2, 1), nn.ReLU()
        )
        self.blocks = nn.ModuleList(
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=step, dilation=step) for step in (1, 2, 1)
        )
        self.score = nn.Linear(_CHANNELS, 1)
        nn.init.constant_(self.score.bias, -3)
        self.box = mlp(_CHANNELS, (96,), 5, last_gain=0.1)
        self.pose = mlp(_CHANNELS + 4, (96, 96), 6, last_gain=0.1)
        self.projection = nn.Linear(4, 6)
        self.pose_norm = Standardize(6)

    def forward(self, photo: Tensor) -> Detections:
        """Those of one `halved` photo [3, h, w], the surest first."""
        cells = self._cells(photo[None])[0]
        scores = self.score(cells)[..., 0].sigmoid()
        peaks = scores == functional.max_pool2d(scores[None], 3, 1, 1)[0]
        rows, columns = (peaks & (scores > _LEAST_SCORE)).nonzero().T
        order = scores[rows, columns].argsort(descending=True)[:_MOST_OBJECTS]
        rows, columns = rows[order], columns[order]
        box, movable, pose = self._decode(cells[rows, columns], torch.stack([columns, rows], -1))
        centre, half = CELL * box[:, :2], CELL * box[:, 2:].exp() / 2
        inside = ((centre[:, None] - centre).abs() < half / 2).all(-1) & (
            (movable[:, None] > 0) == (movable > 0)
        )
        kept = ~inside.tril(-1).any(1)  # A second peak of a large object.
        pose = self.pose_norm.mean + self.pose_norm.scale * pose[kept]
        boxes = torch.cat([centre - half, centre + half], -1)[kept]
        return Detections(boxes, pose[:, :3], pose[:, 3:], movable[kept] > 0)

    def losses(self, photos: Tensor, truth: Detections) -> tuple[Tensor, Tensor]:
        """The loss [B], and each position's error in metres. `truth` has a first axis of B."""
        cells = self._cells(photos)
        height, width = cells.shape[1:3]
        low, high = (truth.boxes / CELL).split(2, -1)
        centre = (low + high) / 2
        across, down = (
            (
                -((torch.arange(n, device=cells.device) + 0.5 - own[..., None]) ** 2)
                / (2 * _SIGMA**2)
            )
            for n, own in zip((width, height), centre.unbind(-1), strict=True)
        )
        peaks = (down[..., None] + across[..., None, :]).amax(1).exp()
        found = functional.binary_cross_entropy_with_logits(
            self.score(cells)[..., 0], peaks, reduction="none"
        )

        # Each of the four cells around an object's centre describes it: [B, O, 4, ...].
        corners = centre.new_tensor([[-1, -1], [1, -1], [-1, 1], [1, 1]]) / 2
        place = (centre[:, :, None] + corners).clamp(min=0).long()
        place = place.minimum(place.new_tensor([width - 1, height - 1]))
        scene = torch.arange(len(cells), device=cells.device)[:, None, None]
        box, movable, pose = self._decode(cells[scene, place[..., 1], place[..., 0]], place)
        box_error = box - torch.cat([centre, (high - low).log()], -1)[:, :, None]
        pose_error = (
            pose - self.pose_norm(torch.cat([truth.positions, truth.sizes], -1))[:, :, None]
        )
        metres = pose_error * self.pose_norm.scale
        kind = functional.softplus(torch.where(truth.movable[..., None], -movable, movable))
        described = 2 * box_error.abs().sum(-1) + 50 * metres.abs().sum(-1) + kind
        loss = found.sum((1, 2)) / centre.shape[1] + described.mean((1, 2))
        return loss, metres[..., :3].norm(dim=-1).detach()

    def _cells(self, photos: Tensor) -> Tensor:
        """[B, rows, columns, channels]."""
        maps = self.stem((photos.float() - 112) / 48)
        for block in self.blocks:
            maps = maps + functional.relu(block(maps))
        cells: Tensor = maps.permute(0, 2, 3, 1)
        return cells

    def _decode(self, cells: Tensor, place: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A box's centre and log size in cells, the logit of movable, and the standardised pose."""
        shift, size, movable = self.box(cells).split([2, 2, 1], -1)
        box = torch.cat([place + 0.5 + shift, size + 1], -1)
        seen = torch.cat([box[..., :2] / 8 - 1.5, size], -1).detach()
        return box, movable[..., 0], self.projection(seen) + self.pose(torch.cat([cells, seen], -1))
