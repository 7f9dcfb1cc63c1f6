"""Which of a checkpoint's or an experiment's `sim` settings carry over to the chosen simulator."""

import copy
import functools
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from algos.tracking.progress import say
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopConfig
from vla import checkpoint, migration, trust
from vla.config import TARGET, field_types, merge, resolve, same_class
from vla.errors import HoneError

_OWN_EXPERTS = [f"sims.gyms.{name}:expert" for name in ("sawyer", "gym_hil_panda", "ogbench_cube")]
_OWN_EXPERTS += ["sims.gyms.pusht_expert:expert", "sims.gyms.aloha:transfer_expert"]
_say_once = functools.cache(say)
"""A command may compose its settings twice."""


def from_experiment(experiment: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    sim = experiment.get("sim")
    if not isinstance(sim, dict):
        return {}
    return sim if same_class(sim, chosen) else _tabletop(sim, chosen)


def with_checkpoints_sim(data: dict[str, Any], path: str, *, warn: bool = False) -> dict[str, Any]:
    """A job's settings, with the simulator that the checkpoint was trained in under its `sim`.

    Pass the result to `require_trusted`. With `warn`, say so if a chosen simulator replaces it.
    """
    notes = checkpoint.read(str(path), tensors=False).notes
    trained, chosen = notes.get("sim"), data.get("sim", {})
    if not (trained and isinstance(trained, dict) and isinstance(chosen, dict)):
        return data
    if data.get("planner") is not None and isinstance(trained.get("whole"), dict):
        trained = trained["whole"]  # The policy learned the sub-tasks of these.
    kept = _tabletop(trained, chosen) if TARGET in chosen else _without_code(trained)
    if warn and not kept and TARGET in trained and same_class(trained, chosen):
        _say_once("This sim= has its own settings. Leave it out to use the checkpoint's.")
    return migration.with_implied_sim(data | {"sim": merge(kept, chosen)}, notes.get("implied"))


def require_trusted(sim: Any, named: Collection[str]) -> None:
    """Raise if `sim` would import a module that the user has not `named`, imported or trusted."""
    for module, key in imports(sim).items():
        if module not in named and module not in sys.modules:
            trust.require(module, f"The checkpoint's {key}")


def imports(sim: Any) -> dict[str, str]:
    """The modules that register a simulator's environments, each with the key that names it."""
    if not isinstance(sim, dict):
        return {}
    lists = {key: value for key, value in sim.items() if isinstance(value, list)}
    tasks, listed = lists.get("tasks", []), lists.get("imports", [])
    ids = {"sim.id": sim.get("id")}
    ids |= {f"sim.tasks.{n}.id": t.get("id") for n, t in enumerate(tasks) if isinstance(t, dict)}
    found = {str(id).rpartition(":")[0]: key for key, id in ids.items() if ":" in str(id)}
    return found | dict.fromkeys(map(str, listed), "sim.imports")


def _tabletop(before: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """What the tabletop engines share, such as tasks. MuJoCo to `sim=mujoco` keeps nothing."""
    with suppress(HoneError):  # Building the config reports it.
        engines = [resolve(TabletopConfig, sim, "sim") for sim in (before, chosen)]
        if not all(issubclass(engine, MujocoConfig) for engine in engines):
            shared = field_types(TabletopConfig).keys() & field_types(engines[1]).keys()
            shared -= {"num_envs", *chosen}
            return {key: value for key, value in before.items() if key in shared}
    return {}


def _without_code(trained: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys that name a program to run or a function to call, except Hone's own experts."""
    sim, unsafe = copy.deepcopy(trained), dict[str, object]()
    if isinstance(expert := sim.get("expert"), str) and ":" in expert:
        unsafe["sim.expert"] = expert not in _OWN_EXPERTS and sim.pop("expert")
    if isinstance(workers := sim.get("workers"), dict):
        unsafe |= {f"sim.workers.{key}": workers.pop(key, None) for key in ("python", "variables")}
    if keys := [key for key, value in unsafe.items() if value]:
        _say_once(f"A checkpoint does not pass on {', '.join(keys)}. Give it again if you need it.")
    return sim
