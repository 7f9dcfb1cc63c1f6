"""OpenVLA's two vision towers, DINOv2 and SigLIP, under the names that timm gives their weights."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from vla.config import Positive

_EPS = 1e-6
_REGISTERS = 4


@dataclass(frozen=True)
class TowerSize:
    width: Annotated[int, Positive]
    depth: Annotated[int, Positive]
    hidden: Annotated[int, Positive]
    heads: Annotated[int, Positive] = 16
    patch: Annotated[int, Positive] = 14


DINOV2, SIGLIP = TowerSize(1024, 24, 4096), TowerSize(1152, 27, 4304)


class GeluMlp(nn.Sequential):
    """Linear layers named fc1, fc2 and so on, with GELU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        for i in range(1, len(widths)):
            if i > 1:
                self.add_module(f"gelu{i}", nn.GELU())
            self.add_module(f"fc{i}", nn.Linear(widths[i - 1], widths[i]))


class Tower(nn.Module):
    """DINOv2 has class and register tokens, and scales each branch. SigLIP has a pooling head."""

    def __init__(self, size: TowerSize, pixels: int, *, dino: bool) -> None:
        super().__init__()
        width, self._dino = size.width, dino
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, size.patch, size.patch)})
        self.pos_embed = nn.Parameter(torch.empty(1, (pixels // size.patch) ** 2, width))
        self.blocks = nn.ModuleList(_Block(size, scaled=dino) for _ in range(size.depth))
        self.norm = nn.LayerNorm(width)
        if dino:
            self.cls_token = nn.Parameter(torch.empty(1, 1, width))
            self.reg_token = nn.Parameter(torch.empty(1, _REGISTERS, width))
        else:
            self.attn_pool = _Pool(size)

    def prune(self) -> None:
        """OpenVLA reads the last block but one, so what follows is published but never runs."""
        del self.blocks[-1], self.norm
        if not self._dino:
            del self.attn_pool

    def forward(self, images: Tensor) -> Tensor:
        """Once pruned: normalised `images` [B, 3, H, W] to features [B, patches, width]."""
        x = self.patch_embed["proj"](images).flatten(2).mT + self.pos_embed
        if self._dino:
            extra = torch.cat([self.cls_token, self.reg_token], 1)
            x = torch.cat([extra.expand(len(x), -1, -1), x], 1)
        for block in self.blocks:
            x = block(x)
        return x[:, -self.pos_embed.shape[1] :]


class _Block(nn.Module):
    def __init__(self, size: TowerSize, *, scaled: bool) -> None:
        super().__init__()
        width, self._heads = size.width, size.heads
        self.norm1, self.norm2 = nn.LayerNorm(width, _EPS), nn.LayerNorm(width, _EPS)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.mlp = GeluMlp(width, size.hidden, width)
        self.ls1, self.ls2 = (_Scale(width) if scaled else nn.Identity() for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.attn["qkv"](self.norm1(x)).unflatten(-1, (3, self._heads, -1))
        mixed = nn.functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        x = x + self.ls1(self.attn["proj"](mixed.transpose(1, 2).flatten(2)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class _Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale_factor = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale_factor


class _Pool(nn.Module):
    """Only its weights, so that a checkpoint can be checked in full."""

    def __init__(self, size: TowerSize) -> None:
        super().__init__()
        width = size.width
        self.latent = nn.Parameter(torch.empty(1, 1, width))
        self.q, self.kv, self.proj = (nn.Linear(width, n * width) for n in (1, 2, 1))
        self.norm, self.mlp = nn.LayerNorm(width), GeluMlp(width, size.hidden, width)
