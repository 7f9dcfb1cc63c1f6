"""Which of a checkpoint's or an experiment's `sim` settings hold for the simulator chosen."""

import copy
import functools
from contextlib import suppress
from typing import Any

from algos.tracking.progress import say
from sims.gyms.env import GymnasiumConfig
from sims.mujoco.env import MujocoConfig
from sims.stored import implied
from sims.tabletop import TabletopConfig
from vla.config import TARGET, field_types, resolve, same_class
from vla.errors import HoneError
from vla.files import read_json, user_path

_OWN_EXPERTS = [f"sims.gyms.{name}:expert" for name in ("sawyer", "gym_hil_panda", "ogbench_cube")]
_say_once = functools.cache(say)
"""A command may compose its settings twice."""


def from_experiment(experiment: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    own = experiment.get("sim")
    if not isinstance(own, dict):
        return {}
    return own if same_class(own, chosen) else _tabletop(own, chosen)


def from_checkpoint(trained: Any, chosen: Any) -> Any:
    if not (isinstance(trained, dict) and isinstance(chosen, dict)):
        return {}
    if TARGET not in chosen:
        return _harmless(trained) | implied(trained)
    if not (kept := _tabletop(trained, chosen)) and trained.get(TARGET) == chosen[TARGET]:
        _say_once("This sim= has its own settings. Leave it out to use the checkpoint's.")
    return kept | (implied(chosen) and implied(trained))


def from_run(out: object, chosen: Any) -> dict[str, Any]:
    """What the run in `out` did without storing it, so that its command still resumes it."""
    with suppress(HoneError, OSError, KeyError, TypeError):  # The job will say what is wrong.
        stored = read_json(user_path(str(out)) / "run.json")["config"]["sim"]
        return implied(chosen) and implied(stored)
    return {}


def _tabletop(before: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """What our engines share, such as tasks. From MuJoCo, `sim=mujoco` asks for the defaults."""
    with suppress(HoneError):  # Building the config will say what is wrong.
        engines = [resolve(TabletopConfig, sim, "sim") for sim in (before, chosen)]
        if not all(issubclass(engine, MujocoConfig) for engine in engines):
            shared = field_types(TabletopConfig).keys() & field_types(engines[1]).keys()
            shared -= {"num_envs", *chosen}
            return {key: value for key, value in before.items() if key in shared}
    return {}


def _harmless(trained: dict[str, Any]) -> dict[str, Any]:
    """Without what names a program to run or a function to call, but for Hone's own experts."""
    sim, unsafe = copy.deepcopy(trained), {}
    with suppress(HoneError):
        resolve(GymnasiumConfig, sim, "sim")
        if sim.get("expert") not in _OWN_EXPERTS:
            unsafe["sim.expert"] = sim.pop("expert", None)
    if isinstance(workers := sim.get("workers"), dict):
        unsafe |= {f"sim.workers.{key}": workers.pop(key, None) for key in ("python", "variables")}
    if keys := [key for key, value in unsafe.items() if value]:
        _say_once(f"A checkpoint does not pass on {', '.join(keys)}. Give it again if you need it.")
    return sim
