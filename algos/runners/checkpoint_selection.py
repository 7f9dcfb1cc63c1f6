"""Which of a run's checkpoints becomes `final`. Their scores are kept in its TrainState."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algos.runners.run import Run, cannot_resume, checkpoint_path
from algos.tracking.progress import say
from algos.validation import MISALIGNED, Candidate, ValidationScores, best, describe_choice, exceeds
from vla.files import atomic

_RL = "rl-step"
_CLEARLY = 2.0
"""Standard errors."""


@dataclass(frozen=True)
class CheckpointSelection:
    run: Run
    export: Callable[[str], None]
    """Saves the present policy under that name."""
    validate: Callable[[str], ValidationScores] | None
    """Measures the present policy, which has been saved under that name. None chooses the last."""

    def consider(self, name: str, *, is_start: bool = False) -> dict[str, float]:
        """Validate the present policy, which is saved as `name`, if that is yet to be done."""
        known = self.run.state.candidates
        if not self.validate or any(one.name == name for one in known):
            return {}
        with self.run.clock("validation"):
            scores = self.validate(name)
        metrics = dict(scores.metrics)
        if any(_is_misaligned(scores, one.scores) for one in known):
            say(MISALIGNED)
            metrics["reward_misaligned"] = True
        known.append(Candidate(name, scores, is_start))
        self.run.save_soon()
        return metrics

    def consider_step(self, step: int) -> dict[str, float]:
        """The same during RL, whose checkpoints are kept only while they may yet be chosen."""
        name = f"{_RL}{step}"
        if not self.validate or any(one.name == name for one in self.run.state.candidates):
            return {}
        self.discard(but=self.chosen)
        self.export(name)
        return self.consider(name)

    @property
    def chosen(self) -> str | None:
        known = self.run.state.candidates
        return best(known).name if known else None

    @property
    def is_last(self) -> bool:
        """Whether the final policy has the weights that training ended with."""
        return self.chosen in (None, *(one.name for one in self.run.state.candidates[-1:]))

    def write_final(self) -> None:
        if (name := self.chosen) is None:
            self.export("final")
            return
        if not self._path(name).is_file():
            raise cannot_resume(f"{self._path(name)}, the run's best checkpoint, is missing.")
        with atomic(self._path("final")) as partial:
            shutil.copyfile(self._path(name), partial)
        say(describe_choice(selection_summary(self.run.state.candidates)))

    def discard(self, but: str | None = None) -> None:
        for file in self._path("final").parent.glob(f"{_RL}*.safetensors"):
            if file.stem != but:
                file.unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return checkpoint_path(self.run.folder.path, name)


def selection_summary(known: Sequence[Candidate]) -> dict[str, Any]:
    """The summary's `validation`."""
    found: dict[str, Any] = {
        "measure": "success" if "held_out" in known[0].scores.metrics else "action_error",
        "start": next((one.name for one in known if one.is_start), None),
        "chosen": best(known).name,
        "is_last": best(known).name == known[-1].name,
        "checkpoints": {one.name: one.scores.metrics for one in known},
    }
    if found["measure"] == "success":
        found["episodes"] = len(known[0].scores.values)
    return found


def _is_misaligned(now: ValidationScores, before: ValidationScores) -> bool:
    rose = exceeds(now.returns, before.returns, _CLEARLY)
    return rose and exceeds(before.values, now.values, _CLEARLY)
