"""Upgrades what older releases stored: checkpoints, run folders and a run's `config.yaml`.

Readers pass what they have read through here, so no other code knows about older versions.
Version 1 named Hone's classes by import path, and had other names for some keys and metrics.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from vla.config import TARGET, Tracked, field_types, merge, resolve
from vla.errors import HoneError
from vla.files import read_json, user_path, write_bytes
from vla.registry import CLASSES, RENAMED_KEYS, stable_name

_RENAMED_METRICS = {
    "worth": "value_loss",
    "doubt": "cql_loss",
    "optimism": "h2o_penalty",
    "trust": "importance_weight",
    "held_out_promise": "q_gap",
    "held_out_excess": "q_overestimate",
}
_MOVED_CLASSES = {"algos.imitation.ImitationConfig": "fit/imitation"}
"""Import paths of version 1 that `vla.registry` no longer has. Add to it when a class moves."""
_PLAIN_ACTOR_CRITIC = {"selection": None, "success_bc_coef": 0.0, "critics": {"dynamics": False}}
"""What version 1's off-policy runs did, in keys that they lack."""
_RUN_CONFIG_KEYS = {"out", "seed", "cluster", "wandb", "save_seconds"}
"""A training run's `config.yaml` has all of these, and a hand-written file hardly ever does."""


def upgrade_checkpoint(header: dict[str, Any]) -> dict[str, Any]:
    """The JSON header of a policy's or a reward critic's checkpoint, in the current layout."""
    if header["version"] > 1:
        return header
    header = _with_stable_names(header)
    if isinstance(notes := header.get("notes"), dict) and (implied := _implied(notes)):
        header["notes"] = merge(notes, implied) | {"implied": implied}
    return header


def upgrade_run(info: dict[str, Any]) -> dict[str, Any]:
    """The contents of `run.json`, in the current layout. Its `version` is left as it was."""
    if info["version"] > 1 or not isinstance(config := info.get("config"), dict):
        return info
    return info | {"config": _upgrade_config(config), "implied": _implied(config)}


def upgrade_experiment(data: dict[str, Any]) -> dict[str, Any]:
    """An `experiment=` file, upgraded if it is the `config.yaml` of a version 1 run.

    That file has no version, so it is recognised by its keys and by having no stable names.
    """
    text = json.dumps(data, default=str, skipkeys=True)
    is_current = any(f'"{TARGET}": "{name}"' in text for name in CLASSES)
    return _upgrade_config(data) if data.keys() >= _RUN_CONFIG_KEYS and not is_current else data


def upgrade_metrics(file: Path) -> None:
    """Rename the metrics in a version 1 `metrics.jsonl`.

    A checkpoint records how many bytes of this file it has seen, so each line keeps its length:
    the spaces after separators make room for the longer names.
    """

    def upgraded(line: bytes) -> bytes:
        with suppress(ValueError, RecursionError):  # A power cut can tear a line.
            if (row := json.loads(line)) != (new := _renamed(row, _RENAMED_METRICS)):
                text = json.dumps(new, separators=(",", ":"), ensure_ascii=False).encode()
                return text.ljust(len(line)) if len(text) <= len(line) else line
        return line

    if file.exists():
        write_bytes(file, b"\n".join(map(upgraded, file.read_bytes().split(b"\n"))))


def implied_by_run(out: object) -> dict[str, Any]:
    """Settings that the run in `out` used before they had a key, so that its command resumes it."""
    with suppress(HoneError, OSError, LookupError, TypeError, ValueError):  # The job reports it.
        return dict(upgrade_run(read_json(user_path(str(out)) / "run.json"))["implied"])
    return {}


def with_implied_sim(config: dict[str, Any], implied: Any) -> dict[str, Any]:
    """`config`, with the renderer that an older run or checkpoint of the same simulator used."""
    with suppress(KeyError, TypeError):
        if stable_name(config["sim"][TARGET]) == implied["sim"][TARGET]:
            return config | {"sim": {"renderer": implied["sim"]["renderer"]} | config["sim"]}
    return config


def _upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    config = _with_stable_names(merge(config, _implied(config)))
    # Recognised by a key, because the class may be a user's subclass that is not to be imported.
    if isinstance(algo := config.get("algo"), dict) and "critics" in algo:
        config["algo"] = merge(_PLAIN_ACTOR_CRITIC, _renamed(algo, RENAMED_KEYS))
        config["algo"]["critics"] = _renamed(config["algo"]["critics"], RENAMED_KEYS)
    return config


def _implied(config: dict[str, Any]) -> dict[str, Any]:
    """Values for the keys that `config` lacks, where today's default would behave differently."""
    implied: dict[str, Any] = {}
    grounding = config.get("grounding") if "imitation" in config else None  # Of a policy.
    if isinstance(grounding, dict) and "optimizer" not in grounding:
        implied["grounding"] = {"optimizer": "adam"}
    algo = config.get("algo")
    if isinstance(algo, dict) and "gae_lambda" in algo and "optimizer" not in algo:
        implied["algo"] = {"optimizer": "adam"}
    sim = config.get("sim")
    if isinstance(sim, dict) and "renderer" not in sim and _has_fast_renderer(sim):
        implied["sim"] = {TARGET: stable_name(sim[TARGET]), "renderer": "own"}
    return implied


def _has_fast_renderer(sim: dict[str, Any]) -> bool:
    if (name := stable_name(sim.get(TARGET))) in CLASSES:  # Without importing a simulator.
        return name in ("sim/gymnasium", "sim/metaworld", "sim/libero")
    with suppress(HoneError):  # Building the config reports it.
        return "fast" in str(field_types(resolve(Tracked, sim, "sim")).get("renderer"))
    return False


def _with_stable_names(data: Any) -> Any:
    if isinstance(data, list):
        return [_with_stable_names(item) for item in data]
    if not isinstance(data, dict):
        return data
    data = {key: _with_stable_names(value) for key, value in data.items()}
    if isinstance(path := data.get(TARGET), str):
        data[TARGET] = _MOVED_CLASSES.get(path) or stable_name(path)
    return data


def _renamed(data: Any, names: dict[str, str]) -> Any:
    return {names.get(k, k): v for k, v in data.items()} if isinstance(data, dict) else data
