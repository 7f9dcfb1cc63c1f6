"""A twin's description as a MuJoCo model."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from sims.mjcf import TABLE, build_spec
from sims.robots.arm import PATCH, Arm
from sims.robots.load import load
from sims.scene import SceneHook
from sims.twin.description import FILE, Tabletop, Twin, TwinObject
from sims.twin.scene_edits import MeshFiles, add_visual_mesh, mount, reshape, tune
from vla.config import default
from vla.errors import HoneError
from vla.files import read_bytes, write_text

MJCF = "scene.xml"
_NOTICE = "<!-- For other tools. Hone writes this from twin.yaml, and reads only that. -->\n"


def arm_of(twin: Twin, folder: Path) -> Arm:
    """With its file found, and its reach fitted to the twin's table."""
    arm, changes = twin.arm, {}
    if arm.file and not arm.path.is_absolute():
        changes["file"] = str(folder / arm.path)
    regions = np.array([task.region or twin.region for task in twin.tasks] or [twin.region])
    low, high = regions[:, 0].min(0), regions[:, 1].max(0)
    if arm.file:
        patch = arm.patch or (tuple(low.tolist()), tuple(high.tolist()))
        return replace(arm, patch=patch, **changes)  # type: ignore[arg-type]
    for key, shift in (("reach_low", low - PATCH[0]), ("reach_high", high - PATCH[1])):
        if getattr(arm, key) == default(Arm, key):
            wider = np.minimum(shift, 0) if key == "reach_low" else np.maximum(shift, 0)
            # A table within a millimetre or two of the base is level with it.
            lift = twin.table.height * (abs(twin.table.height) > 0.002)
            changes[key] = tuple(np.add(getattr(arm, key), [*wider, lift]).tolist())  # type: ignore[assignment]
    return replace(arm, **changes)  # type: ignore[arg-type]


def scene_hook(twin: Twin, folder: Path) -> SceneHook:
    """It raises now if a file is missing."""
    looks = {}
    owners: dict[str, TwinObject | Tabletop] = {**twin.objects, TABLE: twin.table}
    for name, own in owners.items():
        for file in (own.mesh, own.texture, *getattr(own, "hulls", ())):
            if not (folder / file).is_file():
                raise HoneError(
                    f"The twin {folder} lacks {file}, of {name}. Copy the whole folder."
                )
    for name, obj in twin.objects.items():
        scale = obj.size / _extents(folder / obj.mesh)
        looks[name] = MeshFiles(obj.mesh, obj.texture, obj.hulls, scale.tolist())
    folder, table = folder.absolute(), twin.table

    def edit(spec: mujoco.MjSpec, arm: Arm) -> None:
        spec.modelfiledir, plane = str(folder), spec.geom(TABLE)
        plane.pos[2], plane.rgba[:3] = table.height, table.beyond
        top = spec.worldbody.add_body(name=TABLE, pos=(0, 0, table.height))
        add_visual_mesh(spec, top, f"{TABLE}/skin", MeshFiles(table.mesh, table.texture))
        for name, files in looks.items():
            reshape(spec, name, files)
        for name, camera in twin.cameras.items():
            mount(spec, arm, name, camera.pose, camera.optics, on_tool=camera.mount == "tool")
        tune(spec, arm, twin.dynamics)

    return edit


def as_photographed(twin: Twin, folder: Path) -> mujoco.MjSpec:
    """The whole scene, with each object where it stood."""
    robot = load(arm_of(twin, folder))
    spec = build_spec(robot, twin.props, 0.01)
    scene_hook(twin, folder)(spec, robot.arm)
    for name, obj in twin.objects.items():
        body = spec.body(name)
        body.pos = *obj.position, twin.table.height + obj.size[2] / 2
        body.quat = np.cos(obj.yaw / 2), 0, 0, np.sin(obj.yaw / 2)
    return spec


def write(twin: Twin, folder: Path) -> None:
    """Write twin.yaml and scene.xml. The assets are there already."""
    spec = as_photographed(twin, folder)
    spec.compile()
    write_text(folder / FILE, twin.text())
    write_text(folder / MJCF, _NOTICE + spec.to_xml())


def _extents(file: Path) -> np.ndarray:
    rows = [line.split()[1:4] for line in read_bytes(file).splitlines() if line.startswith(b"v ")]
    with suppress(ValueError):
        if (extents := np.ptp(np.array(rows, float).reshape(-1, 3), axis=0)).min() > 0:
            return extents
    raise HoneError(f"{file} is not a solid OBJ mesh. Restore it, or build the twin again.")
