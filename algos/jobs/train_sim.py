"""The main job: ground the vision, imitate a few demonstrations, then improve by RL."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from algos.cluster.config import Lost, RayConfig, Regroup
from algos.curriculum import Snapshots, TrainingStarts
from algos.off_policy.config import OffPolicyConfig
from algos.on_policy.loop import Learner, train_on_policy
from algos.reports.run_page import write_report
from algos.reward_critics.monitoring import with_hacking_check
from algos.rewards import CRITIC, trains_its_critic
from algos.rollout.collector import Collector
from algos.rollout.video import Video
from algos.runners import reward_critic
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import EvaluationConfig, TrainSimConfig, settled
from algos.runners.evaluation import Evaluated, Evaluations
from algos.runners.off_policy import Studio
from algos.runners.run import (
    Run,
    checkpoint_path,
    complete,
    earlier_summary,
)
from algos.runners.trainer import LocalTrainer
from algos.supervised.trainer import StepLearner, fit
from algos.tracking.folder import RunFolder, recognise
from algos.tracking.progress import duration, say
from algos.twin.targets import Targets
from sims.env import EnvConfig, TaskInfo
from vla.backbones.general import GeneralConfig
from vla.config import dump
from vla.errors import HoneError, require_extra
from vla.files import user_path
from vla.modular import ModularConfig
from vla.policy import PolicyConfig

__all__ = ["EvaluationConfig", "TrainSimConfig", "require_resumable", "train_sim"]
C = TypeVar("C", bound=TrainSimConfig)
_HEADINGS = {"given": "As given", "before": "Before RL", "after": "After RL"}
FREE = ("cluster", "memory", "wandb", "save_seconds")
"""The settings that a resumed run may change."""
_RESTARTS = 3
"""Of the learners, from the same save."""


class Site(Evaluated, Protocol):
    """Where the stages run: a `LocalTrainer` in this process, or a `Crew` on Ray."""

    def open(self) -> Sequence[TaskInfo]:
        """Take up the run as it was last saved, or begin it."""
        ...

    def demonstrate(self) -> Snapshots: ...

    def grounding(self) -> StepLearner | None: ...

    def imitation(self) -> StepLearner | None: ...

    def reinforcement(self) -> tuple[Collector[Any], Learner[Any]]: ...


def train_sim(config: TrainSimConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary.

    `began` is when the command did, by `time.monotonic`, if that was before this call.
    """
    began = time.monotonic() if began is None else began
    config = settled(config)
    with RunFolder(config.out, "train-sim", config, FREE) as folder:
        return conduct(config, folder, {"sim": dump(config.sim, EnvConfig)}, _site, began)


def conduct(
    config: C,
    folder: RunFolder,
    notes: Mapping[str, Any],
    site_of: Callable[[C, Run], AbstractContextManager[Site]],
    began: float,
) -> dict[str, Any]:
    """The stages that are left, wherever they run. `notes` go into every checkpoint."""
    if (summary := earlier_summary(folder)) is not None:
        return summary

    def work(run: Run) -> dict[str, Any]:
        with site_of(config, run) as site:
            validate = site.validate if config.validation_episodes else None
            selection = CheckpointSelection(run, partial(run.export, site), validate)
            _persevere(config, site, run, selection)
        return _conclude(run, selection)

    return complete(
        work, folder, notes, config.wandb, save_seconds=config.save_seconds, began=began
    )


def require_resumable(config: TrainSimConfig) -> None:
    """Raise if its `out` holds anything but this run, as the job would once it had begun."""
    recognise(user_path(config.out), "train-sim", settled(config), FREE)


def _site(config: TrainSimConfig, run: Run) -> AbstractContextManager[Site]:
    if isinstance(config.algo, OffPolicyConfig):
        return closing(Studio(config, run.folder.path, run.clock))
    if not isinstance(config.cluster, RayConfig):
        return closing(LocalTrainer(config, run.folder.path, *config.cluster.claim(), run.clock))
    require_extra("ray", "ray")
    from algos.runners.ray_trainer import hired

    return hired(config, config.cluster, run)


def _persevere(
    config: TrainSimConfig, site: Site, run: Run, selection: CheckpointSelection
) -> None:
    """The stages, again from the last save whenever a learner is lost."""
    saves: list[tuple[int, int]] = []
    while True:
        try:
            return _stages(config, site, run, selection)
        except Regroup:
            say("A node is back. The learners return to it, from the checkpoint just saved.")
            run.rewind()
        except Lost as error:
            say(f"A learner was lost ({error}). Going on from the last checkpoint.")
            run.rewind()
            saves.append((len(run.ledger.finished), run.ledger.step))
            if saves.count(saves[-1]) > _RESTARTS:
                raise HoneError(
                    f"Learners were lost {_RESTARTS + 1} times with nothing saved between. If "
                    "they ran out of memory, lower memory.micro_batch or set "
                    "cluster.strategy=fsdp. The same command resumes."
                ) from error


