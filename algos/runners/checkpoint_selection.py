"""Which of a run's checkpoints becomes `final`. Their scores are kept in its ledger."""

import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algos.runners.run import Loop, Run, cannot_resume, checkpoint_path
from algos.tracking.progress import say
from algos.validation import Candidate, ValidationScores, best, exceeds
from vla.files import atomic

_RL = "rl-step"
_CLEARLY = 2.0
"""Standard errors."""
MISALIGNED = (
    "The return has risen while success has fallen, so the reward favours something other than "
    "the task. Check the reward, and whether ending an episode by a success forfeits later rewards."
)


@dataclass(frozen=True)
class CheckpointSelection:
    run: Run
    export: Callable[[str], None]
    """Saves the present policy under that name."""
    validate: Callable[[str], ValidationScores] | None
    """Measures the present policy, which has been saved under that name. None chooses the last."""

    def consider(self, name: str, *, is_start: bool = False) -> dict[str, float]:
        """Validate the present policy, which is saved as `name`, if that is yet to be done."""
        known = self.run.ledger.candidates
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
        if not self.validate or any(one.name == name for one in self.run.ledger.candidates):
            return {}
        self.discard(but=self.chosen)
        self.export(name)
        return self.consider(name)

    def along(self, loop: Loop, steps: Collection[int]) -> Loop:
        """`loop`, with a validation after each of `steps`."""

        def validated(first: int) -> Iterator[tuple[int, dict[str, float]]]:
            for done, metrics in loop(first):
                yield done, metrics | (self.consider_step(done) if done in steps else {})

        return validated

    @property
    def chosen(self) -> str | None:
        known = self.run.ledger.candidates
        return best(known).name if known else None

    @property
    def is_last(self) -> bool:
        """Whether the final policy has the weights that training ended with."""
        return self.chosen in (None, *(one.name for one in self.run.ledger.candidates[-1:]))

    def write_final(self) -> None:
        if (name := self.chosen) is None:
            self.export("final")
            return
        if not self._path(name).is_file():
            raise cannot_resume(f"{self._path(name)}, the run's best checkpoint, is missing.")
        with atomic(self._path("final")) as partial:
            shutil.copyfile(self._path(name), partial)
        say(verdict(self.summary()["validation"]))

    def discard(self, but: str | None = None) -> None:
        for file in self._path("final").parent.glob(f"{_RL}*.safetensors"):
            if file.stem != but:
                file.unlink(missing_ok=True)

    def summary(self) -> dict[str, Any]:
        if not (known := self.run.ledger.candidates):
            return {}
        start = next((one.name for one in known if one.is_start), None)
        found: dict[str, Any] = {
            "measure": "success" if "held_out" in known[0].scores.metrics else "action_error",
            "start": start,
            "chosen": self.chosen,
            "is_last": self.is_last,
            "checkpoints": {one.name: one.scores.metrics for one in known},
        }
        if found["measure"] == "success":
            found["episodes"] = len(known[0].scores.values)
        return {"validation": found}

    def _path(self, name: str) -> Path:
        return checkpoint_path(self.run.folder.path, name)


def verdict(validation: dict[str, Any]) -> str:
    """What was chosen and by what measure, from that part of a summary."""
    chosen, metrics = validation["chosen"], validation["checkpoints"][validation["chosen"]]
    if validation["measure"] == "success":
        figure = f"{metrics['held_out']:.1%} of {validation['episodes']} validation episodes"
    else:
        figure = f"an action error of {metrics['validation_error']:.3f} on held-out data"
    words = f"The final policy is the checkpoint {chosen}, with {figure}."
    if not validation["is_last"]:
        words = f"Nothing beat the start. {words}" if chosen == validation["start"] else words
        words += " The last weights are in checkpoints/latest.safetensors."
    if validation["measure"] != "success":
        words += " That error is not success, which needs a simulator or a robot to measure."
    return words


def _is_misaligned(now: ValidationScores, before: ValidationScores) -> bool:
    rose = exceeds(now.returns, before.returns, _CLEARLY)
    return rose and exceeds(before.values, now.values, _CLEARLY)
