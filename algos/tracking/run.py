"""A training run that can be killed at any moment, and goes on as if it had not been.

All that a run has to remember is in one file, `checkpoints/latest.safetensors`, which is replaced
whole: the policy, the present stage's learner, and a ledger. Metrics written after it are dropped
on resuming, and written again.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from algos.tracking import progress, signals
from algos.tracking.clock import Clock
from algos.tracking.folder import RunFolder
from algos.tracking.wandb_log import WandbLog
from vla import checkpoint
from vla.config import build, dump
from vla.errors import HoneError
from vla.policy import Policy, Tensors, nest, unnest

Loop = Callable[[int], Iterator[tuple[int, dict[str, float]]]]
"""Given the steps already done, it yields the steps done and metrics whenever it could be saved."""
_TROUBLES = {
    "faults": "episodes were left out, for a fault in the simulator or a reward not finite",
    "skipped": "gradient steps were left out, because the loss was not finite",
    "kl_undone": "update was taken back, because it went beyond algo.kl.undo",
}
"""Metrics that a person is told of, the first time that they are not zero."""


class Stateful(Protocol):
    def state_dict(self) -> Tensors: ...

    def load_state_dict(self, state: Tensors) -> None: ...


class Beside:
    """A learner's state with another's beside it, under `name`."""

    def __init__(self, learner: Stateful, name: str, other: Stateful) -> None:
        self._learner, self._name, self._other = learner, name, other

    def state_dict(self) -> Tensors:
        return self._learner.state_dict() | nest(self._name, self._other.state_dict())

    def load_state_dict(self, state: Tensors) -> None:
        self._other.load_state_dict(unnest(self._name, state))
        self._learner.load_state_dict(state)


@dataclass
class Ledger:
    finished: dict[str, Any] = field(default_factory=dict)
    """Each stage that is over, with its result."""
    step: int = 0
    """Of the stage that is not."""
    episodes: int = 0
    env_steps: int = 0
    wall_seconds: float = 0.0
    seconds: dict[str, float] = field(default_factory=dict)
    metrics_size: int = 0


def checkpoint_path(folder: RunFolder, name: str) -> Path:
    return folder.path / checkpoint.FOLDER / f"{name}.safetensors"


def read_trained(path: str, *, tensors: bool = True) -> checkpoint.Checkpoint:
    """The checkpoint at `path`, with a word to the user if its run has further to go."""
    saved = checkpoint.read(path, tensors=tensors)
    if not has_finished(saved, "rl"):
        progress.say(f"{saved.path} is of a run that has not finished.")
    return saved


def has_finished(saved: checkpoint.Checkpoint, stage: str) -> bool:
    """Whether its run had. A checkpoint of a policy alone was exported as finished work."""
    return "ledger" not in saved.notes or stage in build(Ledger, saved.notes["ledger"]).finished


class Run:
    def __init__(
        self,
        folder: RunFolder,
        new_policy: Callable[[], Policy],
        notes: Mapping[str, Any],
        wandb: WandbLog,
        *,
        save_seconds: float,
        began: float,
    ) -> None:
        """`notes` go into every checkpoint. `began` is the command's start, by `time.monotonic`."""
        self.folder, self._notes, self._save_seconds = folder, dict(notes), save_seconds
        if (latest := checkpoint_path(folder, "latest")).exists():
            try:
                saved = checkpoint.read(latest)
                self.ledger = build(Ledger, saved.notes.get("ledger"), f"{latest}: ledger")
            except HoneError as error:
                raise HoneError(
                    f"{error}\nThis run cannot resume without that file. Begin again with another "
                    "out=, and with checkpoint= if the run has a sound one."
                ) from error
            self.policy, self._state = saved.policy(), saved.state
            progress.say(f"Resuming {folder.path}")
        else:
            self.policy, self._state, self.ledger = new_policy(), {}, Ledger()
        for litter in latest.parent.glob(".tmp*"):  # What a kill leaves of safetensors' writing.
            litter.unlink()
        folder.rewind(self.ledger.metrics_size)
        self.clock = Clock(self.ledger.seconds)
        self._wandb, self._unreported = wandb, dict(_TROUBLES)
        self._origin, self._saved = began - self.ledger.wall_seconds, time.monotonic()

    @property
    def wall_seconds(self) -> float:
        """Over every command that has worked on the run, but for work that a kill lost."""
        return time.monotonic() - self._origin

    @property
    def resumed_bytes(self) -> int:
        """Of the learner's state that is waiting to be taken up."""
        return sum(tensor.nbytes for tensor in self._state.values())

    def pending(self, stage: str) -> bool:
        return stage not in self.ledger.finished

    def follow(self, stage: str, steps: int, learner: Stateful, loop: Loop, note: str) -> None:
        """Run `loop` to its end, logging and saving. `note` formats its metrics for the bar."""
        ledger = self.ledger
        if ledger.step:
            learner.load_state_dict(self._state)
        self._state = {}
        with progress.bar(stage, steps, ledger.step) as advance, signals.deferred() as stop:
            for done, metrics in loop(ledger.step):
                ledger.step = done
                self._log(stage, metrics)
                advance(ledger.step, note.format_map(_Figures(metrics)))
                if stop or time.monotonic() - self._saved >= self._save_seconds:
                    self._save(learner.state_dict())
                if stop:
                    break

    def finish(self, stage: str, result: object = None) -> None:
        self.ledger.finished[stage], self.ledger.step = result, 0
        self._save({})

    def export(self, name: str) -> None:
        """Save the policy alone."""
        checkpoint.save(self.policy, checkpoint_path(self.folder, name), self._notes)

    def _log(self, stage: str, metrics: dict[str, float]) -> None:
        ledger = self.ledger
        if "episodes" in metrics:
            ledger.episodes += int(metrics["episodes"])
            ledger.env_steps += int(metrics["env_steps"])
            metrics |= {"total_episodes": ledger.episodes, "total_env_steps": ledger.env_steps}
        row = {"stage": stage, "step": ledger.step, "seconds": round(self.wall_seconds, 2)}
        ledger.metrics_size = self.folder.log(row | metrics)
        self._wandb.log(stage, ledger.step, metrics)
        for name in [name for name in self._unreported if metrics.get(name)]:
            trouble = f"{metrics[name]:.0f} {self._unreported.pop(name)}"
            progress.say(f'{trouble}. For any more, see "{name}" in metrics.jsonl.')

    def _save(self, state: Tensors) -> None:
        self.ledger.wall_seconds = self.wall_seconds
        notes = self._notes | {"ledger": dump(self.ledger, Ledger)}
        checkpoint.save(self.policy, checkpoint_path(self.folder, "latest"), notes, state)
        self._saved = time.monotonic()


class _Figures(dict[str, float]):
    def __missing__(self, name: str) -> float:
        return float("nan")
