"""The off-policy loop. It knows a collector and a link to a learner, and not where either runs.

The replay buffer is its only memory. Resumed from an older checkpoint, it goes over the episodes
that are there already, and plays none twice.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Protocol

import numpy as np

from algos.off_policy.async_learner import AsyncLearner
from algos.off_policy.collector import OffPolicyCollector
from algos.off_policy.config import WINDOW, OffPolicyConfig
from algos.off_policy.rates import is_unassisted, rates
from algos.off_policy.replay import EpisodeEntry, ReplayBuffer
from algos.reward_critics.monitoring import agreement
from algos.rollout.starts import StartPicker
from algos.tracking.clock import Clock
from algos.tracking.progress import say
from sims.env import Env
from vla.data.episode import Episode
from vla.data.start import Start
from vla.errors import HoneError

_TRIES = 3
"""At one start."""
_FAULTS = 5
_REVISIT_STREAM = 5


class Corrections(Protocol):
    """Of an operator who may relabel or discard episodes after they have ended."""

    def tagged(self, entry: EpisodeEntry) -> EpisodeEntry:
        """That of the episode that has just ended, with its `recording`."""
        ...

    def apply(self) -> None:
        """Bring the replay buffer up to date with them."""
        ...

    def review(self, complete: Callable[[], bool]) -> None:
        """Leave time for the last ones, and apply them. If still `complete`, take no more."""
        ...


@dataclass(frozen=True)
class OffPolicyParts:
    """What the loop works with."""

    env: Env
    collector: OffPolicyCollector
    replay: ReplayBuffer
    """The demonstrations are in it already."""
    learner: AsyncLearner
    picker: StartPicker
    validate: Callable[[int], dict[str, float]]
    """Given the episodes so far, the metrics of the acting weights on the validation starts."""
    record: Callable[[Episode], object]
    """Given each new episode that is sound."""
    clock: Clock
    corrections: Corrections | None = None
    counted: int = 0
    """The episodes that the metrics so far add up to."""


def train_off_policy(
    bench: OffPolicyParts, config: OffPolicyConfig, first: int = 0
) -> Iterator[tuple[int, dict[str, float]]]:
    """Play, store, and have it learned. After each episode it yields their count, and metrics.

    That count is of all that were begun. Only those that are kept use up `config.episodes`.
    """
    replay, link, hz = bench.replay, bench.learner, bench.env.spec.control_hz
    shown = sum(entry.demonstration for entry in replay.entries)

    def adopt(episodes: int, patient: Callable[[], bool] = lambda: True) -> None:
        with bench.clock("waiting for the learner"):
            lesson = link.take(shown + episodes, patient)
        bench.collector.set_weights(lesson.weights, lesson.episodes - shown)

    def history() -> list[EpisodeEntry]:
        return replay.entries[shown : shown + done]

    def kept() -> int:
        return sum(entry.kept for entry in history())

    def minutes() -> float:
        return config.robot_minutes((entry.steps for entry in history()), hz)

    def over() -> bool:
        longest = config.robot_minutes([bench.env.max_steps], hz)
        return kept() >= config.episodes or minutes() + longest > (config.minutes or np.inf)

    done, counted, misfit, corrections = first, bench.counted, None, bench.corrections
    if corrections:
        corrections.apply()
    for count in range(shown, shown + first + 1):
        link.order(count)
    adopt(max(first - config.lag, 0))
    while not over():
        if done == len(replay) - shown:
            start = next_start(bench.picker, history(), config.revisit)
            spent = sum(entry.taken_over for entry in history())
            episode, entry, columns = bench.collector.collect(start, spent)
            if not entry.fault:
                bench.record(episode)
            replay.append(corrections.tagged(entry) if corrections else entry, columns)
            _require_sound(replay.entries[-_FAULTS:])
            paid = columns.get("reward", ()), columns.get("steps", ())
            if not misfit and (misfit := config.unreachable_return(*paid)):
                say(misfit)
        done += 1
        if corrections:
            corrections.apply()
            if over():
                corrections.review(over)
        link.order(shown + done)
        gained, counted = kept() - counted, kept()
        metrics = _rates(history(), hz) | {"episodes": gained, "robot_minutes": minutes()}
        every = config.evaluate_every
        if over() or (every and counted // every > (counted - gained) // every):
            adopt(done)
            metrics |= bench.validate(done)
        elif config.wait:
            adopt(done - config.lag, lambda: not link.away)
        else:
            adopt(sys.maxsize, lambda: False)
        behind = {"learner_behind": shown + done - link.latest.episodes}
        yield done, link.latest.metrics | metrics | behind
    if (
        config.critics.count
        and not config.offline
        and config.episodes > 0
        and kept() <= config.warmup
    ):
        say(
            f"Practice ended after {kept()} episodes, within its warm-up, so the agent never "
            "followed a critic. Raise algo.episodes or algo.minutes, or lower algo.warmup."
        )


def next_start(picker: StartPicker, history: Sequence[EpisodeEntry], revisit: float) -> Start:
    """A new one or, by the chance `revisit`, the latest that is yet to be solved with no help."""
    last = {replace(entry.start, trial=0): entry for entry in history if entry.start}
    (new,) = picker.pick(len(last), 1)
    unsolved = [
        replace(entry.start, trial=entry.start.trial + 1)
        for entry in last.values()
        if entry.start and _unsolved(entry) and entry.start.trial + 1 < _TRIES
    ]
    chance = np.random.default_rng((new.seed, len(history), _REVISIT_STREAM)).random()
    return unsolved[-1] if unsolved and chance < revisit else new


def _unsolved(entry: EpisodeEntry) -> bool:
    """With no success label, a critic's word must do, if there is one."""
    if entry.success is None:
        return bool(entry.taken_over or (entry.critic and not entry.terminated))
    return not is_unassisted(entry)


def _rates(history: Sequence[EpisodeEntry], hz: float) -> dict[str, float]:
    kept, last = [entry for entry in history if entry.kept], history[-1]
    recent = kept[-WINDOW:]
    finished = [entry.steps / hz for entry in recent if is_unassisted(entry)]
    unlabelled = [entry.success is None for entry in recent]
    return {
        **rates(kept),
        **_task_success(kept),
        **({"task_seconds": fmean(finished)} if finished else {}),
        **_trust(recent),
        **({"unjudged": fmean(unlabelled)} if any(unlabelled) else {}),
        "operator_steps": sum(entry.taken_over for entry in history),
        "env_steps": last.steps,
        "faults": last.fault,
    }


def _task_success(kept: Sequence[EpisodeEntry]) -> dict[str, float]:
    """Of the latest episode's task, over its own latest episodes."""
    if not (start := kept[-1].start if kept else None):
        return {}
    own = rates([entry for entry in kept if entry.start and entry.start.task == start.task])
    return {f"success/{start.task}": own["success"]} if "success" in own else {}


def _trust(recent: Sequence[EpisodeEntry]) -> dict[str, float]:
    """In the reward's critic, if it has one."""
    if not (said := [(*entry.critic, entry.success) for entry in recent if entry.critic]):
        return {}
    score, done, unreadable, success = np.array(said, np.float64).T
    return agreement(score, done, success) | {"unreadable": unreadable[-1]}


def _require_sound(latest: Sequence[EpisodeEntry]) -> None:
    if sum(entry.fault for entry in latest) >= _FAULTS:
        raise HoneError(
            f"{_FAULTS} episodes in a row had a fault in the simulator or the robot, or an action "
            "or a reward that was not finite. Nothing was learned from them. Check the task and "
            "the reward."
        )
