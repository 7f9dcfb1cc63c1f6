"""The rollout loop: an episode from each start. Training, evaluation and recording all use it.

Its bookkeeping is in arrays on the host. So a step waits for a device once: for the actions, if the
Env is on the host, and otherwise to learn which episodes have ended.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from algos.feature_cache import FeatureCache
from algos.rollout.actors import AcceptsIntervention, ActorProtocol, PendingDecision
from algos.rollout.batch import Rollout, Steps
from algos.rollout.history import ObservationHistory
from algos.rollout.outcomes import Mask, OutcomeLog, Rows
from algos.rollout.texts import TextLog
from algos.tracking.clock import Clock
from sims.env import Env, HasOperator, ResetsAhead, Step
from vla.data.start import Start
from vla.observation import Observation
from vla.transfer import indices, send

Bootstrap = Literal["never", "timeout", "always"]
Frames = Literal["none", "decisions", "all"]
Watcher = Callable[[Tensor, Tensor], None]
"""Called with the envs that have moved or begun (bool [B]), and each env's episode number [B]."""
Collect = Callable[[Sequence[Start]], Rollout]
"""`roll_out`, here or on Ray."""


@dataclass(frozen=True)
class Keep:
    """What a rollout holds besides actions, states and rewards."""

    decisions: bool = False
    bootstrap: Bootstrap = "never"
    """At which endings the last observation is encoded too."""
    frames: Frames = "none"
    """With any frames, the last one is kept too."""
    cache: FeatureCache | None = None
    """Limits the decisions' features."""
    stride: int = 1
    """With all frames: the steps from one to the next."""
    observations: bool = False
    """Keep what each decision saw, for a state estimator to learn from."""
    features: bool = True
    """Keep what the policy encoded at each decision."""
    steps: int | None = None
    """Truncate an episode at the first decision after this many steps."""


def roll_out(
    env: Env,
    actor: ActorProtocol,
    starts: Sequence[Start],
    keep: Keep = Keep(),
    *,
    clock: Clock | None = None,
    watch: Watcher | None = None,
) -> Rollout:
    """One episode from each start. An env that finishes takes the next start that is left."""
    buffer = _RolloutBuffer(env, actor, starts, keep, clock or Clock())
    for _ in _step_loop(buffer, watch):
        pass
    return buffer.rollout()


def roll_out_interleaved(
    batches: Sequence[tuple[Env, ActorProtocol, Sequence[Start]]], keep: Keep, clock: Clock
) -> Rollout:
    """`roll_out` in each batch of envs. While one waits for remote inference, the next steps."""
    buffers = [
        _RolloutBuffer(env, actor, starts, keep, clock) for env, actor, starts in batches if starts
    ]
    for _ in zip_longest(*map(_step_loop, buffers)):
        pass
    first, *rest = (buffer.rollout() for buffer in buffers)
    return sum(rest, first)


def _step_loop(buffer: "_RolloutBuffer", watch: Watcher | None = None) -> Iterator[None]:
    """The loop. It yields when it has asked for actions, and cannot go on without them."""
    env, actor, keep = buffer.env, buffer.actor, buffer.keep
    stride = 1 if watch or keep.frames == "all" else actor.chunk
    with_operator = env if isinstance(env, HasOperator) else None
    while True:
        begun = buffer.restart()
        if watch and begun.any():
            watch(buffer.on_device(begun), buffer.on_device(buffer.episode))
        running = buffer.running
        record = running & (keep.frames == "all")
        if keep.stride > 1:
            record &= buffer.lengths() % keep.stride == 0
        buffer.request(decide=running & actor.due().numpy(), record=record)
        yield
        buffer.receive()
        if not running.any():
            return
        step = buffer.history.step(actor.take(stride), running)
        ended, terminal = buffer.record(step)
        if (
            with_operator
            and with_operator.taken_over().any()
            and isinstance(actor, AcceptsIntervention)
        ):
            actor.intervened(step.executed[:, -1])
        if watch:
            watch(buffer.on_device(running), buffer.on_device(buffer.episode))
        bootstrapped = ended & (keep.bootstrap != "never")
        if keep.bootstrap == "timeout":
            bootstrapped &= ~terminal
        buffer.request(decide=bootstrapped, record=ended & (keep.frames != "none"))


def retry_faults(
    collect: Collect, tries: Sequence[Sequence[Start]]
) -> tuple[list[int], Rollout, int]:
    """Roll out the first list of starts. After a fault, an episode takes the next list's start.

    Returns the places in the lists that had no fault, their episodes, and the count of faults.
    """
    left, faults = list(range(len(tries[0]))), 0
    places: list[int] = []
    parts: list[Rollout] = []
    for starts in tries:
        rollout = collect([starts[place] for place in left])
        fault = rollout.outcome["fault"]
        parts.append(rollout.keep(~fault) if fault.any() else rollout)
        places += compress(left, (~fault).tolist())
        left = list(compress(left, fault.tolist()))
        faults += len(left)
        if not left:
            break
    return places, sum(parts[1:], parts[0]), faults


