"""Checks of how episodes end. They share two long runs: one idle, and one of the expert."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sims.conformance.probe import HALF, Probe, Record, Skipped, expect, frames, join, pick
from sims.env import CanRunOn, HasExpert
from vla.data.start import Start

_CHUNK = 7
"""Idle actions in a call. A prime, so that a time limit falls inside a chunk."""
_STILL = {"state": 1e-4, "privileged": 1e-2}
"""A scene that changes by less in a step stands still. Privileged state is often magnified."""
_TRIES = 3
"""The expert gets at least this many episodes in which to succeed once."""


@dataclass(frozen=True)
class LongRollout:
    """Every env's episode to its end, and what became of the finished envs afterwards."""

    episodes: list[Record]
    """Each env's steps, and as many more as the slowest env needed."""
    lengths: list[int]
    """0 for an episode that did not end within `max_steps`."""
    nearly: Record | None
    """Env 0, one action before its time limit."""
    ended: dict[int, Record]
    later: dict[int, Record]
    """The same envs as `ended`, after more actions and a neighbour's reset."""

    @property
    def successes(self) -> list[int]:
        """The envs that had a success."""
        return [row for row, episode in enumerate(self.episodes) if episode["success"].any()]

    def flag(self, name: str, row: int) -> bool:
        """At the last action of an env's episode."""
        return bool(self.episodes[row][name][self.lengths[row] - 1])


class EndingProbe(Probe):
    """A Probe that also runs episodes to their end."""

    @property
    def limit(self) -> int:
        """The task's own time limit, if it tells it."""
        return int(getattr(self.task, "max_steps", self.env.max_steps))

    @cached_property
    def idle(self) -> LongRollout:
        return self.roll_out(self.starts(), expert=False, stagger=self.count > 1)

    @cached_property
    def expert(self) -> tuple[list[Start], LongRollout]:
        """The first batch of the expert's with a success in it, or else its last."""
        if not isinstance(self.env, HasExpert):
            raise Skipped("It has no expert.")
        for first in range(0, _TRIES, self.count):
            run = self.roll_out(starts := self.starts(first), expert=True)
            if run.successes:
                break
        return starts, run

    def roll_out(
        self, starts: Sequence[Start], *, expert: bool, stagger: bool = False
    ) -> LongRollout:
        """With `stagger`, the last env begins again when the others are a few steps on."""
        env, last = self.env, self.count - 1
        env.reset(starts)
        steps = [] if expert else [self.step(self.random_actions[:, :HALF])]
        time, nearly = HALF * len(steps), None
        began = [0] * last + [time * stagger]
        over = _ends(steps[0]).any(1) if steps else torch.zeros(self.count, dtype=torch.bool)
        if stagger:
            env.reset(starts[-1:], self.mask([last]))
            over[last] = False
        while not over.all() and time < env.max_steps + began[last]:
            if expert and isinstance(env, HasExpert):
                actions = env.expert()[:, None]
            else:
                left = self.limit - 1 - time
                nearly = self.look(0, images=True) if left == 0 and not over[0] else nearly
                actions = self.hold(self.rest, min(left, _CHUNK) if left > 0 else _CHUNK)
            steps.append(self.step(actions))
            over, time = over | _ends(steps[-1]).any(1), time + actions.shape[1]

        watched = self.few()[:-1] or [0]
        ended = {row: self.look(row, images=row == 0) for row in watched}
        steps.append(self.step(self.random_actions[:, :1]))
        kept = time + 1
        if stagger:
            env.reset(starts[-1:], self.mask([last]))
        steps.append(self.step(self.random_actions[:, :2] * torch.tensor([1, torch.nan])[:, None]))
        later = {row: self.look(row, images=row == 0) for row in watched}

        whole = join(steps)
        episodes = [
            pick(pick(whole, row), slice(began[row], kept if stagger and row == last else None))
            for row in range(self.count)
        ]
        ends = [_ends(episode)[: env.max_steps].nonzero() for episode in episodes]
        lengths = [int(e[0]) + 1 if len(e) else 0 for e in ends]
        return LongRollout(episodes, lengths, nearly, ended, later)


