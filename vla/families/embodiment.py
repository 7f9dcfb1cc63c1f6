"""Between a robot's Spec and the numbers that a published model reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.normalizer import Normalizer
from vla.spec import Spec
from vla.transforms import Standardize

_ACTION_FLOOR = 0.01
"""The least spread of a fresh action statistic, as a share of that dimension's range."""
_TOO_WIDE = 3.0
"""Published actions that span this many times the robot's range are in other units."""


@dataclass(frozen=True)
class Gripper:
    """What a model's last dimension reads, before normalisation."""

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
    """

    def __init__(
        self,
        spec: Spec,
        *,
        state: Normalizer | None,
        action: Normalizer,
        state_columns: Sequence[int],
        anchors: Sequence[int | None] = (),
        gripper: Gripper | None = None,
    ) -> None:
        super().__init__()
        self.state, self.action, self._spec = state, action, spec.action
        self._columns, self.anchors = list(state_columns), list(anchors)
        self._gripper = None if spec.action.gripper == "none" else gripper
        ends = (spec.action.low[-1], spec.action.high[-1])
        self._closed, self._open = ends if spec.action.gripper == "high_opens" else ends[::-1]
        self._arm = spec.action_size - (spec.action.gripper != "none")

    def model_state(self, state: Tensor) -> Tensor:
        """[B, S] of the robot, as the model reads it."""
        assert self.state is not None, "this model reads no state"
        return self.state(state[..., self._columns])

    def to_robot(self, actions: Tensor, state: Tensor) -> Tensor:
        """The model's [B, C, A], decided at the robot's `state`, within the robot's limits."""
        actions = self.action.inverse(actions) + self._origin(state)
        if gripper := self._gripper:
            opening = (actions[..., -1] - gripper.closed) / (gripper.open - gripper.closed)
            opening = opening.clamp(0, 1).round() if gripper.binary else opening
            actions[..., -1] = self._closed + opening * (self._open - self._closed)
        return actions.clamp(*actions.new_tensor([self._spec.low, self._spec.high]))

    def from_robot(self, actions: Tensor, state: Tensor) -> Tensor:
        """The inverse of `to_robot`."""
        return self.action(self._unscaled(actions, state))

    def fit(self, episodes: Sequence[Episode], horizon: int) -> None:
        """Fresh statistics. Relative actions are taken over `horizon` steps from each state."""
        states, actions = [], []
        for episode in episodes:
            done, state = torch.tensor(episode.actions), torch.tensor(episode.states)
            states.append(state[:, self._columns])
            for lag in range(min(horizon if self.anchors else 1, len(done))):
                actions.append(self._unscaled(done[lag:, None], state[: len(done) - lag])[:, 0])
        if self.state is not None:
            self.state.fit(torch.cat(states), Standardize.MIN_SCALE)
        limits = torch.tensor([[self._spec.low, self._spec.high]])
        span = self._unscaled(limits, torch.zeros_like(state[:1]))[0].diff(dim=0)[0].abs()
        self.action.fit(torch.cat(actions), _ACTION_FLOOR * span)

    def require_same_units(self, where: object) -> None:
        """Raise if the published statistics cannot be of this robot's actions."""
        if self.action.mode == "identity":
            return
        spec, unit = self._spec, torch.ones(self.action.size)
        spans = (self.action.inverse(unit) - self.action.inverse(-unit)) * self.action.mask
        for i in range(self._arm):
            if spans[i] > _TOO_WIDE * (spec.high[i] - spec.low[i]):
                raise HoneError(
                    f"The actions of {where} span {spans[i]:.3g} in {spec.names[i]}, and this "
                    f"robot's go from {spec.low[i]:g} to {spec.high[i]:g} {spec.units[i]}. Use the "
                    "robot that it was trained for, or set policy.statistics=fresh and imitate."
                )

    def _unscaled(self, actions: Tensor, state: Tensor) -> Tensor:
        actions = actions - self._origin(state)
        if gripper := self._gripper:
            opening = (actions[..., -1] - self._closed) / (self._open - self._closed)
            actions[..., -1] = gripper.closed + opening * (gripper.open - gripper.closed)
        return actions

    def _origin(self, state: Tensor) -> Tensor:
        """[B, 1, A]."""
        spare = self.action.size - len(self.anchors)
        columns = [-1 if column is None else column for column in self.anchors] + [-1] * spare
        return nn.functional.pad(state, (0, 1))[:, None, columns]
