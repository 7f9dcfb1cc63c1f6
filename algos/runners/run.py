"""A training run that can be killed at any moment, and goes on as if it had not been.

All that a run has to remember is in one file, `checkpoints/latest.safetensors`, which is replaced
whole: the policy, the present stage's learner, and a TrainState. Metrics written after it are
dropped on resuming, and written again. Learners that shard their state add a file each.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

from algos.retry import Lost
from algos.supervised.trainer import StepLearner, fit
from algos.tracking import progress, signals
from algos.tracking.clock import Clock
from algos.tracking.folder import RunFolder
from algos.tracking.tensorboard_log import TensorBoardLog
from algos.tracking.wandb_log import WandbConfig, WandbLog
from algos.validation import Candidate
from sims.env import EnvConfig
from vla import checkpoint
from vla.config import build, dump
from vla.errors import HoneError, UnreachableError
from vla.files import read_json, write_json
from vla.policy import Tensors, nest, unnest

Log = Callable[[int, dict[str, float]], None]
"""Takes the steps done and their metrics, at a point where the run can be saved."""
_WARNINGS = {
    "faults": "episodes were left out, for a simulator or robot fault or a reward not finite",
    "skipped": "gradient steps were left out, because the loss was not finite",
    "kl_undone": "update was taken back, because it went beyond algo.kl.undo",
    "lost": "episodes were lost with their node before they could be learned from",
    "unreadable": "frames were left out, because the critic's reply could not be read",
}
"""Metrics that a person is told of, the first time that they are not zero."""


class Stateful(Protocol):
    def state_dict(self) -> Tensors: ...

    def load_state_dict(self, state: Tensors) -> None: ...


class Checkpointable(Protocol):
    """What holds the policy, and the present stage's learner."""

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        """Write the policy. Unless `beside` is None, write that and the learner's state too."""
        ...

    def resume(self) -> Tensors:
        """Give the learner its saved state. Returns what was saved beside it."""
        ...


@dataclass
class TrainState:
    """A run's progress. Checkpoints hold it in their notes, as "ledger"."""

    finished: dict[str, Any] = field(default_factory=dict)
    """Each stage that is over, with its result."""
    step: int = 0
    """Of the stage that is not."""
    episodes: int = 0
    env_steps: int = 0
    wall_seconds: float = 0.0
    seconds: dict[str, float] = field(default_factory=dict)
    metrics_size: int = 0
    candidates: list[Candidate] = field(default_factory=list)
    """The checkpoints that have been validated."""


def checkpoint_path(folder: Path, name: str) -> Path:
    return folder / checkpoint.FOLDER / f"{name}.safetensors"


def read_latest(folder: Path) -> tuple[checkpoint.Checkpoint, TrainState] | None:
    """What the run in `folder` has saved, if anything."""
    if not (latest := checkpoint_path(folder, "latest")).exists():
        return None
    try:
        saved = checkpoint.read(latest)
        return saved, _train_state(saved.notes, latest)
    except HoneError as error:
        raise cannot_resume(str(error)) from error


def cannot_resume(cause: str) -> HoneError:
    return HoneError(
        f"{cause}\nThis run cannot resume without that file. Begin again with another "
        "out=, and with checkpoint= if the run has an intact one."
    )


def read_trained(path: str, *, tensors: bool = True) -> checkpoint.Checkpoint:
    """The checkpoint at `path`, with a word to the user if its run has further to go."""
    saved = checkpoint.read(path, tensors=tensors)
    if not has_finished(saved, "rl"):
        progress.say(f"{saved.path} is of a run that has not finished.")
    return saved


def has_finished(saved: checkpoint.Checkpoint, stage: str) -> bool:
    """Whether its run had. A checkpoint of a policy alone was exported as finished work."""
    return "ledger" not in saved.notes or stage in build(TrainState, saved.notes["ledger"]).finished


def _train_state(notes: Mapping[str, Any], file: Path) -> TrainState:
    return build(TrainState, notes.get("ledger"), f"{file}: ledger")


def _policy_notes(file: Path) -> Mapping[str, Any]:
    return checkpoint.read(file, tensors=False).notes


class RunSettings(Protocol):
    """The keys that every training job has."""

    wandb: WandbConfig
    tensorboard: bool
    save_seconds: float


