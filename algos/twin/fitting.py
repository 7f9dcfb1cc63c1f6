"""The settings under which a twin sees and acts as its robot does."""

from typing import Any, get_args

from sims.tabletop import StateName
from sims.tasks.task import AXES
from sims.twin.description import FILE
from sims.twin.env import TwinConfig
from vla.errors import HoneError
from vla.spec import Spec


def settings_for(spec: Spec) -> dict[str, Any]:
    """Those keys of a `TwinConfig` that `spec` decides."""
    highs = dict(zip(spec.action.names, spec.action.high, strict=True))
    found: dict[str, Any] = {"cameras": tuple(camera.name for camera in spec.cameras)}
    if spec.cameras:
        found["image_size"] = spec.cameras[0].height
    if known := tuple(field.name for field in spec.state if field.name in get_args(StateName)):
        found["state"] = known
    found["control_hz"] = spec.control_hz
    for key, axes in (("max_move", AXES[:3]), ("max_turn", AXES[3:])):
        if most := [highs[f"d{axis}"] for axis in axes if f"d{axis}" in highs]:
            found[key] = most[-1]
    return found


def require_settings(sim: TwinConfig, ours: Spec, theirs: Spec, source: str) -> None:
    """Raise with what to change, if the twin's Spec `ours` differs from `theirs` by a setting."""
    lines = ours.mismatches(theirs)
    wanted, axes = settings_for(theirs), [a for a in AXES if f"d{a}" in theirs.action.names]
    # A camera that only one of them has is left out. With none in common, no setting helps.
    shared = tuple(name for name in sim.cameras or () if name in wanted["cameras"])
    wanted["cameras"] = shared or sim.cameras
    words = [
        f"sim.{key}=" + (f"[{','.join(own)}]" if isinstance(own, tuple) else str(own))
        for key, own in wanted.items()
        if own != getattr(sim, key)
    ]
    fixes = [f"Add to each command that has sim.twin: {' '.join(words)}"] if words else []
    if set(axes) != set(sim.described.axes):
        fixes.append(f"Set in {sim.folder / FILE}: axes: [{', '.join(axes)}]")
    if lines and axes and fixes:
        raise HoneError(
            f"Spec mismatch: {source} does not fit the twin.\n"
            + "".join(f"  {line}\n" for line in lines)
            + "\n".join(fixes)
        )
