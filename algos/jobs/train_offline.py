"""Train on recorded episodes: imitation first, and then a method that knows good from bad."""

import time
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from typing import Any

from algos.jobs.train_sim import FREE, grounding_note, supervise
from algos.off_policy.config import OffPolicyConfig
from algos.offline.config import AdvantageConfig
from algos.reports.run_page import write_report
from algos.rollout.video import Video
from algos.runners.config import TrainSimConfig, settled, without_labels
from algos.runners.evaluation import Evaluations
from algos.runners.offline import Library
from algos.runners.offline_config import TrainOfflineConfig
from algos.runners.run import Run, complete, earlier_summary
from algos.tracking.folder import RunFolder
from algos.tracking.progress import duration, say
from sims.env import EnvConfig
from sims.tabletop import TabletopConfig
from vla.backbones.general import GeneralConfig
from vla.backbones.plain import PlainConfig
from vla.checkpoint import read
from vla.config import dump
from vla.data.dataset import Dataset
from vla.data.formats.opening import open_for_policy
from vla.errors import HoneError
from vla.modular import ModularConfig

__all__ = ["TrainOfflineConfig", "train_offline"]
_HEADINGS = {"given": "As given", "before": "After imitation", "after": "At the end"}
_SMALL_SIDE = 64


def train_offline(config: TrainOfflineConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary."""
    began = time.monotonic() if began is None else began
    config, shared = _settled(config)
    with ExitStack() as stack:
        config, dataset = _opened(config, stack)
        folder = stack.enter_context(RunFolder(config.out, "train-offline", config, FREE))
        if (summary := earlier_summary(folder)) is not None:
            return summary

        def work(run: Run) -> dict[str, Any]:
            with closing(Library(config, shared, dataset, run)) as site:
                _stages(config, site, run)
                return _conclude(run, site, dataset)

        notes = {"sim": dump(config.sim, EnvConfig)} if config.sim else {}
        return complete(
            work, folder, notes, config.wandb, save_seconds=config.save_seconds, began=began
        )


def _settled(config: TrainOfflineConfig) -> tuple[TrainOfflineConfig, TrainSimConfig]:
    """`config`, with what was left open filled in; and the same as a Workshop reads it."""
    if not (config.checkpoint or isinstance(config.sim, TabletopConfig)):
        config = replace(config, policy=without_labels(config.policy))
    same = {field.name for field in fields(TrainSimConfig)} - {"algo", "imitation", "read"}
    shared = settled(
        TrainSimConfig(**{k: v for k, v in vars(config).items() if k in same and v is not None})
    )
    sim = config.sim and shared.sim
    return replace(config, policy=shared.policy, grounding=shared.grounding, sim=sim), shared


def _opened(config: TrainOfflineConfig, stack: ExitStack) -> tuple[TrainOfflineConfig, Dataset]:
    """A new small policy is given small frames, unless their size is set."""
    cameras = read(config.checkpoint, tensors=False).spec.cameras if config.checkpoint else ()
    dataset = stack.enter_context(open_for_policy(config.src, config.read, cameras))
    policy = config.policy
    backbone = policy.backbone if isinstance(policy, ModularConfig) else None
    small = isinstance(backbone, GeneralConfig | PlainConfig)
    free = not (config.checkpoint or config.sim or config.read.image_size or dataset.has_full_spec)
    if small and free and any(max(c.height, c.width) > 128 for c in dataset.layout.cameras):
        say(f"Frames are read at {_SMALL_SIDE} pixels a side. Set read.image_size for another.")
        return _opened(replace(config, read=replace(config.read, image_size=_SMALL_SIDE)), stack)
    say(dataset.describe())
    return config, dataset


def _stages(config: TrainOfflineConfig, site: Library, run: Run) -> None:
    site.prepare()
    algo, selection, tasks = config.algo, site.selection, site.env.tasks if config.sim else ()
    exams = Evaluations(site.config, site, run, selection, tasks, _HEADINGS)
    if (digest := site.train.digest()) != run.ledger.finished.setdefault("data", digest):
        raise HoneError(
            f"The episodes of {config.src} have changed since {config.out} began. Restore them, "
            "or begin again with another out=."
        )
    if run.pending("grounding"):
        if site.policy.grounder() and not (config.sim or config.checkpoint):
            raise HoneError("That backbone must be grounded. Add a sim=, or use policy=general.")
        if config.imitation.steps and (config.checkpoint or config.policy.pretrained):
            exams.given()
        with run.clock("grounding"):
            supervise(site, run, "grounding", site.grounding(), grounding_note(config.policy))
        run.finish(site, "grounding")
    if run.pending("start"):
        run.finish(site, "start", site.begin())
    if run.pending("imitation"):
        site.imitate()
        exams.imitated(validate=True)
        run.finish(site, "imitation", site.held_out())
    exams.before()
    for number in range(algo.rounds if isinstance(algo, AdvantageConfig) else 0):
        if not run.pending(tuning := f"tuning-{number}"):
            continue
        if number:
            if run.pending(playing := f"playing-{number}"):
                with run.clock("playing"):
                    site.play(number)
                run.finish(site, playing)
            site.take_in()
        if run.pending(judging := f"values-{number}"):
            with run.clock("values"):
                site.judge(judging)
            run.finish(site, judging)
        site.tune(tuning)
        run.finish(site, tuning, site.held_out())
    if isinstance(algo, AdvantageConfig) and algo.more_rounds:
        site.take_in()
    if run.pending("rl"):
        if isinstance(algo, OffPolicyConfig):
            site.drill(algo)
        selection.write_final()
        run.finish(site, "rl")
    if run.pending("after"):
        exams.after(trained=bool(algo.rounds) or isinstance(algo, OffPolicyConfig))


def _conclude(run: Run, site: Library, dataset: Dataset) -> dict[str, Any]:
    """Write the report, and return the summary."""
    done, wall = run.ledger.finished, run.wall_seconds
    exams = {heading: done[label] for label, heading in _HEADINGS.items() if done.get(label)}
    stages = {"start": "start", "imitation": "imitation"}
    if rounds := sum(stage.startswith("tuning") for stage in done):
        stages["tuned"] = f"tuning-{rounds - 1}"
    errors = {name: done[stage].get("held_out_error") for name, stage in stages.items()}
    facts = {"Episodes": f"{len(site.train):,}", "Time": duration(wall)}
    if len(site.valid):
        facts["Held-out action error"] = " → ".join(f"{error:.3f}" for error in errors.values())
    page = write_report(
        run.folder,
        {heading: exam["evaluation"] for heading, exam in exams.items()},
        {heading: [Video(**one) for one in exam["films"]] for heading, exam in exams.items()},
        facts,
        run.ledger.seconds,
        **site.selection.summary(),
    )
    summary = {
        **{label: done[label]["evaluation"] for label in _HEADINGS if done.get(label)},
        **site.selection.summary(),
        "trained_on": len(site.train),
        "held_out": len(site.valid),
        "held_out_error": errors,
        "skipped": [why for _, why in sorted(dataset.skipped.items())],
        "wall_seconds": run.wall_seconds,
        "seconds": run.ledger.seconds,
    }
    say(f"{dataset.skip_log()}\nReport: {page}".strip())
    return summary
