"""From a camera's frames to the vision tower's square. Each upstream gets there differently."""

from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from vla.families.resizing import antialiased

Resize = Literal["openpi", "lerobot", "corner", "stretch"]
"""openpi's and LeRobot's fit the frame in the middle of a black square, with different filters.
transformers has the others: π0's image processor fits it in the corner of a grey square, and
PaliGemma's stretches it."""


def prepare(frames: Tensor, size: int, resize: Resize) -> Tensor:
    """RGB uint8 [B, H, W, 3] to float32 [B, 3, size, size], from -1 to 1."""
    images = frames.permute(0, 3, 1, 2)
    height, width = images.shape[2:]
    # Dividing and multiplying can truncate to different sizes, so each is as its upstream has it.
    if resize in ("openpi", "lerobot"):
        ratio = max(height / size, width / size)
        shape = max(int(height / ratio), 1), max(int(width / ratio), 1)
    else:
        scale = min(size / height, size / width)
        shape = max(int(height * scale), 1), max(int(width * scale), 1)
    if resize == "openpi":
        images = antialiased(images, shape, "bilinear", "pillow")
    elif resize == "lerobot":
        images = F.interpolate(images.float(), shape, mode="bilinear")
    else:
        shape = (size, size) if resize == "stretch" else shape
        images = antialiased(images, shape, "bicubic", "torch")
    images, down, across = images.float() / 127.5 - 1, size - shape[0], size - shape[1]
    if resize == "corner":
        return F.pad(images, (0, across, 0, down))
    return F.pad(images, (across // 2, across - across // 2, down // 2, down - down // 2), value=-1)
