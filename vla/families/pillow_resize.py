"""Resizing by Pillow, for the families whose upstream does. No other library rounds as it does."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vla.errors import require_extra


def resized(images: Tensor, shape: tuple[int, int], how: Literal["BILINEAR", "BICUBIC"]) -> Tensor:
    """RGB uint8 [B, 3, H, W] to the height and width `shape`."""
    require_extra("vla", "PIL")
    from PIL import Image

    frames = images.permute(0, 2, 3, 1).cpu().numpy()
    done = [Image.fromarray(frame).resize(shape[::-1], Image.Resampling[how]) for frame in frames]
    stacked = torch.from_numpy(np.stack([np.asarray(image) for image in done]))
    return stacked.permute(0, 3, 1, 2).to(images.device)