def time_limit(probe: EndingProbe) -> str:
    """The time limit truncates and does not terminate, and each env counts its own steps."""
    run, most = probe.idle, probe.env.max_steps
    expect(all(run.lengths), f"every episode to end within max_steps={most}", "one went on")
    rows = [row for row in range(probe.count) if not run.flag("fault", row)]
    expect(rows, "idle episodes without a fault", "each had one")
    for row in rows:
        if run.lengths[row] == probe.limit and not run.flag("success", row):
            expect(
                not run.flag("terminated", row),
                f"the time limit, at step {probe.limit}, to set truncated alone",
                "it set terminated, so nothing would be bootstrapped there",
            )
    lengths = sorted({run.lengths[row] for row in rows if not run.flag("terminated", row)})
    if not lengths:
        raise Skipped("Every idle episode terminated before the time limit.")
    expect(len(lengths) == 1, "one time limit for a task", f"it fell at steps {lengths}")
    return f"truncated at step {lengths[0]}"


def success(probe: EndingProbe) -> str:
    """The expert succeeds, and its success is not a truncation."""
    _, run = probe.expert
    expect(won := run.successes, f"the expert to succeed at {probe.task.name}", "it never did")
    for row in won:
        episode = run.episodes[row]
        first = int(episode["success"].nonzero()[0])
        timed_out = first + 1 >= probe.limit and not episode["terminated"][first]
        expect(
            timed_out or not episode["truncated"][first],
            "a success not to be truncated",
            f"that at step {first + 1} was",
        )
    ends = any(run.flag("terminated", row) for row in won)
    return f"{len(won)} of {probe.count} by the expert; it " + ("terminates" if ends else "goes on")


def freezing(probe: EndingProbe) -> str:
    """A finished env runs nothing, resets only when told to, and keeps its last observation."""
    runs = {"idle": probe.idle}
    if isinstance(probe.env, HasExpert):
        runs["expert's"] = probe.expert[1]
    if not any(all(run.lengths) for run in runs.values()):
        raise Skipped("No batch of episodes ended.")
    for kind, run in runs.items():
        for row in [row for row, length in enumerate(run.lengths) if length]:
            length, episode = run.lengths[row], run.episodes[row]
            what = f"the {kind} episode that ended at step {length}"
            expect(episode["ran"][:length].all(), f"`ran` throughout {what}", "it has a gap")
            for name, column in episode.items():
                expect(not column[length:].any(), f"`{name}` to be zero after {what}", "it is not")
            if row in run.ended:
                final = {"state": episode["state"][length - 1]}
                probe.same(final, run.ended[row], f"to observe the last state of {what}")
                probe.same(run.ended[row], run.later[row], f"nothing to change after {what}")

    nearly, ended = probe.idle.nearly, probe.idle.ended[0]
    if (
        nearly
        and probe.idle.lengths[0] == probe.limit
        and not any(probe.difference({k: nearly[k]}, ended, most) for k, most in _STILL.items())
    ):
        expected = "the last frame of a still scene to be like the one before"
        probe.same(frames(nearly), frames(ended), expected, max(1e-3, probe.tolerance))
    return f"after the {' and the '.join(runs)} episodes"


def run_on(probe: EndingProbe) -> str:
    """With `Start.run_on`, an episode goes on from its success to the time limit."""
    if not (isinstance(probe.env, CanRunOn) and probe.env.can_run_on):
        raise Skipped("It does not offer to run on.")
    starts, plain = probe.expert
    run = probe.roll_out([replace(start, run_on=True) for start in starts], expert=True)
    expect(won := run.successes, "success to be reported while running on", "it never was")
    for row in won:
        first = int(run.episodes[row]["success"].nonzero()[0]) + 1
        expect(
            run.lengths[row] and not run.flag("terminated", row),
            f"an episode to run on from its success at step {first} until it is truncated",
            f"it terminated at step {run.lengths[row]}" if run.lengths[row] else "it never ended",
        )
    if any(plain.flag("terminated", row) for row in won):
        again = probe.roll_out(starts, expert=True)
        stops = any(again.flag("terminated", row) for row in won)
        expect(stops, "run_on to hold for its own episode alone", "the next ran on too")
    return f"to step {run.lengths[won[0]]}"


def _ends(steps: Record) -> Tensor:
    return steps["terminated"] | steps["truncated"]
