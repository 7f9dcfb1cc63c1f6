"""The lists of steps that LeRobot runs before and after a policy, as plain data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vla.config import build
from vla.errors import HoneError
from vla.families.family import Family
from vla.pretrained.source import read_mapping

Step = dict[str, Any]
"""It has a "registry_name" and a "config", and may name a "state_file" and "artifacts"."""

PRE, POST = "policy_preprocessor", "policy_postprocessor"
RENAME, TOKENIZER = "rename_observations_processor", "tokenizer_processor"
NORMALIZE, UNNORMALIZE = "normalizer_processor", "unnormalizer_processor"
RELATIVE, ABSOLUTE = "relative_actions_processor", "absolute_actions_processor"
_BATCH, _DEVICE = "to_batch_processor", "device_processor"
_COMMON = (RENAME, _BATCH, TOKENIZER, _DEVICE, NORMALIZE, UNNORMALIZE, RELATIVE, ABSOLUTE)
_OLD_RELATIVE = "delta_actions_processor"
"""Its name in LeRobot 0.5."""


def new_step(name: str, /, **settings: Any) -> Step:
    return {"registry_name": name, "config": settings}


def read_steps(folder: Path, file: str, own_steps: Sequence[Step]) -> list[Step]:
    """PRE or POST. A step that is neither common nor among the family's own is refused."""
    path = folder / f"{file}.json"
    steps = build(list[dict[str, Any]], read_mapping(path).get("steps"), f"{path}: steps")
    for step in steps:
        if step.get("registry_name") == _OLD_RELATIVE:
            step["registry_name"] = RELATIVE
        name = step.get("registry_name")
        if name not in _COMMON and not find(own_steps, name):
            raise HoneError(
                f"{path} has the step {name or step.get('class')!r}, which Hone's own model does "
                "not do. Check that policy= names its family, or run it with policy=lerobot."
            )
        build(dict[str, Any], step.get("config", {}), f"{path}: {name}.config")
        build(dict[str, str], step.get("artifacts", {}), f"{path}: {name}.artifacts")
    if not find(steps, needed := NORMALIZE if file == PRE else UNNORMALIZE):
        raise HoneError(f"{path} lacks the step {needed}. Restore it from a copy.")
    return steps


def usual_steps(modes: object, own_steps: Sequence[Step]) -> dict[str, list[Step]]:
    """What a policy did by itself before there were processors."""
    first = [new_step(RENAME, rename_map={}), new_step(_BATCH)]
    cpu = new_step(_DEVICE, device="cpu")
    return {
        PRE: [*first, *own_steps, cpu, new_step(NORMALIZE, norm_map=modes)],
        POST: [new_step(UNNORMALIZE, norm_map=modes), cpu],
    }


def find(steps: Sequence[Step], name: object) -> Step | None:
    return next((step for step in steps if step["registry_name"] == name), None)


def index_of(steps: Sequence[Step], name: str) -> int:
    return [step["registry_name"] for step in steps].index(name)


def put(steps: list[Step], index: int, name: str, /, **settings: Any) -> None:
    """Give the step `name` these settings. If there is none, add it at `index`."""
    if step := find(steps, name):
        step["config"] = settings
    else:
        steps.insert(index, new_step(name, **settings))


def relative_mask(settings: Mapping[str, Any], size: int) -> list[bool]:
    """Which of an action's dimensions are measured from the state's of the same number."""
    if not settings.get("enabled"):
        return []
    names = [str(name).lower() for name in settings.get("action_names") or ()]
    absolute = [str(word).lower() for word in settings.get("exclude_joints") or () if word]
    mask = [not any(word in name for word in absolute) for name in names]
    return (mask + [True] * size)[:size]


def relative_settings(family: Family) -> dict[str, Any]:
    """The settings whose `relative_mask` is that of `family`."""
    anchors, names = family.embodiment.anchors, list(family.spec.action.names)
    if not anchors:
        return {"enabled": False, "exclude_joints": [], "action_names": names}
    pairs = zip(anchors, family.state_columns, strict=False)
    if len(family.state_columns) < len(names) or any(a not in (None, c) for a, c in pairs):
        raise HoneError(
            "LeRobot measures each relative action from the state's dimension of the same number. "
            f"To export, train with policy.state=[{family.config.relative_to},...], where the "
            f"fields have at least {len(names)} dimensions in all."
        )
    mask = [i < len(anchors) and anchors[i] is not None for i in range(len(names))]
    for labels in (names, [f"<{name}>" for name in names]):  # It excludes by parts of names.
        absolute = [label for label, on in zip(labels, mask, strict=True) if not on]
        settings = {"enabled": True, "exclude_joints": absolute, "action_names": labels}
        if relative_mask(settings, len(names)) == mask:
            break
    return settings
