"""When a joystick's node publishes, and what."""

from collections.abc import Set

from real.simulated.arm import HZ

Joy = tuple[list[float], list[int]]
_REPEAT = 0.05
"""Seconds that game_controller_node waits for an event, before it repeats its last message."""
_STARVED, _EVERY = 0.4, 1.0
"""Assumed: for so many seconds in every so many, events that change nothing restart that wait."""


class Joystick:
    def __init__(self, faults: Set[str]) -> None:
        self._faults, self._ticks, self._sent = faults, 0, 0
        self._last: Joy | None = None

    def message(self, axes: list[float], buttons: list[int]) -> Joy | None:
        """Once a tick, given what the operator does. None if nothing is published."""
        self._ticks += 1
        if "unplug" in self._faults:
            return None
        if "zeros" in self._faults:
            axes, buttons = [0.0] * len(axes), [0] * len(buttons)
        if "gaps" in self._faults and (axes, buttons) == self._last:
            starved = self._ticks / HZ % _EVERY < _STARVED
            if starved or (self._ticks - self._sent) / HZ < _REPEAT:
                return None
        self._last, self._sent = (axes, buttons), self._ticks
        return self._last
