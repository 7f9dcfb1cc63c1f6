"""A training run's evaluations on the test starts. No policy is evaluated twice."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from algos.evaluation import Evaluation, coverage, describe, evaluate, held_out, table
from algos.reports.run_page import write_report
from algos.rollout.actors import actor_for
from algos.rollout.episodes import roll_out
from algos.rollout.video import Video, record_videos
from algos.runners.checkpoint_selection import CheckpointSelection, selection_summary
from algos.runners.config import TrainSimConfig
from algos.runners.run import Run
from algos.runners.trainer import LocalTrainer, Trainer
from algos.shifts import Shifts, evaluate_splits
from algos.tracking.progress import say
from algos.validation import ValidationScores, validate, validation_starts
from sims.env import TaskInfo

STAGES = {"given": "given", "imitation": "before", "final": "after"}
"""A checkpoint -> the stage that evaluates it."""


class Evaluator(Protocol):
    """Measures the policy as it is now, which has been exported as the checkpoint `name`."""

    def evaluate(self, name: str) -> Evaluation:
        """On the test starts, with its "shifts" if the settings ask for those."""
        ...

    def validate(self, name: str) -> ValidationScores:
        """On the validation starts, without disturbing the present stage."""
        ...

    def videos(self, label: str) -> list[Video]: ...


@dataclass(frozen=True)
class SimEvaluator:
    trainer: LocalTrainer

    def evaluate(self, name: str) -> Evaluation:
        trainer, config = self.trainer, self.trainer.config
        trainer.end_stage()
        result = evaluate(trainer.env, trainer.policy, config.evaluation.episodes, config.seed)
        if config.evaluation.shift_episodes:
            result["shifts"] = self.shifts()
        result.update(self.splits())
        return result

    def validate(self, name: str) -> ValidationScores:
        env, config = self.trainer.env, self.trainer.config
        collect = partial(roll_out, env, actor_for(self.trainer.policy, env, explore=False))
        starts = validation_starts(env.tasks, config.validation_episodes, config.seed)
        return validate(collect, starts, env.spec.control_hz)

    def shifts(self) -> dict[str, Evaluation]:
        trainer, config = self.trainer, self.trainer.config
        shifts = Shifts(config.sim, trainer.env, trainer.threads)
        return shifts.evaluate(trainer.policy, config.evaluation.shift_episodes, config.seed)

    def splits(self) -> Any:
        trainer, config = self.trainer, self.trainer.config
        count = config.evaluation.episodes
        return evaluate_splits(config.sim, trainer.threads, trainer.policy, count, config.seed)

    def videos(self, label: str) -> list[Video]:
        trainer, settings = self.trainer, self.trainer.config.evaluation
        if not (count := min(settings.videos, settings.episodes)):
            return []
        starts = held_out(trainer.env.tasks, count, trainer.config.seed)
        return record_videos(trainer.env, trainer.policy, starts, trainer.folder, label)


@dataclass(frozen=True)
class EvaluationStages:
    config: TrainSimConfig
    trainer: Trainer
    evaluator: Evaluator
    selection: CheckpointSelection
    tasks: Sequence[TaskInfo]
    """With none, there is no Env, and a stage has no result."""
    headings: Mapping[str, str]

    def given(self) -> dict[str, Any] | None:
        """The policy that the run was given, which is about to be trained by imitation."""
        self.selection.export("given")
        self.selection.consider("given", is_start=True)
        return self._evaluate("given")

    def after_imitation(self, *, validate: bool) -> None:
        """Export the BC policy. Later checkpoints must beat it, or the policy that was given."""
        self.selection.export("imitation")
        if validate:
            self.selection.consider("imitation", is_start=self.selection.run.pending("given"))

    def before(self) -> dict[str, Any] | None:
        return self._evaluate("imitation")

    def after(self, *, trained: bool) -> dict[str, Any] | None:
        """The final policy. `trained` says whether anything has learned since imitation."""
        selection = self.selection
        chosen = selection.chosen or ("" if trained else "imitation")
        if earlier := selection.run.state.finished.get(STAGES.get(chosen, "")):
            return self._repeated(earlier)
        if selection.is_last or not self.tasks:
            return self._evaluate("final")
        self.trainer.load("final")
        result = self._evaluate("final")
        self.trainer.load()
        return result

    def _evaluate(self, name: str) -> dict[str, Any] | None:
        if not self.tasks:
            return None
        clock, label = self.selection.run.clock, STAGES[name]
        with clock("evaluation"):
            result = self.evaluator.evaluate(name)
        say(f"{self.headings[label]}: {describe(result)}")
        if warning := coverage(self.tasks, self.config.evaluation.episodes):
            say(warning)
        if others := result.get("splits", {}) | result.get("shifts", {}):
            say(table(others))
        with clock("videos"):
            return {"evaluation": result, "films": list(map(asdict, self.evaluator.videos(label)))}

    def _repeated(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """An earlier stage's result, with its videos under this one's name."""
        say(f"{self.headings['after']}: {describe(earlier['evaluation'])}")
        folder, videos = self.selection.run.folder.path, []
        for number, video in enumerate(earlier["films"]):
            videos.append(video | {"file": f"videos/after_{number}.mp4"})
            if (folder / video["file"]).is_file():
                shutil.copyfile(folder / video["file"], folder / videos[-1]["file"])
        return earlier | {"films": videos}


def report(
    run: Run, headings: Mapping[str, str], facts: Mapping[str, str], seconds: Mapping[str, float]
) -> tuple[dict[str, Any], Path]:
    """Write report.html. Returns the summary's evaluations and `validation`, and the page."""
    finished, candidates = run.state.finished, run.state.candidates
    results = {label: finished[label] for label in headings if finished.get(label)}
    validation = {"validation": selection_summary(candidates)} if candidates else {}
    page = write_report(
        run.folder,
        {headings[label]: own["evaluation"] for label, own in results.items()},
        {headings[label]: [Video(**v) for v in own["films"]] for label, own in results.items()},
        facts,
        seconds,
        **validation,
    )
    return {label: own["evaluation"] for label, own in results.items()} | validation, page
