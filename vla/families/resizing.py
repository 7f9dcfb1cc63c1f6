"""Resizing a batch of images on their device, with the arithmetic of each upstream's library.

A grey level can change a token, and each library rounds its own way. Images are uint8 [B, 3, H, W].
"""

import math
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from vla.transfer import send

Taps = tuple[Tensor, Tensor]
"""[taps, new size] each: the old pixels that make up each new one, and their weights."""
Filter = Literal["bilinear", "bicubic"]
Library = Literal["pillow", "torch"]
_PILLOW_BITS, _OPENCV_BITS = 22, 11


def antialiased(images: Tensor, shape: tuple[int, int], how: Filter, like: Library) -> Tensor:
    """As Pillow's `resize`, or as torch's `interpolate`, which takes bytes only on the CPU.

    It goes across and then down, as the Pillow did that these models were trained with.
    """
    for size in reversed(shape):
        images = images.mT
        if images.shape[2] != size:
            taps, bits = _fixed_point_taps(images.shape[2], size, how, like)
            total = weighted_rows(images, taps) + (1 << bits - 1)
            images = (total >> bits).clamp(0, 255).byte()
    return images


def area(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """As OpenCV's INTER_AREA."""
    (height, width), (down, across) = images.shape[2:], shape
    if (height, width) == shape:
        return images
    if height < down or width < across:
        wide = weighted_rows(images.mT, _enlarging_taps(width, across)).mT >> 4
        rows, weights = _enlarging_taps(height, down)
        first, second = (weighted_rows(wide, (rows[[k]], weights[[k]])) >> 16 for k in (0, 1))
        return ((first + second + 2) >> 2).byte()
    if height % down or width % across:
        narrow = weighted_rows(images.mT, _shrinking_taps(width, across)).mT
        return weighted_rows(narrow, _shrinking_taps(height, down)).round().byte()
    blocks = images.unflatten(3, (across, -1)).unflatten(2, (down, -1))
    total, count = blocks.sum((3, 5), dtype=torch.int32), height * width // (down * across)
    halved = (height, width) == (2 * down, 2 * across)
    return ((total + 2) >> 2 if halved else (total * (1 / count)).round()).byte()


def weighted_rows(images: Tensor, taps: Taps) -> Tensor:
    """New rows, in the weights' dtype. The taps are added one at a time, since order rounds."""
    rows, weights = (send(part, images.device) for part in taps)
    images, total = images.contiguous(), weights.new_zeros(())
    for own, weight in zip(rows, weights, strict=True):
        total = total + images.index_select(-2, own) * weight[:, None]
    return total


@cache
def _fixed_point_taps(source: int, target: int, how: Filter, like: Library) -> tuple[Taps, int]:
    """With the number of fractional bits of the weights."""
    scale = source / target
    stretch = max(scale, 1.0)
    reach = stretch * (1 if how == "bilinear" else 2)
    centres = (torch.arange(target, dtype=torch.float64) + 0.5) * scale
    rows = (centres - reach + 0.5).long().clamp(min=0) + torch.arange(math.ceil(2 * reach))[:, None]
    x = ((rows - centres + 0.5) * (1 / stretch)).abs()
    if how == "bilinear":
        weights = (1 - x).clamp(min=0)
    else:  # Keys' cubic, with a = -0.5.
        near, far = (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)
        weights = torch.where(x < 1, near, far) * (x < 2)
    weights *= rows < source
    weights /= sum(weights)
    bits = _PILLOW_BITS
    while like == "torch" and int(0.5 + weights.max() * 2**bits) >= 2**15:
        bits -= 1
    whole = (weights * 2**bits + 0.5 * weights.sign()).int()
    return (rows.clamp(max=source - 1), whole), bits


@cache
def _shrinking_taps(source: int, target: int) -> Taps:
    scale = 1 / (target / source)
    starts = torch.arange(target, dtype=torch.float64) * scale
    ends = (starts + scale).clamp(max=source)
    rows = starts.long() + torch.arange(math.ceil(scale) + 1)[:, None]
    covered = ends.minimum(rows + 1) - starts.maximum(rows)
    return rows.clamp(max=source - 1), (covered * (covered > 1e-3) / (ends - starts)).float()


@cache
def _enlarging_taps(source: int, target: int) -> Taps:
    places, zoom = torch.arange(target, dtype=torch.float64), target / source
    first = (places * (1 / zoom)).floor()
    share = (places + 1 - (first + 1) * zoom).float().clamp(min=0).frac() * (first < source - 1)
    rows = torch.stack([first, first + 1]).long().clamp(max=source - 1)
    return rows, (torch.stack([1 - share, share]) * 2**_OPENCV_BITS).round().int()
