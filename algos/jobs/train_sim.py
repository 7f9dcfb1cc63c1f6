"""`train-sim`: pretrain the vision, imitate a few demonstrations, then improve by RL."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any

from algos.cluster.config import RayConfig
from algos.defaults import sim_defaults, with_defaults
from algos.off_policy.config import OffPolicyConfig
from algos.runners.config import FREE, EvaluationConfig, TrainSimConfig, settled
from algos.runners.off_policy_sim import off_policy_runner
from algos.runners.on_policy import on_policy_runner
from algos.runners.pipeline import Runner, policy_stages, summarize
from algos.runners.planner import planner_runner, policy_run
from algos.runners.run import Run, earlier_summary
from algos.runners.stages import run_stages
from algos.tracking.folder import RunFolder, recognise
from vla import hub
from vla.errors import require_extra
from vla.files import user_path

__all__ = ["EvaluationConfig", "TrainSimConfig", "require_resumable", "train_sim"]


@hub.pinned()
def train_sim(config: TrainSimConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary.

    `began` is when the command started, by `time.monotonic`, if that was before this call.
    """
    began = time.monotonic() if began is None else began
    config = settled(with_defaults(config, sim_defaults))
    with RunFolder(config.out, "train-sim", config, FREE) as folder:
        if (summary := earlier_summary(folder)) is not None:
            return summary
        with Run(folder, config, began, config.sim) as run:
            below: dict[str, Any] = {}
            if config.planner and not config.checkpoint:
                with run.clock("policy"):
                    below["policy"] = train_sim(policy_run(config, config.planner))
            with ExitStack() as stack:
                if config.planner:
                    config, runner = planner_runner(config, config.planner, run, stack)
                else:
                    runner = _runner(config, run, stack)
                run_stages(run, runner.trainer, partial(policy_stages, config, run, runner))
            return run.complete(summarize(run) | below)


def require_resumable(config: TrainSimConfig) -> None:
    """Raise if its `out` holds anything but this run, as the job would once it had begun."""
    config = settled(with_defaults(config, sim_defaults))
    recognise(user_path(config.out), "train-sim", config, FREE)


def _runner(config: TrainSimConfig, run: Run, stack: ExitStack) -> Runner:
    if isinstance(config.algo, OffPolicyConfig):
        return off_policy_runner(config, config.algo, run, stack)
    if not isinstance(config.cluster, RayConfig):
        return on_policy_runner(config, run, stack)
    require_extra("ray", "ray")
    from algos.runners.ray_trainer import ray_runner

    return ray_runner(config, config.cluster, run, stack)
