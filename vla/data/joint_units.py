"""Which of LeRobot's two units an arm's joints are in: its files have the same names for both.

An SO-100 or SO-101 reports degrees, or -100 to 100 of each joint's calibrated range. The second
was the default up to LeRobot 0.4.3.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vla.data.episode import Episode
from vla.errors import HoneError
from vla.spec import ActionSpec, Spec

JointUnits = Literal["degrees", "range"]
UNIT: dict[JointUnits, str] = {"degrees": "deg", "range": "percent of range"}
"""As an ActionSpec has them."""
PROSE: dict[JointUnits, str] = {"degrees": "degrees", "range": "-100 to 100 of their range"}
SO_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
TICKS = 4095
"""Of a servo's encoder in a turn, as LeRobot counts them."""
_SAMPLED_EPISODES = 30
_MIN_VALUES, _MAX_VALUES = 12, 32
_MIN_SPAN = 500
"""In ticks. No joint has a shorter range, and evenly spaced numbers might happen to fit one."""
_TOLERANCE = 5e-3
"""Of a tick. It allows for float32."""


def units_of(action: ActionSpec) -> JointUnits | None:
    """What a Spec in LeRobot's names says of its joints."""
    if not (action.space == "unknown" or any(name.endswith(".pos") for name in action.names)):
        return None
    return next((units for units, word in UNIT.items() if word in action.units), None)


def with_units(spec: Spec, units: JointUnits) -> Spec:
    each = tuple("percent" if "gripper" in name else UNIT[units] for name in spec.action.names)
    return replace(spec, action=replace(spec.action, units=each))


def so_joints(names: Sequence[str]) -> list[int]:
    """The indices of the names that are an SO arm's joints."""
    return [at for at, name in enumerate(names) if name.removesuffix(".pos").endswith(SO_JOINTS)]


def infer(
    spec: Spec,
    sample: Callable[[int], Iterable[tuple[str, Episode]]],
    given: JointUnits | None,
    source: object,
    notes: list[str],
) -> JointUnits | None:
    """A dataset's units: from its Spec, else from a `sample` of episodes, else `given`."""
    if units := units_of(spec.action):
        return units
    if not so_joints(spec.action.names):
        return given if any(name.endswith(".pos") for name in spec.action.names) else None
    found = {}
    for label, episode in sample(_SAMPLED_EPISODES):
        with suppress(IndexError, ValueError):  # An empty or malformed episode shows nothing.
            if len(episode) and (units := infer_from_episode(episode, spec)):
                found[units] = label
    if len(found) > 1:
        raise HoneError(
            f"{source} has joints in degrees in {found['degrees']}, and in "
            f"{PROSE['range']} in {found['range']}. Split it by its units."
        )
    notes += [f"Its joints' values show that they are in {PROSE[u]}." for u in found]
    return next(iter(found), given)


def infer_from_episode(episode: Episode, spec: Spec) -> JointUnits | None:
    """The units, if two joints show them unambiguously and no joint shows the others."""
    columns = [
        (names[at], rows[:, at].astype(np.float64))
        for names, rows in (
            (spec.state_names, episode.states),
            (spec.action.names, episode.actions),
        )
        for at in so_joints(names)
        if names[at].endswith(".pos")  # Earlier names go with degrees from another zero.
    ]
    shown = {(name, units) for name, values in columns if (units := _units_by_ticks(values))}
    kinds = {units for _, units in shown}
    if len(shown) < 2 or len(kinds) > 1:
        return None
    beyond = any(abs(values).max() > 100.001 for _, values in columns)
    return None if beyond and kinds == {"range"} else kinds.pop()


def require_stated(spec: Spec, source: object, recorded: JointUnits | None = None) -> None:
    """For a policy that has no Spec, and is about to be given `spec`, which may be a robot's."""
    if not (spec.robot and (ours := units_of(spec.action))):
        return
    if recorded and recorded != ours:
        raise HoneError(
            f"{source} has its joints in {PROSE[recorded]}. Set robot.lerobot_units={recorded}."
        )
    if not (recorded or spec.robot.units_chosen):
        raise unknown_units_error(source, "robot.lerobot_units")


def unknown_units_error(source: object, key: str) -> HoneError:
    return HoneError(
        f"{source} does not say whether its joints are in degrees or in -100 to 100 of their "
        f"calibrated range, and LeRobot uses the same names for both. Give {key}=range for data "
        "that was recorded with use_degrees=false, the default up to LeRobot 0.4.3, or else "
        f"{key}=degrees."
    )


def _units_by_ticks(values: NDArray[np.float64]) -> JointUnits | None:
    """A servo reports whole ticks, and each unit puts those at values of its own."""
    distinct = np.unique(values)
    some = distinct[:: -(-len(distinct) // _MAX_VALUES)]
    irregular = len(np.unique(np.diff(distinct).round(3))) > 2
    if len(some) >= _MIN_VALUES and irregular and not _integral(some * 100):
        if _integral(some * TICKS / 180):  # Half ticks, since zero is the middle of the range.
            return "degrees"
        spans = np.arange(1, TICKS + 1)
        fitting = spans[_integral(spans[:, None] * (some + 100) / 200)]
        if len(fitting) and fitting[0] >= _MIN_SPAN:
            return "range"
    # A joint at its end stop, in a range, reads 100 exactly, and stays there.
    at_end = np.isclose(abs(values), 100, rtol=0, atol=1e-4).sum() > 1
    return "range" if at_end and len(distinct) > 2 and not _integral(distinct * 100) else None


def _integral(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((abs(values - values.round()) < _TOLERANCE).all(-1))
