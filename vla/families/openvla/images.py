"""From a camera's frames to the square images that OpenVLA was trained on.

Upstream does this in TensorFlow and Pillow. A grey level can change a token, so each step here
rounds as theirs does.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vla.errors import require_extra
from vla.families.resizing import Taps, antialiased, weighted_rows
from vla.transfer import send

_CROP_AREA = 0.9
_JPEG_QUALITY = 95
_LOBES = 3


@dataclass
class ImageConfig:
    jpeg: bool = True
    """JPEG-compress and decode each frame first, as the training data was. The host does that."""
    resize: Literal["lanczos", "bicubic"] = "lanczos"
    """Resize filter: Lanczos as in training and upstream's benchmarks, or bicubic."""
    center_crop: bool = True
    """Keep the middle 90% of the area. It is for checkpoints trained with random crops."""

    def prepare(self, frames: Tensor, size: int) -> Tensor:
        """RGB uint8 [B, H, W, 3] to uint8 [B, 3, size, size]."""
        images = (_through_jpeg(frames) if self.jpeg else frames).permute(0, 3, 1, 2)
        if self.resize == "bicubic":
            images = antialiased(images, (size, size), "bicubic", "pillow")
        elif images.shape[2:] != (size, size):
            images = _lanczos(images, size)
        return _center_crop(images) if self.center_crop else images


def _through_jpeg(frames: Tensor) -> Tensor:
    """OpenCV encodes as TensorFlow does, but only simplejpeg decodes with its fast transform."""
    require_extra("vla", "simplejpeg")
    import cv2
    from simplejpeg import decode_jpeg  # type: ignore[import-untyped]

    files = (
        cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
        for frame in frames.flip(-1).contiguous().cpu().numpy()
    )
    restored = np.stack([decode_jpeg(file, fastdct=True) for file in files])
    return send(torch.from_numpy(restored), frames.device)


def _lanczos(images: Tensor, size: int) -> Tensor:
    """TensorFlow goes down and then across, and adds a pixel at a time in float32."""
    values = images.float()
    for _ in range(2):
        values = weighted_rows(values, _lanczos_taps(values.shape[-2], size)).mT
    return values.round().clamp(0, 255).byte()


@cache
def _lanczos_taps(source: int, target: int) -> Taps:
    scale = 1 / torch.tensor(target / source)
    centres, stretch = (torch.arange(target) + 0.5) * scale, scale.clamp(min=1)
    taps = torch.arange(2 * math.ceil(_LOBES * stretch) + 1)[:, None]
    rows = (centres - _LOBES * stretch - 0.5).ceil().long() + taps
    x = ((rows + 0.5 - centres) * (1 / stretch)).abs()
    pi = torch.tensor(math.pi)
    first, second = (angle.double().sin().float() for angle in (pi * x, pi * x / _LOBES))
    weights = torch.where(x > 1e-3, _LOBES * first * second / (pi * pi * x * x), 1)
    weights *= (x <= _LOBES) & (rows >= 0) & (rows < source)
    return rows.clamp(0, source - 1), weights * (1 / sum(weights))


def _center_crop(images: Tensor) -> Tensor:
    """Bilinear, between the centres of the corner pixels, and back to the same size."""
    last = images.shape[-1] - 1
    side = np.sqrt(np.float32(_CROP_AREA))
    start = (1 - side) / 2
    step = (start + side - start) * last / last
    positions = torch.arange(last + 1, device=images.device) * float(step) + float(start * last)
    before, fraction = positions.long(), positions.frac()
    values = images.float() * (1 / 255)
    for _ in range(2):
        left, right = values[..., before], values[..., before + 1]
        values = (left + (right - left) * fraction).mT
    return (values * 255.5).byte()