def _stages(config: TrainSimConfig, site: Site, run: Run, selection: CheckpointSelection) -> None:
    tasks = site.open()
    exams = Evaluations(config, site, run, selection, tasks, _HEADINGS)
    learns = bool(config.algo.rounds) or isinstance(config.algo, OffPolicyConfig)
    if config.starts.targets and run.pending("rl"):
        Targets(config.starts.targets, tasks)  # A fault in it shows before any training.
    with run.clock("demonstrations"):  # First, so that a fault in them shows at once.
        snapshots = {} if config.skips_base else site.demonstrate()
    if config.skips_base:
        for stage in filter(run.pending, ("grounding", "imitation", "before")):
            run.finish(site, stage)
    if run.pending("grounding"):
        if config.retrains:
            exams.given()
        with run.clock("grounding"):
            supervise(site, run, "grounding", site.grounding(), grounding_note(config.policy))
        run.finish(site, "grounding")
    if run.pending("imitation"):
        with run.clock("imitation"):
            supervise(site, run, "imitation", site.imitation(), "loss {loss:.4f}")
        exams.imitated(validate=learns or config.retrains)
        run.finish(site, "imitation")
    exams.before()
    if run.pending("critic") and trains_its_critic(config.reward):
        with run.clock("the critic"):
            run.finish(site, "critic", _teach_critic(config, run.folder.path))
    if run.pending("rl"):
        run_on = config.reward.ends_episodes
        picker = TrainingStarts(config.starts, tasks, config.seed, snapshots, run_on=run_on)
        account = _reinforce(config, site, run, picker, selection) if learns else None
        selection.write_final()
        run.finish(site, "rl", account)
    selection.discard()
    if run.pending("after"):
        exams.after(trained=learns)


def grounding_note(policy: PolicyConfig) -> str:
    if isinstance(policy, ModularConfig) and isinstance(policy.backbone, GeneralConfig):
        return "error {estimate_error:.3f} standard deviations"
    return "error {error_mm:.1f} mm"


def supervise(site: Site, run: Run, stage: str, learner: StepLearner | None, note: str) -> None:
    if learner:
        run.follow(site, stage, learner.config.steps, partial(fit, learner), note)


def _teach_critic(config: TrainSimConfig, run: Path) -> dict[str, Any]:
    """A run of its own, on the imitator's episodes. On Ray, it takes place in the driver."""
    say("The reward names no trained critic, so one is trained now.")
    own = reward_critic.TrainCriticConfig(
        **vars(config.critic_training),
        out=str(run / CRITIC),
        seed=config.seed,
        sim=config.sim,
        cluster=config.cluster.here(),
        save_seconds=config.save_seconds,
    )
    with RunFolder(own.out, "train-critic", own, reward_critic.FREE) as folder:
        summary = reward_critic.teach(own, folder, str(checkpoint_path(run, "imitation")))
    return {key: value for key, value in summary.items() if "seconds" not in key}


def _reinforce(
    config: TrainSimConfig,
    site: Site,
    run: Run,
    picker: TrainingStarts,
    selection: CheckpointSelection,
) -> dict[str, Any] | None:
    """Returns what off-policy practice has cost."""
    if isinstance(site, Studio):
        return site.practise(run, picker, selection)
    collector, learner = site.reinforcement()
    algo, steps = config.on_policy, config.validation_steps
    loop = partial(train_on_policy, collector, learner, picker, algo, clock=run.clock)
    loop = partial(loop, staleness=config.lag, pauses=steps)
    validated = selection.along(with_hacking_check(loop, run.folder.metrics()), steps)
    note = "success {success:.0%} while exploring"
    run.follow(site, "rl", algo.iterations, validated, note, starts=picker)
    return None


def _conclude(run: Run, selection: CheckpointSelection) -> dict[str, Any]:
    """Write the report, and return the summary."""
    ledger, wall = run.ledger, run.wall_seconds
    labels = [label for label in _HEADINGS if ledger.finished.get(label)]
    exams = {_HEADINGS[label]: ledger.finished[label] for label in labels}
    seconds = ledger.seconds | {
        "start-up and the rest": max(wall - sum(ledger.seconds.values()), 0)
    }
    account = (ledger.finished["rl"] or {}) | ledger.finished.get("site", {})
    facts = {"RL episodes": f"{ledger.episodes:,}"}
    if "robot_minutes" in account:
        facts["Robot minutes"] = f"{account['robot_minutes']:.1f}"
    page = write_report(
        run.folder,
        {heading: exam["evaluation"] for heading, exam in exams.items()},
        {heading: [Video(**one) for one in exam["films"]] for heading, exam in exams.items()},
        facts | {"Time": duration(wall)},
        seconds,
        **selection.summary(),
    )
    summary = {
        **{label: ledger.finished[label]["evaluation"] for label in labels},
        **selection.summary(),
        "episodes": ledger.episodes,
        "env_steps": ledger.env_steps,
        **account,
        **({"critic": ledger.finished["critic"]} if "critic" in ledger.finished else {}),
        "wall_seconds": run.wall_seconds,
        "seconds": seconds,
    }
    say(f"Report: {page}")
    return summary
