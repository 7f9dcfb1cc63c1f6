"""How a dataset's numbers usually move, and from that, which steps of an episode are idle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vla.data import names
from vla.data.episode import Episode
from vla.spec import Spec

Mask = NDArray[np.bool_]
STILL, SECONDS = 0.005, 0.5
"""A robot is idle if for so many seconds nothing moves by more than this fraction of its range."""
_GRIP_SECONDS = 1.0
"""After its command changes, a gripper may be closing, whether or not the state shows that."""
_TRACKS = 0.9
"""An action dimension that correlates so well with one of the state's is a target for it."""
_ROWS = 5000


@dataclass(frozen=True)
class ColumnScales:
    """[D] each, of the action or of the state."""

    span: NDArray[np.float64]
    """From the 1st percentile to the 99th."""
    step: NDArray[np.float64]
    """The upper quartile of its changes from one step to the next, of those that are not 0."""
    resting: Mask
    """Whether it never really moves, as an unused arm's joints do not."""
    noisy: Mask
    """Whether it varies as much from step to step as over an episode."""

    @staticmethod
    def of(episodes: Sequence[NDArray[np.float32]]) -> "ColumnScales":
        rows = np.concatenate(episodes, dtype=np.float64)
        steps = abs(np.concatenate([np.diff(x, axis=0) for x in episodes], dtype=np.float64))
        spread = sum(len(x) * x.var(0, dtype=np.float64) for x in episodes)
        low, high = np.quantile(rows, (0.01, 0.99), 0) if rows.size else np.empty((2, 0))
        return ColumnScales(
            high - low,
            np.array([np.quantile(x[x > 0], 0.75) if x.any() else 0.0 for x in steps.T]),
            np.ptp(rows, axis=0) <= 0.02 * abs(rows).max(0),
            np.square(steps).sum(0) > spread,
        )


class MotionProfile:
    """Where it cannot tell, a step is not idle: trimming must never take a step that matters."""

    def __init__(self, spec: Spec, sample: Sequence[Episode]) -> None:
        self.spec, action = spec, spec.action
        self.action = ColumnScales.of([episode.actions for episode in sample])
        self.state = ColumnScales.of([episode.states for episode in sample])
        actions = np.concatenate([episode.actions for episode in sample])
        states = np.concatenate([episode.states[: len(episode)] for episode in sample])
        fields = (field.name for field in spec.state for _ in range(field.size))
        labels = map("{} {}".format, fields, spec.state_names)
        self.positions = np.array([names.quantity(x) == "position" for x in labels], np.bool_)
        """[S]: the dimensions that are not named as velocities or efforts."""
        smooth = self.positions & ~self.state.noisy & ~self.state.resting
        self._watched = smooth if smooth.any() else ~self.state.resting

        self.switches = np.isin(np.arange(spec.action_size), action.gripper_columns)
        """[A]: the grippers, and a last dimension that has two values as a gripper's has."""
        if action.space == "unknown" and spec.action_size > 2:
            self.switches[-1] |= len(np.unique(actions[:, -1])) == 2
        self.absolute = np.full(spec.action_size, not action.relative)
        """[A]: the dimensions that are targets. Any other may be a change, or a velocity."""
        if action.space == "unknown":
            self.absolute = _correlated(actions, states[:, self.positions])
        # A command that never changes, beside others that do, is a pose that is held. The state
        # shows if it moves anything after all.
        held = self._watched.any() and not (action.relative or self.action.resting.all())
        self._commands = ~(self.action.resting & held)

    def idle(self, episode: Episode) -> Mask:
        """[T]. The last step is never idle, nor one at which the reward or instruction changes."""
        steps, hz = len(episode), self.spec.control_hz
        width = max(round(SECONDS * hz), 3)
        if steps < width:
            return np.zeros(steps, np.bool_)
        actions, tolerance = episode.actions, STILL * self.action.span
        states = episode.states[np.arange(steps + 1).clip(max=len(episode.states) - 1)]
        still = _within(actions[:, self._commands], width, tolerance[self._commands])
        still &= _within(
            states[:, self._watched], width + 1, STILL * self.state.span[self._watched]
        )
        pushing = (abs(actions) > tolerance) & self._commands & ~self.absolute & ~self.switches
        still &= ~sliding_window_view(pushing.any(1), width).any(1)
        idle = np.convolve(still, np.ones(width)) > 0
        gripping = _changes(actions[:, self.switches], tolerance[self.switches])
        idle &= np.convolve(gripping, np.ones(max(round(_GRIP_SECONDS * hz), 1)))[:steps] == 0
        if episode.rewards is not None:
            idle &= ~_changes(episode.rewards[:, None], STILL * np.ptp(episode.rewards))
        changes = episode.instruction_changes + episode.subtasks
        idle[[-1, *(step for step, _ in changes if step < steps)]] = False
        return idle


def stretches(mask: Mask) -> NDArray[np.intp]:
    """[N, 2]: where each run of true begins, and where it has ended."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _within(rows: NDArray[np.float32], width: int, tolerance: NDArray[np.float64]) -> Mask:
    """For each `width` consecutive rows: whether no column varies by more than its tolerance."""
    return np.asarray((np.ptp(sliding_window_view(rows, width, 0), axis=-1) <= tolerance).all(1))


def _changes(rows: NDArray[np.float32], tolerance: Any) -> Mask:
    return np.asarray((abs(np.diff(rows, axis=0, prepend=rows[:1])) > tolerance).any(1))


def _correlated(actions: NDArray[np.float32], states: NDArray[np.float32]) -> Mask:
    """[A]: whether each follows some dimension of the state."""

    def standard(rows: NDArray[np.float32]) -> NDArray[np.float64]:
        some = rows[:: len(rows) // _ROWS + 1].astype(np.float64)
        some -= some.mean(0)
        return np.asarray(some / np.linalg.norm(some, axis=0).clip(1e-12))

    return np.asarray((abs(standard(actions).T @ standard(states)) > _TRACKS).any(1))
