"""The episodes of one phase of a run, and the operator's corrections, which go to its store."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from algos.off_policy.config import WINDOW
from algos.off_policy.rates import rates
from real.task import UNASSISTED, Phase
from vla.data.episode import Episode, Source
from vla.data.start import Start
from vla.data.store import Arrays, EpisodeStore
from vla.errors import HoneError

_LISTED, _CURVE = 8, 200
"""The latest episodes that the console lists, and that it plots."""


@dataclass(frozen=True)
class LoggedEpisode:
    number: int
    """The number of its file, from 0. The console counts from 1."""
    start: Start | None
    steps: int
    taken_over: int
    success: bool | None
    kept: bool = True
    interrupted: bool = False
    cause: str = ""
    """What ended it, unless that was a success label or a discard."""

    @property
    def label(self) -> str:
        if not self.kept:
            return "interrupted" if self.interrupted else "discarded"
        return {None: "unlabelled", True: "success", False: "failure"}[self.success]


class EpisodeLog:
    """Thread-safe."""

    def __init__(
        self, phase: Phase, store: EpisodeStore, budget: int | None, *, needs_labels: bool = False
    ) -> None:
        """With `needs_labels`, none may stay unlabelled, and one that is not kept is redone."""
        self.phase, self.store, self.budget, self.needs_labels = phase, store, budget, needs_labels
        self.lock, self.closed = threading.RLock(), False
        """Hold the lock to read the store. Once it is closed, it refuses changes."""
        self.too_late: Callable[[int], bool] = lambda number: False
        """Whether a change to that episode can no longer reach what is learned."""
        self.episodes = {
            number: _logged(number, store.read(index, ()))
            for index, number in enumerate(store.numbers)
        }
        discarded_numbers = (int(file.stem) + 1 for file in store.discarded)
        self.first = self.next_number = max([store.next_number, *discarded_numbers])
        """The number of this command's first episode, and of its next."""
        self.summary = self._summarize()

    @property
    def kept(self) -> list[LoggedEpisode]:
        return [episode for episode in self.episodes.values() if episode.kept]

    @property
    def unlabelled(self) -> list[LoggedEpisode]:
        return [episode for episode in self.kept if episode.success is None]

    def add(
        self, episode: Episode, encoded: Arrays, cause: str, *, kept: bool, interrupted: bool
    ) -> int:
        """Returns its number. One that is not kept is set aside, if it has any steps."""
        with self.lock:
            number = self.next_number
            if len(episode):
                self.store.insert(number, episode, encoded, kept=kept)
            self.next_number += 1
            logged = _logged(number, episode)
            self._record(replace(logged, kept=kept, interrupted=interrupted, cause=cause))
            return number

    def change(self, number: int, label: str) -> str:
        """Apply "success", "failure" or "discard". Returns a confirmation, or raises HoneError."""
        with self.lock:
            if not (episode := self.episodes.get(number)):
                raise HoneError(f"There is no episode {number + 1} in this {self.phase}.")
            if refusal := self._refusal(episode, label):
                raise HoneError(f"Episode {number + 1} {refusal}.")
            if label == "discard":
                self.store.discard(number)
                self._record(replace(episode, kept=False))
            else:
                self.store.relabel(number, success := label == "success")
                self._record(replace(episode, success=success, kept=True, interrupted=False))
            outcome = "discarded" if label == "discard" else f"a {label}"
            late = " in the dataset, but too late to change what is learned"
            return f"Episode {number + 1} is now {outcome}{late * self.too_late(number)}."

    def _refusal(self, episode: LoggedEpisode, label: str) -> str:
        if self.closed:
            return f"can no longer be changed, since this {self.phase} is over"
        if label == episode.label:
            return f"is a {label} already"
        if not episode.kept:
            if label == "discard":
                return f"is {episode.label} already"
            if self.needs_labels:
                return f"was {episode.label}, and another rollout takes its place"
            learned = self.phase not in ("teleoperation", "deployment")
            if episode.interrupted and (learned or not episode.steps):
                return "was interrupted, and cannot be kept"
        if label == "success" and episode.taken_over and self.phase in UNASSISTED:
            return "had an intervention, so it is no success. Discard it if that was a slip"
        return ""

    def _record(self, episode: LoggedEpisode) -> None:
        self.episodes = self.episodes | {episode.number: episode}  # A reader keeps the old one.
        self.summary = self._summarize()

    def _summarize(self) -> dict[str, Any]:
        kept, hz = self.kept, self.store.spec.control_hz
        ends = range(max(len(kept) - _CURVE, 0) + 1, len(kept) + 1)
        points = [rates(kept[max(end - WINDOW, 0) : end]) for end in ends]
        success = "success_with_help" if self.phase == "teleoperation" else "success"
        return {
            "phase": self.phase,
            "episode": len(kept),
            "number": self.next_number,
            "budget": self.budget,
            "unlabelled": len(self.unlabelled),
            "curve": [(point.get(success), point.get("taken_over")) for point in points],
            "recent": [
                {"number": e.number, "label": e.label, "cause": e.cause, "seconds": e.steps / hz}
                for e in [*self.episodes.values()][: -_LISTED - 1 : -1]
            ],
        }


def _logged(number: int, episode: Episode) -> LoggedEpisode:
    taken_over = int(np.sum(episode.sources == Source.OPERATOR))
    return LoggedEpisode(number, episode.start, len(episode), taken_over, episode.success)
