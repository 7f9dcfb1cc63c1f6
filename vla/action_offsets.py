"""Absolute targets, predicted as offsets from the robot's present state.

A joint moves by a few degrees in a chunk, and its range is some hundreds. A network that predicts
targets spends its precision on copying the state.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vla.data.episode import Episode
from vla.errors import HoneError
from vla.spec import Spec

_LEAST_SPAN = 0.01
"""Of an action's range, for a dimension that hardly moved in the demonstrations."""


def anchor_columns(spec: Spec, field: str, key: str) -> list[int]:
    """The state's column for each action dimension but the gripper's. `key` names the setting."""
    columns, count = spec.state_columns([field], key), spec.action_size
    count -= spec.action.gripper != "none"
    if spec.action.relative:
        raise HoneError(f"This robot's actions are relative already. Leave out {key}.")
    if len(columns) < count:
        raise HoneError(
            f"{key}: the state field {field!r} has {len(columns)} dimensions, and the arm's "
            f"actions have {count}. Name the field that they are targets for."
        )
    return columns[:count]


class ActionOffsets(nn.Module):
    """It replaces the arm's columns of a head's outputs. The gripper's stays absolute."""

    def __init__(self, spec: Spec, field: str) -> None:
        super().__init__()
        self.columns = anchor_columns(spec, field, "policy.relative_to")
        limits = torch.tensor([spec.action.low, spec.action.high])[:, : len(self.columns)].float()
        self.limits = nn.Buffer(limits, persistent=False)
        self.span = nn.Buffer(limits.diff(dim=0)[0] / 2)
        """The offset that an output of 1 stands for."""

    def fit(self, episodes: Sequence[Episode], chunk: int) -> None:
        """To the largest offset within any chunk of `episodes`."""
        span = _LEAST_SPAN * self.limits.diff(dim=0)[0].cpu()
        for episode in episodes:
            targets = torch.tensor(episode.actions[:, : len(self.columns)])
            anchors = torch.tensor(episode.states[:, self.columns])
            for ahead in range(min(chunk, len(targets))):
                offsets = targets[ahead:] - anchors[: len(targets) - ahead]
                span = span.maximum(offsets.abs().amax(0))
        self.span.copy_(span)

    def forward(self, outputs: Tensor, actions: Tensor, anchor: Tensor) -> Tensor:
        """`outputs` [B, C, A] for `actions`, with the arm's as offsets from `anchor` [B, arm]."""
        count = len(self.columns)
        offsets = (actions[..., :count] - anchor[:, None]) / self.span
        return torch.cat([offsets.clamp(-1, 1), outputs[..., count:]], -1)

    def inverse(self, actions: Tensor, outputs: Tensor, anchor: Tensor) -> Tensor:
        """`actions` [B, C, A], with the arm's from `outputs` and within the limits."""
        count = len(self.columns)
        targets = anchor[:, None] + self.span * outputs[..., :count].clamp(-1, 1)
        return torch.cat([targets.clamp(*self.limits), actions[..., count:]], -1)
