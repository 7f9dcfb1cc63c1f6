"""Normalises a robot's actions to the values in [-1, 1] that a head predicts, and back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vla import outliers, rotation_detection
from vla.buffers import OptionalBuffers
from vla.errors import HoneError
from vla.rotations import Rotation, Rotations
from vla.spec import ActionSpec
from vla.transfer import columns_of, indices
from vla.transforms import Rescale

_CLIP = 2.0
"""Normalised targets are clipped to this, so that one outlier cannot outweigh its batch."""
_MIN_COVERAGE = 0.25
"""If the demonstrations fill less of a dataset's range, an excluded episode has set that range."""
_MIN_ARC = 1e-3
"""The narrowest range of a rotation, as a fraction of a turn or of a quaternion's range."""


class ActionCoding(Rescale, OptionalBuffers):
    """`Rescale` by the Spec's limits, adjusted to what `fit` finds in the demonstrations.

    Rotations are unwrapped. One that goes all the way round is embedded instead, in its own columns
    and in `extra` more, which come first. Where the limits are only the extremes of a dataset,
    outliers have no say in the scale.
    """

    span: Tensor | None
    """[2, A]: what -1 and 1 stand for, where that is not the limits."""

    def __init__(self, action: ActionSpec, extra: int = 0) -> None:
        super().__init__(action.low, action.high)
        self._action, self.extra = action, extra
        self.rotations = Rotations(len(action.names))
        self.register_optional("span", torch.float32, 2, len(action.names))

    @property
    def outputs(self) -> ActionSpec:
        """The action space that a head is built for."""
        action, count = self._action, self.extra
        return replace(
            action,
            names=(*(f"rotation{place}" for place in range(count)), *action.names),
            units=("1",) * count + tuple(action.units),
            low=(-1.0,) * count + tuple(action.low),
            high=(1.0,) * count + tuple(action.high),
            grippers=tuple(count + column for column in action.gripper_columns),
        )

    def fit(self, episodes: Sequence[ArrayLike]) -> None:
        """From each episode's actions [T, A]. It may change `extra`."""
        action, columns = self._action, rotation_detection.action_columns(self._action)
        self.rotations.set(rotation_detection.in_actions(episodes, columns))
        self.extra = sum(rotation.extra_outputs for rotation in self.rotations.found)
        given = (torch.tensor(np.asarray(x), dtype=torch.float64) for x in episodes)
        unwrapped = [self.rotations.unwrap(x).numpy() for x in given]
        far = outliers.in_actions(unwrapped, [column.is_gripper for column in columns])
        kept = np.where(far, np.nan, np.concatenate(unwrapped))
        seen = np.stack([np.nanmin(kept, 0), np.nanmax(kept, 0)])
        span = limits = np.array([action.low, action.high], np.float64)
        # A robot's own limits stay: a few demonstrations do not show all that RL may need.
        if measured := action.space == "unknown":
            coverage = np.diff(seen, axis=0)[0] / np.diff(limits, axis=0)[0]
            shrink = (coverage > 1e-9) & (far.any(0) | (coverage < _MIN_COVERAGE))
            span = np.where(shrink, seen, limits)
        span = span.copy()
        for rotation in self.rotations.found:
            at = rotation.columns
            span[:, at] = _span(rotation, seen[:, at], limits, measured=measured)
        self.store("span", None if np.array_equal(span, limits) else span)

    def forward(self, x: Tensor) -> Tensor:
        low, high = self.ends
        z = (2 * (self.rotations.unwrap(x) - low) / (high - low) - 1).clamp(-_CLIP, _CLIP)
        if not self.extra:
            return z
        z = torch.nn.functional.pad(z, (self.extra, 0))
        for rotation, places in self._embedded():
            z[..., indices(places, z)] = rotation.embed(x[..., rotation.columns])
        return z

    def inverse(self, z: Tensor) -> Tensor:
        x = torch.lerp(*self.ends, (z[..., self.extra :].clamp(-1, 1) + 1) / 2)
        for rotation, places in self._embedded():
            x[..., rotation.columns] = rotation.project(columns_of(z, places))
        within = self.span is None and not self.rotations.found
        return x if within else self.rotations.limit(x, self.low, self.high)

    def error(self, x: Tensor, truth: Tensor) -> Tensor:
        """As `Policy.action_error`."""
        low, high = self.ends
        error = 2 * (x - self.rotations.unwrap(truth, x)) / (high - low)
        return error.abs().clamp(max=_CLIP)

    def per_action(self, terms: Tensor) -> Tensor:
        """A head's log-probabilities or entropies as [B, C, A], with the same sum."""
        if not self.extra:
            return terms
        extra, usual = terms.tensor_split([self.extra], -1)
        return usual + extra.sum(-1, keepdim=True) / usual.shape[-1]

    @property
    def ends(self) -> tuple[Tensor, Tensor]:
        """The actions that -1 and 1 stand for."""
        return (self.low, self.high) if self.span is None else (self.span[0], self.span[1])

    def _embedded(self) -> list[tuple[Rotation, list[int]]]:
        """Each rotation that is embedded, with the head's columns for it."""
        found, used = [], 0
        for rotation in self.rotations.found:
            if more := rotation.extra_outputs:
                usual = [self.extra + i for i in range(len(self.low))[rotation.columns]]
                found.append((rotation, [*range(used, used + more), *usual]))
                used += more
        if used > self.extra:
            raise HoneError(f"Its rotations need policy.extra_outputs={used}. Restore the file.")
        return found


def _span(
    rotation: Rotation, seen: outliers.Rows, limits: outliers.Rows, *, measured: bool
) -> ArrayLike:
    """[2, size], given the extremes of its unwrapped data."""
    whole = 2.0 if rotation.kind == "quaternion" else rotation.period
    if rotation.spans_turn:
        return np.array([[-whole], [whole]]) / 2
    if measured:
        half = np.maximum(np.diff(seen, axis=0), _MIN_ARC * whole) / 2
        return seen.mean(0) + half * [[-1], [1]]
    if rotation.kind == "quaternion":
        return np.array([[-1.0], [1.0]])
    half = np.minimum(np.diff(limits[:, rotation.columns], axis=0), whole) / 2
    return np.array(rotation.centre) + half * [[-1], [1]]
