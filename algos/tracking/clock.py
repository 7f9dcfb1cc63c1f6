"""Wall-clock time, summed by name."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class Clock:
    """`with clock("physics"): ...` adds the block's wall time to `seconds["physics"]`."""

    seconds: dict[str, float] = field(default_factory=dict)
    _queued: deque[tuple[str, Any, Any]] = field(
        default_factory=deque, init=False, repr=False, compare=False
    )
    """The events around each block that a device may not have finished."""

    @contextmanager
    def __call__(self, name: str, device: torch.device | None = None) -> Iterator[None]:
        """A block that leaves work queued on a `device` is timed there, with no wait for it.

        Otherwise that work would count towards whatever waits next. `settle` adds the last blocks.
        """
        if device is not None and device.type != "cpu":
            start = _event(device)
            yield
            self._queued.append((name, start, _event(device)))
            self._add_finished()
            return
        began = time.perf_counter()
        try:
            yield
        finally:
            self.add({name: time.perf_counter() - began})

    def add(self, seconds: Mapping[str, float]) -> None:
        for name, spent in seconds.items():
            self.seconds[name] = self.seconds.get(name, 0.0) + spent

    def settle(self) -> None:
        """Wait for the blocks that a device has not finished, and add their time."""
        if self._queued:
            self._queued[-1][2].synchronize()
            self._add_finished()

    def _add_finished(self) -> None:
        while self._queued and self._queued[0][2].query():
            name, start, end = self._queued.popleft()
            self.add({name: start.elapsed_time(end) / 1000})


def _event(device: torch.device) -> Any:
    backend: Any = torch.get_device_module(device)
    event = backend.Event(enable_timing=True)
    event.record(backend.current_stream(device))
    return event
