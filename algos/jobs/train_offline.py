"""`train-offline`: imitate recorded episodes, then improve on them by offline RL."""

import time
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any

from algos.defaults import offline_defaults, with_defaults
from algos.runners.config import FREE, TrainOfflineConfig, TrainSimConfig, settled, without_labels
from algos.runners.offline import OfflineRunner
from algos.runners.run import Run, earlier_summary
from algos.runners.stages import run_stages
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from vla import hub
from vla.backbones.general import GeneralConfig
from vla.backbones.plain import PlainConfig
from vla.checkpoint import read
from vla.data.dataset import Dataset
from vla.data.formats.opening import open_for_policy
from vla.modular import ModularConfig

__all__ = ["TrainOfflineConfig", "train_offline"]
_SMALL_SIDE = 128


@hub.pinned()
def train_offline(config: TrainOfflineConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary."""
    began = time.monotonic() if began is None else began
    config, shared = _settled(with_defaults(config, offline_defaults))
    with ExitStack() as stack:
        config, dataset = _opened(config, stack)
        folder = stack.enter_context(RunFolder(config.out, "train-offline", config, FREE))
        if (summary := earlier_summary(folder)) is not None:
            return summary

        with Run(folder, config, began, config.sim) as run:
            runner = OfflineRunner(config, shared, dataset, run)
            stack.callback(runner.trainer.close_env)
            run_stages(run, runner.trainer, runner.stages)
            return run.complete(runner.summarize())


def _settled(config: TrainOfflineConfig) -> tuple[TrainOfflineConfig, TrainSimConfig]:
    """`config`, with what was left open filled in; and the same as a trainer reads it."""
    if not (config.checkpoint or (config.sim and config.sim.labels_objects)):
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
    if small and free and any(max(c.height, c.width) > _SMALL_SIDE for c in dataset.layout.cameras):
        say(f"Frames are read at {_SMALL_SIDE} pixels a side. Set read.image_size for another.")
        return _opened(replace(config, read=replace(config.read, image_size=_SMALL_SIDE)), stack)
    say(dataset.describe())
    return config, dataset
