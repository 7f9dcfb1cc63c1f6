"""Which of a checkpoint's or an experiment's `sim` settings hold for the simulator chosen."""

import copy
import functools
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from algos.tracking.progress import say
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopConfig
from vla import trust
from vla.config import TARGET, field_types, resolve, same_class
from vla.errors import HoneError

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
        return _harmless(trained)
    if (
        not (kept := _tabletop(trained, chosen))
        and TARGET in trained
        and same_class(trained, chosen)
    ):
        _say_once("This sim= has its own settings. Leave it out to use the checkpoint's.")
    return kept


def unasked_imports(trained: Any, chosen: Any, values: Mapping[str, str]) -> set[str]:
    """The modules that a checkpoint's simulator would import, and that the command does not name.

    `chosen` is from the command's files, and `values` are its keys.
    """
    texts = (text for key, text in values.items() if re.match(r"sim\.(id|imports|tasks)\b", key))
    named = {*re.findall(r"[\w.]+", " ".join(texts)), *_imports(chosen)}
    return _imports(trained).keys() - named


def require_trusted(sim: Any, unasked: Collection[str]) -> None:
    for module, key in _imports(sim).items():
        if module in unasked:
            trust.require(module, f"The checkpoint's {key}")


def _imports(sim: Any) -> dict[str, str]:
    """The modules that register its environments, each with the key that names it."""
    if not isinstance(sim, dict):
        return {}
    lists = {key: own for key, own in sim.items() if isinstance(own, list)}
    tasks, imports = lists.get("tasks", []), lists.get("imports", [])
    ids = {"sim.id": sim.get("id")}
    ids |= {f"sim.tasks.{n}.id": t.get("id") for n, t in enumerate(tasks) if isinstance(t, dict)}
    found = {str(id).rpartition(":")[0]: key for key, id in ids.items() if ":" in str(id)}
    return found | dict.fromkeys(map(str, imports), "sim.imports")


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
    sim, unsafe = copy.deepcopy(trained), dict[str, object]()
    if isinstance(expert := sim.get("expert"), str) and ":" in expert:
        unsafe["sim.expert"] = expert not in _OWN_EXPERTS and sim.pop("expert")
    if isinstance(workers := sim.get("workers"), dict):
        unsafe |= {f"sim.workers.{key}": workers.pop(key, None) for key in ("python", "variables")}
    if keys := [key for key, value in unsafe.items() if value]:
        _say_once(f"A checkpoint does not pass on {', '.join(keys)}. Give it again if you need it.")
    return sim
