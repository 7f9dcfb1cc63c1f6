"""Weights & Biases, when asked for. The run folder still records everything."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from algos.tracking.folder import RunFolder
from vla.errors import HoneError, require_extra


@dataclass
class WandbConfig:
    mode: Literal["disabled", "online", "offline"] = "disabled"
    """Weights & Biases logging. Upload an offline run with `wandb sync OUT/wandb/offline-run-*`."""
    project: str = "hone"
    """The Weights & Biases project."""
    entity: str | None = None
    """The Weights & Biases user or team. By default, that of your login."""


class WandbLog:
    """A resumed run goes on in the same W&B run. Each stage's curves have their own step axis."""

    def __init__(self, config: WandbConfig, folder: RunFolder) -> None:
        self._config, self._folder, self._on = config, folder, config.mode != "disabled"
        self._run: Any = None
        self._stages: set[str] = set()
        if self._on:
            require_extra("wandb", "wandb")

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        if not self._on:
            return
        run = self._started()
        if stage not in self._stages:
            self._stages.add(stage)
            run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        run.log({f"{stage}/{name}": value for name, value in {**metrics, "step": step}.items()})

    def close(self, summary: Mapping[str, object] | None) -> None:
        """With no `summary`, the run is marked as not having finished."""
        if self._on and summary:
            self._started().summary.update(dict(summary))
        if self._run is not None:
            self._run.finish(exit_code=int(summary is None))

    def _started(self) -> Any:
        """Not before there is something to log, so that bad input leaves no run behind."""
        import wandb

        config, folder = self._config, self._folder
        try:
            self._run = self._run or wandb.init(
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
        return self._run