class Run:
    def __init__(
        self,
        folder: RunFolder,
        config: RunSettings,
        began: float,
        sim: EnvConfig | None = None,
        read_notes: Callable[[Path], Mapping[str, Any]] = _policy_notes,
    ) -> None:
        """`began` is the command's start, by `time.monotonic`. Every checkpoint names `sim`."""
        self._wandb, self._read_notes = WandbLog(config.wandb, folder), read_notes
        self._tensorboard = TensorBoardLog(config.tensorboard, folder)
        self.folder, self._save_seconds = folder, config.save_seconds
        self.notes: dict[str, Any] = {"sim": dump(sim, EnvConfig)} if sim else {}
        self.state = self._saved_state()
        if checkpoint_path(folder.path, "latest").exists():
            progress.say(f"Resuming {folder.path}")
        self.summary: dict[str, Any] | None = None
        self.clock = Clock(self.state.seconds)
        self._unreported = dict(_WARNINGS)
        self._origin, self._saved = began - self.state.wall_seconds, time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tensorboard.close(self.summary)
        self._wandb.close(self.summary)

    def rewind(self) -> None:
        """Go back to the last save, in all but the time that has been spent."""
        self.state = replace(self._saved_state(), seconds=self.state.seconds)

    @property
    def wall_seconds(self) -> float:
        """Over every command that has worked on the run, but for work that a kill lost."""
        return time.monotonic() - self._origin

    def pending(self, stage: str) -> bool:
        return stage not in self.state.finished

    @contextmanager
    def progress(
        self,
        model: Checkpointable,
        stage: str,
        steps: int,
        note: str,
        *,
        at_most: bool = False,
        in_episodes: bool = False,
        **beside: Stateful,
    ) -> Iterator[Log]:
        """For a stage's loop, which begins at `state.step`: its logging, saving and progress bar.

        `note` formats the metrics for the bar. Whatever is `beside` the learner is saved and
        resumed with it. With `in_episodes`, the bar counts kept episodes, up to `steps`.
        """
        state = self.state
        if state.step:
            saved = model.resume()
            for name, other in beside.items():
                other.load_state_dict(unnest(name, saved))

        def save() -> None:
            parts = [nest(name, other.state_dict()) for name, other in beside.items()]
            self._save(model, {k: v for part in parts for k, v in part.items()})

        def position() -> int:
            return state.episodes if in_episodes else state.step

        def log(step: int, metrics: dict[str, float]) -> None:
            state.step = step
            self._log(stage, metrics)
            advance(position(), note.format_map(_Figures(metrics)).replace("nan%", "unknown"))
            if stop or time.monotonic() - self._saved >= self._save_seconds:
                save()
            signals.raise_if_stopped()

        bar = progress.bar(stage, steps, position(), at_most=at_most)
        with bar as advance, signals.deferred(Lost) as stop:
            try:
                yield log
            except UnreachableError as error:
                save()
                raise UnreachableError(
                    f"{error}\nThe run is saved at step {state.step}. The same command resumes."
                ) from error

    def fit(
        self, model: Checkpointable, stage: str, learner: StepLearner | None, note: str
    ) -> None:
        """A stage of supervised training, if there is a learner."""
        if learner:
            with self.progress(model, stage, learner.config.steps, note) as log:
                for step, metrics in fit(learner, self.state.step):
                    log(step, metrics)

    def complete(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Write the summary, which marks the run as finished."""
        write_json(self.folder.path / "summary.json", summary)
        self.summary = summary
        return summary

    def save_soon(self) -> None:
        """After the present step, however recent the last save."""
        self._saved = -math.inf

    def finish(self, model: Checkpointable, stage: str, result: object = None) -> None:
        self.state.finished[stage], self.state.step = result, 0
        self._save(model, None)

    def export(self, model: Checkpointable, name: str) -> None:
        """Save the policy alone."""
        model.save(checkpoint_path(self.folder.path, name), self.notes, None)

    def _saved_state(self) -> TrainState:
        state = TrainState()
        if (latest := checkpoint_path(self.folder.path, "latest")).exists():
            try:
                state = _train_state(self._read_notes(latest), latest)
            except HoneError as error:
                raise cannot_resume(str(error)) from error
        for partial in (self.folder.path / checkpoint.FOLDER).glob(".tmp*"):
            partial.unlink(missing_ok=True)  # What a kill leaves of safetensors' writing.
        self.folder.rewind(state.metrics_size)
        self._tensorboard.rewind()
        return state

    def _log(self, stage: str, metrics: dict[str, float]) -> None:
        state = self.state
        if "episodes" in metrics:
            state.episodes += int(metrics["episodes"])
            state.env_steps += int(metrics["env_steps"])
            metrics |= {"total_episodes": state.episodes, "total_env_steps": state.env_steps}
        row = {"stage": stage, "step": state.step, "seconds": round(self.wall_seconds, 2)}
        state.metrics_size = self.folder.log(row | metrics)
        self._tensorboard.log(row | metrics)
        self._wandb.log(stage, state.step, metrics)
        for name in [name for name in self._unreported if metrics.get(name)]:
            warning = f"{metrics[name]:.0f} {self._unreported.pop(name)}"
            progress.say(f'{warning}. For any more, see "{name}" in metrics.jsonl.')

    def _save(self, model: Checkpointable, beside: Tensors | None) -> None:
        self.state.wall_seconds = self.wall_seconds
        notes = self.notes | {"ledger": dump(self.state, TrainState)}
        model.save(checkpoint_path(self.folder.path, "latest"), notes, beside)
        self._saved = time.monotonic()


def earlier_summary(folder: RunFolder) -> dict[str, Any] | None:
    """The summary of a policy's run that needs no more work."""
    if not (file := folder.path / "summary.json").exists():
        return None
    progress.say(f"{folder.path} has finished already. To train further, use it as checkpoint=.")
    return dict(read_json(file))


class _Figures(dict[str, float]):
    def __missing__(self, name: str) -> float:
        return float("nan")