class _RolloutBuffer:
    """Which env runs which episode, and what has happened so far."""

    def __init__(
        self, env: Env, actor: ActorProtocol, starts: Sequence[Start], keep: Keep, clock: Clock
    ) -> None:
        self.env, self.actor, self.starts, self.keep, self.clock = env, actor, starts, keep, clock
        self.running: Mask = np.zeros(env.num_envs, np.bool_)
        self.episode: Rows = np.zeros(env.num_envs, np.int64)
        self.history = ObservationHistory(env, actor.history, clock)
        self._resets_ahead = env if isinstance(env, ResetsAhead) else None
        self.instructions: list[str] = []
        self.decisions: list[Steps] = []
        self.frames: list[Steps] = []
        self._log, self._texts = OutcomeLog(env, len(starts), actor.chunk), TextLog(len(starts))
        self._asked: list[tuple[PendingDecision, Observation, Steps]] = []

    def on_device(self, array: Mask | Rows) -> Tensor:
        """A copy for the Env's device."""
        return send(torch.from_numpy(array.copy()), self.env.device)

    def lengths(self) -> Rows:
        """[B]: the steps of each env's episode so far."""
        return self._log.length[self.episode] if self.starts else self.episode

    def restart(self) -> Mask:
        """Give idle envs the next starts, and say which got one."""
        begun = len(self.instructions)
        idle = ~(self.running | (self.actor.together and self.running.any()))
        mask: Mask = idle & (idle.cumsum() <= len(self.starts) - begun)
        if self._resets_ahead and mask.any():
            due = self._resets_ahead.reset_ahead(self.starts[begun:], idle.nonzero()[0].tolist())
            mask = np.isin(np.arange(len(mask)), due)
        if len(rows := mask.nonzero()[0]):
            starts, reset = self.starts[begun : begun + len(rows)], self.on_device(mask)
            with self.clock("physics", self.env.device):
                self.env.reset(starts, reset)
                first = self.env.observe(reset, images=False)
            self.history.begin(mask)
            self.episode[rows] = begun + np.arange(len(rows))
            self.actor.begin(torch.from_numpy(rows), starts)
            self._log.begin(first.state)
            self.instructions += first.instructions
            self.running = self.running | mask
        return mask

    def request(self, *, decide: Mask, record: Mask) -> None:
        """Render the envs of either mask, and have the actor decide for those of `decide`."""
        mask = decide | record
        if not mask.any():
            return
        observation = self.history.observe(mask)
        if self.keep.frames != "none":
            self.frames.append(self._steps(mask, images=observation.images))
            self._texts.observed(self.frames[-1], observation.instructions)
        if not len(rows := decide.nonzero()[0]):
            return
        if len(rows) < len(observation):
            observation = observation[torch.from_numpy(decide[mask].nonzero()[0])]
        with self.clock("inference", self.env.device):
            pending = self.actor.decide(torch.from_numpy(rows), observation)
        if pending:
            seen = {}
            if self.keep.decisions:
                privileged = self.env.privileged()
                seen["privileged"] = privileged.index_select(0, indices(rows, privileged))
            self._asked.append((pending, observation, self._steps(decide, seen=seen)))

    def receive(self) -> None:
        """Take in the decisions that `request` has asked for."""
        for pending, observation, steps in self._asked:
            with self.clock("inference", self.env.device):
                decision = pending()
            if decision.sample.subtasks:
                self._texts.planned(steps, decision.sample.subtasks)
            if self.keep.decisions:
                sample, cache = decision.sample, self.keep.cache or FeatureCache()
                seen = {"log_prob": sample.log_prob, **steps.columns["seen"]}
                if self.keep.features and sample.features is not None:
                    seen["features"] = sample.features
                columns = {"trace": sample.trace, "seen": seen}
                if self.keep.observations:
                    columns["images"] = observation.images
                features = cache.keep(observation, decision.encoded) if self.keep.features else None
                self.decisions.append(Steps(steps.episode, steps.step, columns, features))
        self._asked.clear()

    def record(self, step: Step) -> tuple[Mask, Mask]:
        """The envs whose episodes it has ended, and those of them that are in a terminal state."""
        terminated, truncated = self._log.step(step, before := self.running, self.episode)
        self.running = before & ~(terminated | truncated)
        if self.keep.steps:
            within_chunk = ~self.actor.due().numpy() & (self.actor.chunk > 1)
            self.running &= (self.lengths() < self.keep.steps) | within_chunk
        if (ended := before & ~self.running).any():
            self._log.end(ended, self.episode)
        return ended, terminated & ~truncated

    def rollout(self) -> Rollout:
        outcome, lengths = self._log.outcome(), self._log.length.tolist()
        if "stages" in outcome and self.keep.frames != "none":
            tasks = {task.name: task for task in self.env.tasks}
            own = [tasks[start.task] for start in self.starts]
            self._texts.label_stages(own, outcome["stages"].tolist(), lengths)
        decisions, frames = self._merged(self.decisions), self._merged(self.frames)
        self.clock.settle()
        return Rollout(
            list(self.starts),
            self.instructions,
            self.actor.source,
            outcome,
            decisions,
            frames,
            texts=self._texts.episodes(lengths),
        )

    def _steps(self, mask: Mask, **columns: dict[str, Tensor]) -> Steps:
        """Its indices are on the host until it is merged."""
        episode = self.episode[mask]
        return Steps(
            torch.from_numpy(episode), torch.from_numpy(self._log.length[episode]), columns
        )

    def _merged(self, parts: list[Steps]) -> Steps | None:
        if (steps := Steps.merge(parts)) is None:
            return None
        device = self.env.device
        return replace(steps, episode=send(steps.episode, device), step=send(steps.step, device))
