"""Resets that run in their workers while the other envs step.

An env sits out a fixed number of steps, and not until its reset happens to be done. So which envs
share a batch depends on neither timing nor the number of workers, and a run repeats exactly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sims.workers.pool import SimWorkerPool
from vla.data.start import Start


@dataclass
class _Wave:
    """The resets that were asked for at one step."""

    starts: dict[int, Start]
    steps_left: int
    sent: bool = False


class BackgroundResets:
    def __init__(self, pool: SimWorkerPool, steps: int) -> None:
        self._pool, self._steps = pool, steps
        self._waves: list[_Wave] = []

    def assign(self, starts: Sequence[Start], idle: Sequence[int]) -> dict[int, Start]:
        """Give each `idle` env that has none the next of `starts`. Returns those pairs."""
        held = [pair for wave in self._waves for pair in wave.starts.items()]
        free = set(idle) - {row for row, _ in held}
        in_order = [start for _, start in held] == list(starts[: len(held)])
        if not in_order or len(free) + len(held) != len(idle):  # Of a rollout that was broken off.
            self._waves, held, free = [], [], set(idle)
        if new := dict(zip(sorted(free), starts[len(held) :], strict=False)):
            self._waves.append(_Wave(new, self._steps))
        return new

    def due(self, *, others_run: bool) -> list[int]:
        """The envs that have waited longest, if they have waited enough or there is no other."""
        if not self._waves or (others_run and self._waves[0].steps_left > 0):
            return []
        return list(self._waves[0].starts)

    def send(self) -> None:
        """Call it after rendering. A worker does its resets first, and inference hides them."""
        for wave in self._waves:
            if not wave.sent:
                wave.sent = True
                self._pool.post("reset", {row: [asdict(s)] for row, s in wave.starts.items()})

    def stepped(self, count: int) -> None:
        for wave in self._waves:
            wave.steps_left -= count

    def claim(self, starts: Mapping[int, Start]) -> dict[int, Any]:
        """The results of those of these resets that were sent ahead, and have succeeded."""
        rows = []
        for wave in self._waves:
            own = {row: wave.starts.pop(row) for row in wave.starts.keys() & starts.keys()}
            rows += [row for row in own if wave.sent and own[row] == starts[row]]
        self._waves = [wave for wave in self._waves if wave.starts]
        return self._pool.claim(rows)

    def cancel(self) -> None:
        self._waves = []
