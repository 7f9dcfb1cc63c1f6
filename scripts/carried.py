"""Which of a checkpoint's or an experiment's `sim` settings hold for the simulator chosen."""

import functools
from contextlib import suppress
from typing import Any

from algos.tracking.progress import say
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopConfig
from vla.config import TARGET, field_types, resolve
from vla.errors import HoneError


def from_experiment(experiment: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    own = experiment.get("sim")
    if not isinstance(own, dict):
        return {}
    same = len({sim[TARGET] for sim in (own, chosen) if TARGET in sim}) < 2
    return own if same else _tabletop(own, chosen)


def from_checkpoint(trained: Any, chosen: Any) -> Any:
    if not (isinstance(trained, dict) and isinstance(chosen, dict)):
        return {}
    if TARGET not in chosen:
        if isinstance(workers := trained.get("workers"), dict):  # It may name no program to run.
            safe = {k: v for k, v in workers.items() if k not in ("python", "variables")}
            return trained | {"workers": safe}
        return trained
    if not (kept := _tabletop(trained, chosen)) and trained.get(TARGET) == chosen[TARGET]:
        _warn_once()
    return kept


def _tabletop(before: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """What our engines share, such as tasks. From MuJoCo, `sim=mujoco` asks for the defaults."""
    with suppress(HoneError):  # Building the config will say what is wrong.
        engines = [resolve(TabletopConfig, sim, "sim") for sim in (before, chosen)]
        if not all(issubclass(engine, MujocoConfig) for engine in engines):
            shared = field_types(TabletopConfig).keys() - {"num_envs"} - chosen.keys()
            return {key: value for key, value in before.items() if key in shared}
    return {}


@functools.cache
def _warn_once() -> None:
    say("This sim= has its own tasks and settings. Leave it out to use the checkpoint's.")
