"""Gemma, as both halves of π0 use it: no causal mask, and keys and values passed by hand.

transformers' own cannot serve. Its cache grows with every call and is dropped under gradient
checkpointing, and its norms cannot be conditioned on the time, as π0.5's are.

Axes: L tokens, P tokens of the prefix, N layers, K key-value heads, D the size of a head.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vla.families.flow import apply_rope

_EPSILON = 1e-6
_ROPE_BASE = 10_000


@dataclass(frozen=True)
class GemmaSize:
    width: int
    depth: int
    mlp: int
    heads: int
    kv_heads: int
    head_size: int


class Norm(nn.Module):
    """RMS norm. An adaptive one takes its scale, a shift and the residual's gate from the time."""

    def __init__(self, width: int, adaptive: bool) -> None:
        super().__init__()
        if adaptive:
            self.dense = nn.Linear(width, 3 * width)
        else:
            self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, time: Tensor | None) -> tuple[Tensor, Tensor | float]:
        normed = F.rms_norm(x.float(), x.shape[-1:], eps=_EPSILON)
        if time is None:
            return (normed * (1 + self.weight.float())).to(x.dtype), 1.0
        scale, shift, gate = self.dense(time)[:, None].float().chunk(3, -1)
        return (normed * (1 + scale) + shift).to(x.dtype), gate.to(x.dtype)


class Attention(nn.Module):
    def __init__(self, size: GemmaSize) -> None:
        super().__init__()
        self._size = size
        self.q_proj = nn.Linear(size.width, size.heads * size.head_size, bias=False)
        self.k_proj = nn.Linear(size.width, size.kv_heads * size.head_size, bias=False)
        self.v_proj = nn.Linear(size.width, size.kv_heads * size.head_size, bias=False)
        self.o_proj = nn.Linear(size.heads * size.head_size, size.width, bias=False)

    def forward(
        self, x: Tensor, rope: Tensor, mask: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The result, and these tokens' keys and values: [B, 2, K, L, D], as in `past`.

        `rope` is the cosines and the sines of their rotary angles, stacked.
        """
        size = self._size
        queries, keys, values = (
            project(x).unflatten(-1, (-1, size.head_size)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        kv = torch.stack([apply_rope(keys, *rope), values], 1)
        keys, values = (kv if past is None else torch.cat([past.to(kv), kv], 3)).unbind(1)
        # Heads that share their keys are laid end to end, so that the keys are never repeated.
        queries = apply_rope(queries, *rope).reshape(len(x), size.kv_heads, -1, size.head_size)
        if mask.shape[1] > 1:
            mask = mask.repeat(1, size.heads // size.kv_heads, 1)
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask[:, None])
        mixed = mixed.reshape(len(x), size.heads, -1, size.head_size)
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), kv


class GemmaMlp(nn.Module):
    def __init__(self, size: GemmaSize) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(size.width, size.mlp, bias=False)
        self.up_proj = nn.Linear(size.width, size.mlp, bias=False)
        self.down_proj = nn.Linear(size.mlp, size.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.gelu(self.gate_proj(x), approximate="tanh") * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, size: GemmaSize, adaptive: bool) -> None:
        super().__init__()
        self.input_layernorm = Norm(size.width, adaptive)
        self.self_attn = Attention(size)
        self.post_attention_layernorm = Norm(size.width, adaptive)
        self.mlp = GemmaMlp(size)

    def forward(
        self, x: Tensor, rope: Tensor, mask: Tensor, past: Tensor | None, time: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        normed, gate = self.input_layernorm(x, time)
        mixed, kv = self.self_attn(normed, rope, mask, past)
        x = x + gate * mixed
        normed, gate = self.post_attention_layernorm(x, time)
        return x + gate * self.mlp(normed), kv


class Gemma(nn.Module):
    def __init__(self, size: GemmaSize, *, adaptive: bool = False) -> None:
        super().__init__()
        self._head_size = size.head_size
        self.layers = nn.ModuleList(Layer(size, adaptive) for _ in range(size.depth))
        self.norm = Norm(size.width, adaptive)

    def forward(
        self,
        x: Tensor,
        positions: Tensor,
        mask: Tensor,
        cache: Tensor | None = None,
        time: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The last hidden states, and each layer's keys and values for the tokens `x`.

        `positions` is [B, L]. `cache` [B, N, 2, K, P, D] is of earlier tokens, and `mask`
        [B, L or 1, P + L] says which each token sees. `time` [B, width] is for adaptive norms.
        """
        steps = torch.arange(0, self._head_size, 2, device=x.device) / self._head_size
        angles = positions[:, None, :, None] * (1 / _ROPE_BASE**steps)
        rope, kvs = torch.stack([angles.cos(), angles.sin()]), []
        pasts = [None] * len(self.layers) if cache is None else cache.unbind(1)
        for layer, past in zip(self.layers, pasts, strict=True):
            x, kv = layer(x, rope, mask, past, time)
            kvs.append(kv)
        return self.norm(x, time)[0], kvs
