"""Scaling a robot's actions to an agent's range of [-1, 1], where they may hold rotations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vla import rotation_detection
from vla.policy import Policy
from vla.rotations import Rotation, Rotations, without_overlaps
from vla.spec import ActionSpec
from vla.transfer import constant
from vla.transforms import Rescale

_TURN_TOLERANCE = 0.005
"""Of a turn: by how much an angle's limits may miss a whole one, as -3.14 to 3.14 do."""


class ActionNormalizer(Rescale):
    """`Rescale` by the Spec's limits. A rotation that passes one wraps around to the other."""

    def __init__(self, action: ActionSpec) -> None:
        super().__init__(action.low, action.high)
        self._action = action
        self.rotations = Rotations(len(action.names))

    def adopt(self, base: Policy | None) -> None:
        """Use the rotations that `base` found in its data, and those that the Spec implies."""
        inherited = base.action_rotations.found if base and base.action_rotations else []
        self.rotations.set(without_overlaps([*inherited, *_whole_turns(self._action)]))

    def fit(self, episodes: Sequence[ArrayLike]) -> None:
        """Add the rotations of demonstrations' actions [T, A], and centre the angles on them."""
        columns, rows = rotation_detection.action_columns(self._action), np.concatenate(episodes)
        known = (_centred(one, rows) for one in self.rotations.found)
        detected = rotation_detection.in_actions(episodes, columns)
        self.rotations.set(without_overlaps([*detected, *known]))

    @property
    def turns(self) -> Tensor:
        """bool [A]: the columns of rotations."""
        turns = torch.zeros_like(self.low, dtype=torch.bool)
        for rotation in self.rotations.found:
            turns[rotation.columns] = True
        return turns

    def limited(self, actions: Tensor) -> Tensor:
        return self.rotations.limit(actions, self.low, self.high)

    def choice(self, actions: Tensor) -> Tensor:
        """In [-1, 1], whose ends are as far as can be from a rotation's centre."""
        choice: Tensor = self(self.rotations.unwrap(actions) - self._shift)
        return choice.clamp(-1, 1)

    def action(self, choice: Tensor) -> Tensor:
        """The inverse of `choice`."""
        return self.limited(self.inverse(choice) + self._shift)

    @property
    def _shift(self) -> Tensor:
        shift, middle = torch.zeros_like(self.low), (self.low + self.high) / 2
        for rotation in self.rotations.found:
            if rotation.kind != "quaternion":
                at = rotation.columns
                shift[at] = constant(rotation.centre, shift) - middle[at]
        return shift


def _whole_turns(action: ActionSpec) -> Iterator[Rotation]:
    """Absolute angles whose range is one full turn. A joint's range never wraps around."""
    for first, column in enumerate(rotation_detection.action_columns(action)):
        low, high = action.low[first], action.high[first]
        if action.relative or column.is_joint or len(column.periods) != 1:
            continue
        if abs((high - low) / (period := column.periods[0]) - 1) < _TURN_TOLERANCE:
            yield Rotation("angle", first, ((low + high) / 2,), period)


def _centred(rotation: Rotation, actions: np.ndarray) -> Rotation:
    if rotation.kind != "angle":
        return rotation
    mean = np.exp(1j * math.tau * actions[:, rotation.first] / rotation.period).mean()
    return replace(rotation, centre=(float(np.angle(mean)) * rotation.period / math.tau,))
