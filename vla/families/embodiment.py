"""Converts between a robot's states and actions and a published model's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vla import outliers, rotation_detection
from vla.action_coding import ActionCoding
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.normalizer import Normalizer
from vla.rotations import Rotations
from vla.spec import Spec
from vla.transfer import constant, indices
from vla.transforms import Standardize

_ACTION_FLOOR = 0.01
"""The least standard deviation of a fresh action statistic, as a fraction of its range."""
_TOO_WIDE = 3.0
"""Published actions that span this many times the robot's range are in other units."""


@dataclass(frozen=True)
class GripperConvention:
    """What a model's gripper dimensions read, before normalisation."""

    closed: float
    open: float
    binary: bool = False
    """Whether the robot is sent only the nearer of the two."""

    def __post_init__(self) -> None:
        if self.closed == self.open:
            raise HoneError("gripper needs two different values, as in [0,1].")


class Embodiment(nn.Module):
    """The model's action is the robot's, less its anchors, with the model's gripper, normalised.

    `state_columns` are the columns of the robot's state that the model reads. `anchors` are those
    that the first dimensions of an action are measured from, if actions are to be relative.
    None among them keeps a dimension absolute, such as the first gripper of two arms.
    Rotations that fresh statistics have found are unwrapped before all that.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        state: Normalizer | None,
        action: Normalizer,
        state_columns: Sequence[int],
        anchors: Sequence[int | None] = (),
        gripper: GripperConvention | None = None,
    ) -> None:
        super().__init__()
        self.state, self.action, self._spec = state, action, spec.action
        self._columns, self.anchors = list(state_columns), list(anchors)
        self._gripper = gripper if spec.action.gripper.startswith("high") else None
        self.state_rotations = Rotations(spec.state_size)
        self.action_rotations = Rotations(spec.action_size)
        self._state_kinds = rotation_detection.state_columns(spec)

    def model_state(self, state: Tensor) -> Tensor:
        """[B, S] of the robot, as the model reads it."""
        assert self.state is not None, "this model reads no state"
        return self.state(self.state_rotations.unwrap(state)[..., indices(self._columns, state)])

    def to_robot(self, actions: Tensor, state: Tensor) -> Tensor:
        """The model's [B, C, A], decided at the robot's `state`, within the robot's limits."""
        actions = self.action.inverse(actions) + self._origin(state)
        if gripper := self._gripper:
            at, (closed, opened) = self._grippers(actions)
            opening = (actions[..., at] - gripper.closed) / (gripper.open - gripper.closed)
            opening = opening.clamp(0, 1).round() if gripper.binary else opening
            actions[..., at] = closed + opening * (opened - closed)
        limits = constant([self._spec.low, self._spec.high], actions)
        return self.action_rotations.limit(actions, *limits)

    def from_robot(self, actions: Tensor, state: Tensor) -> Tensor:
        """The inverse of `to_robot`."""
        return self.action(self._unscaled(actions, state))

    def fit(self, episodes: Sequence[Episode], horizon: int) -> None:
        """Fresh statistics. Relative actions are taken over `horizon` steps from each state."""
        kinds = rotation_detection.action_columns(self._spec)
        executed = [torch.tensor(episode.actions) for episode in episodes]
        states = torch.from_numpy(np.concatenate([episode.states for episode in episodes]))
        self.state_rotations.set(rotation_detection.in_states(states.numpy(), self._state_kinds))
        coding = ActionCoding(self._spec)
        coding.fit([episode.actions for episode in episodes])
        self.action_rotations.set(coding.rotations.found)
        states = self.state_rotations.unwrap(states)
        states[torch.from_numpy(outliers.in_states(states.double().numpy()))] = torch.nan
        unwrapped = [self.action_rotations.unwrap(x).double().numpy() for x in executed]
        far = outliers.in_actions(unwrapped, [kind.is_gripper for kind in kinds])
        kept = torch.from_numpy(np.where(far, np.nan, np.concatenate(unwrapped))).float()
        actions = [
            self._unscaled(x[lag:, None], state[: len(x) - lag])[:, 0]
            for x, state in zip(
                kept.split([len(x) for x in executed]),
                states.split([len(episode.states) for episode in episodes]),
                strict=True,
            )
            for lag in range(min(horizon if self.anchors else 1, len(x)))
        ]
        if self.state is not None:
            self.state.fit(states[:, self._columns], Standardize.MIN_SCALE)
        span = self._with_models_gripper(torch.stack(coding.ends)).diff(dim=0)[0].abs()
        self.action.fit(torch.cat(actions), _ACTION_FLOOR * span, keep_rare=True)

    def require_same_units(self, where: object) -> None:
        """Raise if the published statistics cannot be of this robot's actions."""
        if self.action.mode == "identity":
            return
        spec, unit = self._spec, torch.ones(self.action.size)
        spans = (self.action.inverse(unit) - self.action.inverse(-unit)) * self.action.mask
        for i in spec.arm_columns:
            if spans[i] > _TOO_WIDE * (spec.high[i] - spec.low[i]):
                raise HoneError(
                    f"The actions of {where} span {spans[i]:.3g} in {spec.names[i]}, and this "
                    f"robot's go from {spec.low[i]:g} to {spec.high[i]:g} {spec.units[i]}. Use the "
                    "robot that it was trained for, or set policy.statistics=fresh and imitate."
                )

    def _unscaled(self, actions: Tensor, state: Tensor) -> Tensor:
        origin = self._origin(state)
        near = origin.clone()
        for rotation in self.action_rotations.found:
            if all(column is None for column in self.anchors[rotation.columns]):
                near[..., rotation.columns] = constant(rotation.centre, near)
        return self._with_models_gripper(self.action_rotations.unwrap(actions, near) - origin)

    def _with_models_gripper(self, actions: Tensor) -> Tensor:
        """It changes `actions` in place."""
        if gripper := self._gripper:
            at, (closed, opened) = self._grippers(actions)
            opening = (actions[..., at] - closed) / (opened - closed)
            actions[..., at] = gripper.closed + opening * (gripper.open - gripper.closed)
        return actions

    def _grippers(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Their columns, and [2, grippers]: the robot's commands for closed and for open."""
        return indices(self._spec.gripper_columns, like), constant(self._spec.gripper_ends(), like)

    def _origin(self, state: Tensor) -> Tensor:
        """[B, 1, A]."""
        spare = self.action.size - len(self.anchors)
        columns = [-1 if column is None else column for column in self.anchors] + [-1] * spare
        with_zero = nn.functional.pad(self.state_rotations.unwrap(state), (0, 1))
        return with_zero[:, None, indices(columns, state)]
