"""The rollout loop: an episode from each start. Training, evaluation and recording all use it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from typing import Literal

import torch
from torch import Tensor

from algos.feature_cache import FeatureCache
from algos.rollout.actors import AcceptsIntervention, ActorProtocol, PendingDecision
from algos.rollout.batch import Rollout, Steps
from algos.rollout.history import ObservationHistory
from algos.rollout.texts import TextLog
from algos.tracking.clock import Clock
from sims.env import Env, HasOperator, HasStages, MayLackLabels, Step
from vla.data.start import Start
from vla.observation import Observation

Bootstrap = Literal["never", "timeout", "always"]
Frames = Literal["none", "decisions", "all"]
Watcher = Callable[[Tensor, Tensor], None]
"""Called with the envs that have moved or begun (bool [B]), and each env's episode number [B]."""
Collect = Callable[[Sequence[Start]], Rollout]
"""`roll_out`, here or on Ray."""
_FLAGS = ("success", "at_end", "terminated", "fault")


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
            watch(begun, buffer.episode)
        running = buffer.running
        record = running & (keep.frames == "all")
        if keep.stride > 1:
            record &= buffer.outcome["length"][buffer.episode] % keep.stride == 0
        buffer.request(decide=running & actor.due(), record=record)
        yield
        buffer.receive()
        if not running.any():
            return
        step = buffer.history.step(actor.take(stride), running)
        buffer.record(step)
        if (
            with_operator
            and with_operator.taken_over().any()
            and isinstance(actor, AcceptsIntervention)
        ):
            actor.intervened(step.executed[:, -1])
        if watch:
            watch(running, buffer.episode)
        ended = running & ~buffer.running
        bootstrapped = ended & (keep.bootstrap != "never")
        if keep.bootstrap == "timeout":
            bootstrapped &= step.truncated.any(1) | ~step.terminated.any(1)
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
        count, time = len(starts), env.max_steps + actor.chunk
        with env.device:
            self.running = torch.zeros(env.num_envs, dtype=torch.bool)
            self.episode = torch.zeros(env.num_envs, dtype=torch.long)
            self.outcome = {
                "length": torch.zeros(count, dtype=torch.long),
                "actions": torch.zeros(count, time, env.spec.action_size),
                "states": torch.zeros(count, time + 1, env.spec.state_size),
                "rewards": torch.zeros(count, time),
            } | {flag: torch.zeros(count, dtype=torch.bool) for flag in _FLAGS}
        self._may_lack_labels = env if isinstance(env, MayLackLabels) else None
        if self._may_lack_labels:
            self.outcome["unjudged"] = torch.zeros_like(self.outcome["success"])
        self._staged = env if isinstance(env, HasStages) and env.has_stages else None
        if self._staged:
            self.outcome["stages"] = self.episode.new_zeros(count, env.max_steps + 1)
        self.history = ObservationHistory(env, actor.history, clock)
        self.instructions: list[str] = []
        self.decisions: list[Steps] = []
        self.frames: list[Steps] = []
        self._texts = TextLog(count)
        self._asked: list[tuple[PendingDecision, Observation, Steps]] = []

    def restart(self) -> Tensor:
        """Give idle envs the next starts, and say which got one."""
        begun = len(self.instructions)
        idle = ~(self.running | (self.actor.together and self.running.any()))
        mask = idle & (idle.cumsum(0) <= len(self.starts) - begun)
        rows = mask.nonzero()[:, 0]
        if len(rows):
            starts = self.starts[begun : begun + len(rows)]
            with self.clock("physics"):
                self.env.reset(starts, mask)
                first = self.env.observe(mask, images=False)
            self.history.begin(mask)
            self.actor.begin(rows, starts)
            self.episode[rows] = begun + torch.arange(len(rows), device=rows.device)
            self.outcome["states"][self.episode[rows], 0] = first.state
            self.instructions += first.instructions
            self.running = self.running | mask
        return mask

    def request(self, *, decide: Tensor, record: Tensor) -> None:
        """Render the envs of either mask, and have the actor decide for those of `decide`."""
        mask = decide | record
        if not mask.any():
            return
        observation = self.history.observe(mask)
        if self.keep.frames != "none":
            self.frames.append(self._steps(mask, images=observation.images))
            self._texts.observed(self.frames[-1], observation.instructions)
        if not decide.any():
            return
        if not torch.equal(decide, mask):
            observation = observation[decide[mask].nonzero()[:, 0]]
        with self.clock("inference"):
            pending = self.actor.decide(decide.nonzero()[:, 0], observation)
        if pending:
            seen = {"privileged": self.env.privileged()[decide]} if self.keep.decisions else {}
            self._asked.append((pending, observation, self._steps(decide, seen=seen)))

    def receive(self) -> None:
        """Take in the decisions that `request` has asked for."""
        for pending, observation, steps in self._asked:
            with self.clock("inference"):
                decision = pending()
            if decision.sample.subtasks:
                self._texts.planned(steps, decision.sample.subtasks)
            if self.keep.decisions:
                sample, cache = decision.sample, self.keep.cache or FeatureCache()
                seen = {"log_prob": sample.log_prob, **steps.columns["seen"]}
                columns = {"trace": sample.trace, "seen": seen}
                if self.keep.observations:
                    columns["images"] = observation.images
                features = cache.keep(observation, decision.encoded) if self.keep.features else None
                self.decisions.append(replace(steps, columns=columns, features=features))
        self._asked.clear()

    def record(self, step: Step) -> None:
        rows, outcome = self.running, self.outcome
        episode = self.episode[rows]
        within = torch.arange(step.ran.shape[1], device=rows.device)
        time = outcome["length"][episode, None] + within
        outcome["actions"][episode[:, None], time] = step.executed[rows]
        outcome["states"][episode[:, None], time + 1] = step.state[rows]
        outcome["rewards"][episode[:, None], time] = step.reward[rows]
        outcome["length"][episode] += step.ran[rows].sum(1)
        outcome["success"][episode] |= step.success[rows].any(1)
        last = within == step.ran[rows].sum(1, keepdim=True) - 1
        outcome["at_end"][episode] = (step.success[rows] & last).any(1)
        outcome["terminated"][episode] |= step.terminated[rows].any(1)
        outcome["fault"][episode] |= step.fault[rows]
        if self._may_lack_labels:
            outcome["unjudged"][episode] = self._may_lack_labels.unjudged()[rows]
        if self._staged:
            outcome["stages"][episode] = self._staged.stage_history()[rows]
        self.running = rows & ~(step.terminated | step.truncated).any(1)
        if self.keep.steps:
            within_chunk = ~self.actor.due() & (self.actor.chunk > 1)
            self.running &= (outcome["length"][self.episode] < self.keep.steps) | within_chunk

    def rollout(self) -> Rollout:
        if self._staged and self.keep.frames != "none":
            tasks = {task.name: task for task in self.env.tasks}
            self._texts.label_stages([tasks[start.task] for start in self.starts], self.outcome)
        return Rollout(
            list(self.starts),
            self.instructions,
            self.actor.source,
            self.outcome,
            Steps.merge(self.decisions),
            Steps.merge(self.frames),
            texts=self._texts.episodes(self.outcome),
        )

    def _steps(self, mask: Tensor, **columns: dict[str, Tensor]) -> Steps:
        episode = self.episode[mask]
        return Steps(episode, self.outcome["length"][episode], columns)
