"""Absolute targets, predicted as offsets from the robot's present state.

A joint moves by a few degrees in a chunk, and its range is some hundreds. A network that predicts
targets spends its precision on copying the state.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vla.buffers import OptionalBuffers
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.rotations import Rotations
from vla.spec import Spec
from vla.transfer import indices

AUTO = "auto"
_CLOSE, _SAMPLE = 0.7, 20_000
"""An anchor is nearer to its target than this share of the target's own standard deviation."""
_LEAST_SPAN = 0.01
"""Of an action's range, for a dimension that hardly moved in the demonstrations."""


def anchor_columns(spec: Spec, field: str, key: str) -> list[int]:
    """The state's column for each of the action's `arm_columns`. `key` names the setting.

    The field has a number for each of those, or for each dimension of the action.
    """
    columns, arm = spec.state_columns([field], key), spec.action.arm_columns
    if spec.action.relative:
        raise HoneError(f"This robot's actions are relative already. Leave out {key}.")
    if len(columns) == len(arm):
        return columns
    if len(columns) <= max(arm, default=0):
        raise HoneError(
            f"{key}: the state field {field!r} has {len(columns)} dimensions, and the arm's "
            f"actions have {len(arm)}. Name the field that they are targets for."
        )
    return [columns[at] for at in arm]


class ActionOffsets(OptionalBuffers):
    """It replaces the arms' columns of a head's outputs. Every gripper's stays absolute."""

    pairs: Tensor | None
    """With AUTO: [2, n], the columns of the action that have an anchor, and those of the state."""

    def __init__(self, spec: Spec, field: str) -> None:
        super().__init__()
        self._spec, self._is_auto = spec, field == AUTO
        self.columns = [] if self._is_auto else anchor_columns(spec, field, "policy.relative_to")
        self._candidates = spec.action.arm_columns
        self._arm = [] if self._is_auto else self._candidates
        limits = torch.tensor([spec.action.low, spec.action.high]).float()
        self.limits = nn.Buffer(limits, persistent=False)
        self.span = nn.Buffer(limits.diff(dim=0)[0, self._candidates] / 2)
        """The offset that an output of 1 stands for, for each of the arms' columns."""
        self.register_optional("pairs", torch.long, 2, None)

    def changed(self) -> None:
        if self._is_auto:
            self._arm, self.columns = ([], []) if self.pairs is None else self.pairs.tolist()
            states = set(range(self._spec.state_size))
            if not (set(self._arm) <= set(self._candidates) and set(self.columns) <= states):
                raise HoneError("The policy's anchors are damaged. Restore its file from a copy.")

    def fit(self, episodes: Sequence[Episode], chunk: int, rotations: Rotations) -> None:
        """To the largest offset within any chunk of `episodes`."""
        if rotations.found and not self._is_auto:
            raise HoneError(
                "These actions have rotations that wrap around, which cannot be offsets. "
                f"Set policy.relative_to={AUTO}, which leaves those absolute."
            )
        if self._is_auto and not self._spec.action.relative:
            turning = {at for r in rotations.found for at in range(r.first, r.columns.stop)}
            found = _tracked(episodes, [at for at in self._candidates if at not in turning], chunk)
            self.store("pairs", [list(found), list(found.values())] if found else None)
        span = _LEAST_SPAN * self.limits.diff(dim=0)[0, self._arm].cpu()
        for episode in episodes:
            targets = torch.tensor(episode.actions[:, self._arm])
            anchors = torch.tensor(episode.states[:, self.columns])
            for ahead in range(min(chunk, len(targets))):
                offsets = targets[ahead:] - anchors[: len(targets) - ahead]
                span = span.maximum(offsets.abs().amax(0))
        self.span[self._places] = span.to(self.span)

    def forward(self, outputs: Tensor, actions: Tensor, anchor: Tensor) -> Tensor:
        """`outputs` [B, C, A] for `actions`, with the arms' as offsets from `anchor` [B, arm].

        Any extra outputs for rotations come first.
        """
        arm, places = indices(self._arm, actions), indices(self._places, actions)
        outputs, offsets = outputs.clone(), actions[..., arm] - anchor[:, None]
        own = outputs[..., -actions.shape[-1] :]
        own[..., arm] = (offsets / self.span[places]).clamp(-1, 1)
        return outputs

    def inverse(self, actions: Tensor, outputs: Tensor, anchor: Tensor) -> Tensor:
        """`actions` [B, C, A], with the arms' from `outputs` and within the limits."""
        actions, own = actions.clone(), outputs[..., -actions.shape[-1] :]
        arm, places = indices(self._arm, actions), indices(self._places, actions)
        targets = anchor[:, None] + self.span[places] * own[..., arm].clamp(-1, 1)
        actions[..., arm] = targets.clamp(*self.limits[:, arm])
        return actions

    @property
    def _places(self) -> list[int]:
        return [self._candidates.index(column) for column in self._arm]


def _tracked(episodes: Sequence[Episode], columns: Sequence[int], chunk: int) -> dict[int, int]:
    """Those `columns` of the action that the state follows closely, each with the state's."""
    pairs = [
        (e.actions[np.minimum(np.arange(len(e)) + chunk // 2, len(e) - 1)], e.states[: len(e)])
        for e in episodes
    ]
    actions, states = (np.concatenate(part).astype(np.float64) for part in zip(*pairs, strict=True))
    actions, states = (x[:: len(x) // _SAMPLE + 1] for x in (actions, states))
    found = {}
    for column in columns if states.size else ():
        gaps = np.sqrt(np.square(states - actions[:, column, None]).mean(0))
        if gaps.min() < _CLOSE * actions[:, column].std():
            found[column] = int(gaps.argmin())
    return found
