"""The page's keys as a device: what each does, which window drives, and what a reload does."""

import threading
from collections.abc import Callable, Sequence
from math import inf

from real.robot import AXES, Robot
from real.teleop import Stick

_PAIRS = ("WS", "AD", "RF", "LJ", "IK", "UO")
"""The keys that push each axis of the Joy, forwards and back."""
_WAYS = (
    *(("forward", "back"), ("left", "right"), ("up", "down")),
    *(("roll right", "roll left"), ("pitch forward", "pitch back"), ("yaw left", "yaw right")),
)
_BUTTONS = {"close": ("C", "close the gripper"), "open": ("V", "open the gripper")}
_GAP = 0.4
"""The share of its max_age after which the keys of a silent page count as let go."""
_UNANSWERED, _HANDOVER, _RELOAD = 0.6, 3.0, 15.0
"""Seconds of silence: that are bridged with no job that waits; after which another window may
drive; and after which the device is lost in any case."""


def legend(robot: Robot, stick: Stick) -> list[dict[str, object]]:
    """Each key that does something on this robot: its `key`, what it `does`, and what it sends."""
    if robot.cartesian:
        ways = [own if axis in robot.axes else None for axis, own in zip(AXES, _WAYS, strict=True)]
    else:
        ways = [(f"{name} +", f"{name} -") for name in robot.joints.names]
    found: list[dict[str, object]] = []
    for axis, pair in enumerate(_PAIRS):
        gains = [(own, g.get(str(axis))) for own, g in zip(ways, stick.axes, strict=False)]
        for key, push in zip(pair, (1, -1), strict=True):
            if does := [own[gain * push < 0] for own, gain in gains if own and gain]:
                found.append({"key": key, "does": " and ".join(does), "axis": axis, "push": push})
    buttons = (_BUTTONS if robot.gripper else {}) | {"hold": ("Space", "hold the arm still")}
    return found + [
        {"key": key, "does": does, "button": name}
        for name, (key, does) in buttons.items()
        if name in stick.buttons
    ]


class Keyboard:
    """One window drives. While it reloads, the keys rest and the job waits, so the arm is still."""

    def __init__(
        self,
        send: Callable[[Sequence[float], set[str]], None],
        pause_job: Callable[[], bool],
        max_age: float,
    ) -> None:
        """`pause_job` returns whether there is one, which then sends no action for a moment."""
        self._max_age = max_age
        self._send, self._pause_job, self._lock = send, pause_job, threading.Lock()
        self._window, self._down = "", set[str]()
        self._heard = self._paused = -inf

    def press(
        self, window: str, stick: Sequence[float], down: set[str], now: float, *, claim: bool
    ) -> bool:
        """Returns whether that window drives. With `claim`, it does from now on."""
        with self._lock:
            if window != self._window and not claim and now - self._heard < _HANDOVER:
                return False
            self._window, self._down, self._heard = window, down, now
            self._send(stick, down)
            return True

    def bridge(self, now: float) -> None:
        """Many times a second. With no job that waits, the device falls silent."""
        with self._lock:
            if not _GAP * self._max_age < (silent := now - self._heard) < _RELOAD:
                return
            if now - max(self._heard, self._paused) < max(_UNANSWERED, 2 * self._max_age):
                self._send([0.0] * len(_PAIRS), self._down & {"hold"})
        if silent > self._max_age and self._pause_job():
            self._paused = now
