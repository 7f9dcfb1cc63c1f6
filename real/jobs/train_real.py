"""`train-real`: the stages of `train-sim`, with a robot as the Env."""

import os
import secrets
import time
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from algos.defaults import with_defaults
from algos.evaluation import describe
from algos.jobs.train_sim import train_sim
from algos.on_policy.config import OnPolicyConfig
from algos.runners.config import FREE, EvaluationConfig, TrainSimConfig, settled, without_labels
from algos.runners.pipeline import policy_stages, summarize
from algos.runners.run import Run, checkpoint_path, earlier_summary
from algos.runners.stages import run_stages
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from algos.twin.targets import HardLayouts
from real.env import RobotEnv
from real.jobs.operate import OperateConfig, operate
from real.jobs.robot_job import FREE_ON_RESUME, RobotJob, checked_adapter, open_robot
from real.jobs.robot_runner import robot_runner, validation_cost
from real.jobs.train_config import TrainRealConfig, robot_defaults
from real.nodes import TOKEN
from vla import hub
from vla.checkpoint import read
from vla.config import all_explicit
from vla.errors import HoneError
from vla.spec import Spec

__all__ = ["TrainRealConfig", "train_real"]


@hub.pinned()
def train_real(config: TrainRealConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary."""
    began = time.monotonic() if began is None else began
    config = check(config)
    sim = config.sim if config.simulate else None
    with RunFolder(config.out, "train-real", config, (*FREE, *FREE_ON_RESUME)) as folder:
        if (summary := earlier_summary(folder)) is not None:
            return summary
        if config.pretrains_in_sim:
            config = replace(config, checkpoint=_pretrain(config, folder.path / "base"))
        if config.demonstrations:
            recorded = _demonstrate(config, folder.path / "demonstrations")
            config = replace(config, src=recorded, demonstrations=0)
        with Run(folder, config, began, sim) as run:
            with open_robot(config, _spec(config)) as env, ExitStack() as stack:
                _announce(config, run, env)
                runner = robot_runner(config, run, env, stack)
                run_stages(run, runner.trainer, partial(policy_stages, config, run, runner))
                figures = env.timing() | validation_cost(config, run, env)
                _show_result(run, env)
            return run.complete(summarize(run, figures))


def check(config: TrainRealConfig) -> TrainRealConfig:
    """What can be refused before anything is started. Returns the settings, filled in."""
    config = with_defaults(config, robot_defaults)
    ungrounded = config.has_demonstrations and not (config.checkpoint or config.skips_base)
    if ungrounded and config.grounding.steps != 0:
        config = replace(config, policy=without_labels(config.policy))
    config = settled(config)
    if config.pretrains_in_sim:
        with config.sim.single().build(1) as env:
            try:
                checked_adapter(config, env.spec)
            except HoneError as error:
                raise HoneError(
                    "A policy that is trained in that sim= would not fit this robot. Record "
                    f"demonstrations on it with hone collect, and give them as src=.\n{error}"
                ) from error
    checked_adapter(config, _spec(config))
    config.plan()
    return config


def _spec(config: TrainRealConfig) -> Spec | None:
    return read(config.checkpoint, tensors=False).spec if config.checkpoint else None


def _demonstrate(config: TrainRealConfig, out: Path) -> str:
    os.environ.setdefault(TOKEN, secrets.token_urlsafe())  # The console's link stays the same.
    shared = [*(own.name for own in fields(RobotJob)), "seed", "sim", "operator", "record"]
    if not (out / "summary.json").exists():
        settings = {name: getattr(config, name) for name in shared}
        operate(OperateConfig(out=str(out), episodes=config.demonstrations, **settings), "collect")
    return str(out)


def _pretrain(config: TrainRealConfig, out: Path) -> str:
    say("There is no checkpoint to improve, so one is trained in the simulator first.")
    shared = ("seed", "sim", "policy", "grounding", "imitation", "memory", "save_seconds")
    base = TrainSimConfig(
        str(out),
        **{name: getattr(config, name) for name in shared},
        algo=OnPolicyConfig(iterations=0),
        evaluation=EvaluationConfig(config.evaluation.episodes, videos=0),
        cluster=config.cluster.here(),
    )
    if not (out / "summary.json").exists():
        train_sim(all_explicit(base))
    return str(checkpoint_path(out, "imitation"))


def _announce(config: TrainRealConfig, run: Run, env: RobotEnv) -> None:
    env.run_status.update(out=str(run.folder.path.absolute()))
    if config.starts.targets:
        env.targets = HardLayouts(config.starts.targets, env.tasks)
    if count := config.validation_episodes:
        say(
            f"Choosing the final weights takes {count} robot episodes (validation.episodes) "
            "for each checkpoint: by default the first and the last."
        )


def _show_result(run: Run, env: RobotEnv) -> None:
    """On the console."""
    results = {k: run.state.finished.get(k) for k in ("before", "after")}
    lines = [f"{k} RL, success in {describe(v['evaluation'])}" for k, v in results.items() if v]
    report = run.folder.path.absolute() / "report.html"
    env.run_status.update(result="; ".join(lines), report=str(report))
