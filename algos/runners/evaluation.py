"""A training run's evaluations on the test starts. No policy is evaluated twice."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from algos.evaluation import Evaluation, coverage, describe, table
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import TrainSimConfig
from algos.runners.run import Checkpointable, Run
from algos.tracking.progress import say
from algos.validation import ValidationScores
from sims.env import TaskInfo

STAGES = {"given": "given", "imitation": "before", "final": "after"}
"""A checkpoint -> the stage that evaluates it."""


class Evaluated(Checkpointable, Protocol):
    def evaluate(self, name: str) -> Evaluation:
        """The policy as it is now, which has been exported under `name`."""
        ...

    def validate(self, name: str) -> ValidationScores:
        """The same on the validation starts, without disturbing the present stage."""
        ...

    def load(self, name: str | None = None) -> None:
        """Take the policy from that checkpoint, or else from the last save."""
        ...

    def shifts(self) -> dict[str, Evaluation]: ...

    def film(self, label: str) -> list[dict[str, Any]]: ...


@dataclass(frozen=True)
class Evaluations:
    config: TrainSimConfig
    site: Evaluated
    run: Run
    selection: CheckpointSelection
    tasks: Sequence[TaskInfo]
    """With none, there is no Env, and a stage has no result."""
    headings: Mapping[str, str]

    def given(self) -> None:
        """The policy that the run was given, which is about to be trained by imitation."""
        if self.run.pending("given"):
            self.selection.export("given")
            self.selection.consider("given", is_start=True)
            self.run.finish(self.site, "given", self._evaluate("given"))

    def imitated(self, *, validate: bool) -> None:
        """Imitation has ended. Its policy is the start, unless one was given."""
        self.run.export(self.site, "imitation")
        if validate:
            self.selection.consider("imitation", is_start=self.run.pending("given"))

    def before(self) -> None:
        if self.tasks and self.run.pending("before"):
            self.run.finish(self.site, "before", self._evaluate("imitation"))

    def after(self, *, trained: bool) -> None:
        """The final policy. `trained` says whether anything has learned since imitation."""
        selection, site = self.selection, self.site
        chosen = selection.chosen or ("" if trained else "imitation")
        if not self.tasks:
            result = None
        elif earlier := self.run.ledger.finished.get(STAGES.get(chosen, "")):
            result = self._repeated(earlier)
        elif selection.is_last:
            result = self._evaluate("final")
        else:
            site.load("final")
            result = self._evaluate("final")
            site.load()
        self.run.finish(site, "after", result)

    def _evaluate(self, name: str) -> dict[str, Any] | None:
        if not self.tasks:
            return None
        settings, clock, label = self.config.evaluation, self.run.clock, STAGES[name]
        with clock("evaluation"):
            result = self.site.evaluate(name)
        say(f"{self.headings[label]}: {describe(result)}")
        if warning := coverage(self.tasks, settings.episodes):
            say(warning)
        if settings.shift_episodes:
            with clock("evaluation"):
                result["shifts"] = self.site.shifts()
            say(table(result["shifts"]))
        with clock("videos"):
            return {"evaluation": result, "films": self.site.film(label)}

    def _repeated(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """An earlier stage's result, with its videos under this one's name."""
        say(f"{self.headings['after']}: {describe(earlier['evaluation'])}")
        folder, films = self.run.folder.path, []
        for number, film in enumerate(earlier["films"]):
            films.append(film | {"file": f"videos/after_{number}.mp4"})
            if (folder / film["file"]).is_file():
                shutil.copyfile(folder / film["file"], folder / films[-1]["file"])
        return earlier | {"films": films}
