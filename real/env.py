"""A robot as an Env: a batch of one, in real time, judged by its operator."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.tracking.progress import say
from algos.twin.targets import Targets
from real.body import Body
from real.link import Interrupted, Link
from real.pilot import Pilot, newly_said
from real.reel import LiveCritic, Reel
from real.safety import Status
from sims.env import Env, Step, TaskInfo, require_chunk, rows_to_reset
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.errors import UnreachableError
from vla.observation import Observation

Phase = Literal["practice", "on-policy", "evaluation", "teleoperation", "deployment"]
"""In an evaluation and on-policy, a takeover ends the episode as a failure."""
Outcome = Literal["success", "failure", "time", "fault"]
_VERDICTS = ("discard", "failure", "success", "reset")
_CURVE = 400
"""The latest episodes, for the console's curves."""
LATE, _FAULTS = 0.02, 5


@dataclass(frozen=True)
class Rules:
    tasks: Sequence[TaskInfo]
    max_steps: int
    verdict_seconds: float


class RobotEnv(Env):
    """The operator's success pays 1. A stop is a failure, and a hold or a discard is a fault."""

    num_envs, device = 1, torch.device("cpu")

    def __init__(self, body: Body, link: Link, pilot: Pilot, rules: Rules) -> None:
        self.spec, self.tasks, self.max_steps = body.spec, rules.tasks, rules.max_steps
        self._body, self._link, self._pilot, self._rules = body, link, pilot, rules
        self.critic: LiveCritic | None = None
        self.targets: Targets | None = None
        """A start that is one of these is shown to whoever lays out the scene."""
        self._places: list[dict[str, Any]] = []
        self.lateness: list[float] = []
        """Of each step but an episode's first, in seconds."""
        self._phase: Phase = "deployment"
        self._store: EpisodeStore | None = None
        self._reel = Reel.blank(self.spec, self.tasks[0].instruction)
        self._began, self.running, self._busy = Status(), False, threading.RLock()
        self._still, self._judged = np.zeros(self.spec.action_size), True
        self._faults = 0
        self._taken: list[bool] = []
        self._curve: list[tuple[bool, float]] = []
        pilot.waiting = self._tell

    @contextmanager
    def phase(self, phase: Phase, store: EpisodeStore | None) -> Iterator[None]:
        """Each episode that ends soundly is in `store` before its last step returns."""
        before = self._phase, self._store, self._curve
        self._phase, self._store = phase, store
        count = len(store) if store else 0
        kept = [store.read(n, ()) for n in range(max(count - _CURVE, 0), count)] if store else []
        self._curve = [Reel.point(episode) for episode in kept]
        try:
            yield
        finally:
            self._phase, self._store, self._curve = before

    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        if not rows_to_reset(self, starts, mask):
            return
        (start,), body, by_hand = starts, self._body, self._phase == "teleoperation"
        words = next(task.instruction for task in self.tasks if task.name == start.task)
        with self._busy:
            self._reel.instruction = start.instruction or words  # For whoever lays out the scene.
            self._places = self.targets.guide(start.layout) if self.targets else []
            self._began, sensed = self._pilot.reset(start, by_hand=by_hand)
            self._places = []
            self._reel = Reel(
                start, self._reel.instruction, body.state(sensed), body.frames(sensed)
            )
            self._still = body.stay(sensed)
            self.running = self._judged = True
            self._tell("")

    def step(self, actions: Tensor) -> Step:
        require_chunk(self, actions)
        count, reel = actions.shape[1], self._reel
        first = len(reel)
        outcome: Outcome | None = None
        with self._busy:
            for action in actions[0].float().cpu().numpy():
                if self.running and (outcome := self._step_once(action)):
                    self._end(outcome)
        ran = len(reel) - first
        self._taken = reel.taken[first:] + [False] * (count - ran)
        last = (torch.arange(count) == ran - 1)[None]

        def padded(rows: list[NDArray[np.float32]], size: int) -> Tensor:
            whole = np.zeros((1, count, size), np.float32)
            whole[0, :ran] = np.reshape(rows, (ran, size))
            return torch.from_numpy(whole)

        success = last & (outcome == "success")
        return Step(
            ran=(torch.arange(count) < ran)[None],
            executed=padded(reel.actions[first:], self.spec.action_size),
            state=padded(reel.states[first + 1 :], self.spec.state_size),
            reward=success.float(),
            success=success,
            terminated=last & (outcome in ("success", "failure")),
            truncated=last & (outcome in ("time", "fault")),
            fault=torch.tensor([outcome == "fault"]),
        )

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        reel, rows = self._reel, int(mask is None or mask[0])
        frames = reel.frames[-1] if images else {}
        return Observation(
            {name: torch.tensor(frame)[None][:rows] for name, frame in frames.items()},
            torch.tensor(reel.states[-1])[None][:rows],
            [reel.instruction] * rows,
        )

    def taken_over(self) -> Tensor:
        return torch.tensor([self._taken])

    def unjudged(self) -> Tensor:
        return torch.tensor([not self._judged])

    def still(self) -> Tensor:
        """[A]: the action that asks for nothing new."""
        action = self._still.copy()
        action[: len(self._body.robot.axes) * self._body.robot.cartesian] = 0
        return torch.from_numpy(self._body.from_robot(action))

    def ask(self, what: str) -> None:
        """Wait for the operator to press Reset."""
        self._pilot.ask(what)

    def timing(self) -> dict[str, float]:
        """Of the steps that this process has made."""
        if not len(late := np.array(self.lateness)):
            return {}
        share, slowest = float((late > LATE).mean()), float(np.quantile(late, 0.99))
        return {"ticks": len(late), "late_share": share, "late_p99_ms": 1000 * slowest}

    def close(self) -> None:
        self._pilot.closed = True
        with self._busy:  # Another thread may be in the middle of a step.
            if self.critic:
                self.critic.close()
            self._tell("the run has ended")
            self._link.close()

    def _step_once(self, action: NDArray[np.float32]) -> Outcome | None:
        body, reel = self._body, self._reel
        try:
            beat = self._pilot.step(body.to_robot(action))
            while self._waits(beat.status):  # Stored, it would teach the policy to freeze.
                beat = self._pilot.step(body.to_robot(action))
        except Interrupted as error:
            reel.add(np.zeros_like(action), reel.states[-1], reel.frames[-1], taken=False)
            return self._spoil(str(error))
        status, sensed = beat.status, beat.sensed
        self.lateness += [beat.late] * bool(len(reel))
        self._still, taken = np.array(status.executed), status.taken_over
        taken |= self._phase == "teleoperation"
        reel.add(body.from_robot(self._still), body.state(sensed), body.frames(sensed), taken=taken)
        if status.guard != self._began.guard:
            return self._spoil("the safety node was restarted")
        word = newly_said(self._began.said, status, _VERDICTS)
        if word == "discard":
            return "fault"
        if status.stops > self._began.stops:
            return "failure"
        if status.spoiled or status.upsets > self._began.upsets:
            return self._spoil(status.spoiled or "the arm was held between two steps")
        if status.taken_over and self._phase in ("evaluation", "on-policy"):
            return "failure"
        if not word and ((done := self._seems_done()) or len(reel) >= self.max_steps):
            self._tell("was that a success?")
            word = self._pilot.hear(self._began, _VERDICTS, self._rules.verdict_seconds)
            word, self._judged = word or "reset", bool(word) or not done
        outcomes: dict[str | None, Any] = {"discard": "fault", "reset": "time"}
        return outcomes.get(word, word)

    def _waits(self, status: Status) -> bool:
        quiet = status.said == self._began.said and status.upsets == self._began.upsets
        return status.idle and quiet and self._phase not in ("evaluation", "on-policy")

    def _seems_done(self) -> bool:
        if not self.critic:
            return False
        progress, done = self.critic.look(self._reel)
        if progress != self._reel.progress:
            self._reel.progress = progress
            self._tell("")
        return done and self._phase in ("practice", "on-policy", "deployment")

    def _spoil(self, why: str) -> Outcome:
        say(f"This episode is left out: {why}.")
        return "fault"

    def _end(self, outcome: Outcome) -> None:
        self.running = False
        if self.critic:
            self.critic.forget()
        if outcome != "fault":
            episode = self._reel.episode(success=outcome == "success", ended=outcome != "time")
            if self._store is not None:  # The critic's word is no verdict.
                self._store.append(episode if self._judged else replace(episode, success=None))
            self._curve = [*self._curve[1 - _CURVE :], Reel.point(episode)]
        self._tell("the episode is over")
        self._faults = self._faults + 1 if outcome == "fault" else 0
        if self._faults >= _FAULTS:
            raise UnreachableError(
                f"{_FAULTS} episodes in a row were held up or discarded. Check the robot with "
                "hone doctor."
            )

    def _tell(self, doing: str) -> None:
        """With nothing else, it is playing."""
        self._link.tell(
            {
                "phase": self._phase,
                "doing": doing,
                "instruction": self._reel.instruction,
                "episode": len(self._store) if self._store is not None else len(self._curve),
                "progress": self._reel.progress,
                "curve": self._curve,
                "places": self._places,
            }
        )
