"""Prompts of several lengths as one batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MULTIPLE = 16
"""Of a batch's length, so that a GPU's kernels meet few shapes."""


def padded(rows: Sequence[Sequence[int]], limit: int) -> tuple[Tensor, Tensor]:
    """[B, T <= limit] each: the tokens, with zeros after them, and which are present."""
    lengths = [len(row) for row in rows]
    length = min(max(lengths) + -max(lengths) % _MULTIPLE, limit)
    tokens = torch.tensor([[*row, *[0] * (length - len(row))] for row in rows])
    return tokens, torch.arange(length) < torch.tensor(lengths)[:, None]
