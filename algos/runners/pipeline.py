"""The stages of `train-sim` and `train-real`, in order: vision pretraining, BC, then RL."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from algos.curriculum import Snapshots, TrainingStarts
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import TrainSimConfig
from algos.runners.evaluation import EvaluationStages, Evaluator, report
from algos.runners.reward_critic import train_for_run
from algos.runners.rewards import trains_its_critic
from algos.runners.run import Run
from algos.runners.stages import Stage
from algos.runners.trainer import LocalTrainer, Trainer
from algos.supervised.grounding import progress_note
from algos.tracking.progress import duration, say
from algos.twin.targets import HardLayouts

HEADINGS = {"given": "As given", "before": "Before RL", "after": "After RL"}
RLStage = Callable[[TrainingStarts, CheckpointSelection], dict[str, Any] | None]
"""Trains, writes the final checkpoint, and returns any figures for the summary."""


@dataclass(frozen=True)
class Runner:
    """All that differs between one process, Ray and a robot, and between on- and off-policy RL."""

    trainer: Trainer
    evaluator: Evaluator
    prepare_rl: Callable[[], RLStage]
    """Called before any training, so that settings that cannot work are refused at once."""


def policy_stages(config: TrainSimConfig, run: Run, runner: Runner) -> Iterator[Stage]:
    trainer, tasks = runner.trainer, runner.trainer.open()
    train_rl = runner.prepare_rl()
    if config.starts.targets and run.pending("rl"):
        HardLayouts(config.starts.targets, tasks)  # A fault in the file shows before any training.
    if config.starts.exercises and run.pending("rl"):
        config.starts.exercises.prepare(tasks)
    validate = runner.evaluator.validate if config.validation_episodes else None
    selection = CheckpointSelection(run, partial(run.export, trainer), validate)
    tests = EvaluationStages(config, trainer, runner.evaluator, selection, tasks, HEADINGS)

    def imitate() -> None:
        with run.clock("imitation"):
            run.fit(trainer, "imitation", trainer.imitation(), "loss {loss:.4f}")
        tests.after_imitation(validate=config.has_rl or config.retrains)

    snapshots: Snapshots = {}
    if config.skips_base:
        yield from (Stage(name, lambda: None) for name in ("grounding", "imitation", "before"))
    else:
        with run.clock("demonstrations"):
            snapshots = trainer.load_demonstrations()
        if config.retrains and run.pending("grounding"):
            yield Stage("given", tests.given)
        yield grounding_stage(config, run, trainer)
        yield Stage("imitation", imitate)
        yield Stage("before", tests.before)
    if trains_its_critic(config.reward):
        yield Stage("critic", partial(train_for_run, config, run.folder.path), "reward critic")
    if run.pending("rl"):
        run_on = config.reward.ends_episodes
        starts = TrainingStarts(
            config.starts, tasks, config.seed, snapshots, run_on=run_on, folder=run.folder.path
        )
        yield Stage("rl", partial(train_rl, starts, selection))
    selection.discard()
    yield Stage("after", partial(tests.after, trained=config.has_rl))


def grounding_stage(config: TrainSimConfig, run: Run, trainer: Trainer) -> Stage:
    """Pretrains the vision, if the policy has such a part."""

    def ground() -> None:
        with (
            trainer.small_network_threads() if isinstance(trainer, LocalTrainer) else nullcontext()
        ):
            run.fit(trainer, "grounding", trainer.grounding(), progress_note(config.policy))

    return Stage("grounding", ground, "grounding")


def summarize(run: Run, figures: dict[str, float] | None = None) -> dict[str, Any]:
    """Write the report, and return the summary. `figures` are the runner's own additions."""
    state, wall = run.state, run.wall_seconds
    rest = max(wall - sum(state.seconds.values()), 0)
    seconds = state.seconds | {"start-up and the rest": rest}
    figures = (state.finished["rl"] or {}) | (figures or {})
    facts = {"RL episodes": f"{state.episodes:,}"}
    if "robot_minutes" in figures:
        facts["Robot minutes"] = f"{figures['robot_minutes']:.1f}"
    results, page = report(run, HEADINGS, facts | {"Time": duration(wall)}, seconds)
    say(f"Report: {page}")
    return {
        **results,
        "episodes": state.episodes,
        "env_steps": state.env_steps,
        **figures,
        **({"critic": state.finished["critic"]} if "critic" in state.finished else {}),
        "wall_seconds": run.wall_seconds,
        "seconds": seconds,
    }
