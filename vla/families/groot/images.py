"""From cameras' frames to Qwen3-VL's patches, rounding as upstream does at each stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import (
    Qwen2VLImageProcessorPil,
    smart_resize,
)

from vla.errors import HoneError, require_extra
from vla.families.groot.settings import Geometry
from vla.families.resizing import antialiased, area
from vla.pretrained.source import read_mapping
from vla.transfer import constant


class Patcher:
    def __init__(self, vlm: Path, geometry: Geometry) -> None:
        require_extra("vla", "PIL")
        given = read_mapping(path := vlm / "preprocessor_config.json")
        try:
            self._processor: Any = Qwen2VLImageProcessorPil.from_dict(given)
        except (TypeError, ValueError) as error:
            raise HoneError(f"{path} is damaged ({error}). Restore it from a copy.") from error
        self._geometry = geometry
        self.merged: int = self._processor.merge_size**2
        """The patches in a token."""

    def __call__(self, cameras: Sequence[Tensor]) -> Tensor:
        """Patches [B, N, D] of RGB uint8 [B, H, W, 3] each, in the processor's order."""
        return torch.cat([self._patches(self._resize(x.permute(0, 3, 1, 2))) for x in cameras], 1)

    def grid(self, height: int, width: int) -> tuple[int, int, int]:
        """The patches of a frame of that size: in time, down and across."""
        frame = self._resize(torch.zeros(1, 3, height, width, dtype=torch.uint8))
        down, across = (side // self._processor.patch_size for side in frame.shape[2:])
        return 1, down, across

    def _patches(self, images: Tensor) -> Tensor:
        """By tile, and then within it. A patch has its colours, each repeated in time."""
        own, x = self._processor, images.float()
        if own.do_rescale:
            x = (images.double() * own.rescale_factor).float()
        if own.do_normalize:
            mean, std = (constant(v, x).view(-1, 1, 1) for v in (own.image_mean, own.image_std))
            x = (x - mean) / std
        sides = (-1, own.merge_size, own.patch_size)
        x = x.unflatten(3, sides).unflatten(2, sides).permute(0, 2, 5, 3, 6, 1, 4, 7).flatten(1, 4)
        return x[:, :, :, None].expand(-1, -1, -1, own.temporal_patch_size, -1, -1).flatten(2)

    @property
    def _tile(self) -> int:
        return self._processor.patch_size * self._processor.merge_size

    def _resize(self, images: Tensor) -> Tensor:
        images, size = crop(images, self._geometry), self._processor.size
        height, width = images.shape[2:]
        shape = smart_resize(height, width, self._tile, size.shortest_edge, size.longest_edge)
        return _bicubic(images, shape)


def crop(images: Tensor, geometry: Geometry) -> Tensor:
    """The middle of uint8 [B, 3, H, W], resized. Only with albumentations is its shape kept."""
    if (target := geometry.image_target_size) is None:
        return images
    if geometry.letter_box_transform:
        down, across = (max(images.shape[2:]) - side for side in images.shape[2:])
        left, top = across // 2, down // 2
        images = functional.pad(images, (left, across - left, top, down - top))
    edge, fraction = geometry.shortest_image_edge or target[0], geometry.crop_fraction
    if fraction is None and geometry.image_crop_size:
        fraction = geometry.image_crop_size[0] / target[0]
    fraction = fraction if fraction and 0 < fraction < 1 else 1.0
    if geometry.use_albumentations:
        images = _area(images, edge)
        return _area(_middle(images, [int(side * fraction) for side in images.shape[2:]]), edge)
    images = _middle(_bicubic(images, (edge, edge)), [round(edge * fraction)] * 2)
    return _bicubic(images, target)


def _middle(images: Tensor, shape: Sequence[int]) -> Tensor:
    for axis, side in enumerate(shape, 2):
        images = images.narrow(axis, (images.shape[axis] - side) // 2, side)
    return images


def _bicubic(images: Tensor, shape: tuple[int, int]) -> Tensor:
    return antialiased(images, shape, "bicubic", "torch")


def _area(images: Tensor, shortest: int) -> Tensor:
    scale = shortest / min(images.shape[2:])
    height, width = (round(side * scale) for side in images.shape[2:])
    return area(images, (height, width))
