"""Weights & Biases, when asked for. The run folder stays the whole record."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from algos.tracking.folder import RunFolder
from vla.errors import HoneError


@dataclass
class WandbConfig:
    mode: Literal["disabled", "online", "offline"] = "disabled"
    """With offline, `wandb sync OUT/wandb/offline-run-*` uploads it later."""
    project: str = "hone"
    """W&B's project."""
    entity: str | None = None
    """W&B's user or team. By default, that of your login."""


class WandbLog:
    """A resumed run goes on in the same W&B run. Each stage's curves have their own step axis."""

    def __init__(self) -> None:
        self._run: Any = None
        self._stages: set[str] = set()

    def start(self, config: WandbConfig, folder: RunFolder) -> None:
        if config.mode == "disabled":
            return
        try:
            import wandb
        except ImportError as error:
            raise HoneError(
                f'wandb.mode={config.mode} needs the extra "wandb". '
                'In your clone of Hone, run: pip install ".[wandb]"'
            ) from error
        try:
            self._run = wandb.init(
                mode=config.mode,
                project=config.project,
                entity=config.entity,
                id=folder.info["id"],
                name=folder.path.resolve().name,
                dir=folder.path,
                config=folder.info["config"],
                resume="allow" if config.mode == "online" else None,
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise HoneError(
                f"W&B did not start: {error}\nRun `wandb login`, or set wandb.mode=offline."
            ) from error

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        if self._run is None:
            return
        if stage not in self._stages:
            self._stages.add(stage)
            self._run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        self._run.log({f"{stage}/{name}": v for name, v in {**metrics, "step": step}.items()})

    def close(self, summary: Mapping[str, object] | None) -> None:
        """With no `summary`, the run is marked as not having finished."""
        if self._run is not None:
            self._run.summary.update(dict(summary or {}))
            self._run.finish(exit_code=int(summary is None))
