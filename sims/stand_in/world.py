"""The sim-to-sim target's ground truth. Only tests and benchmarks may compare a twin with it."""

from functools import cache
from typing import Any

import cv2
import mujoco
import numpy as np

from sims.mjcf import ARM, TABLE
from sims.robots.arm import Arm
from sims.tasks.task import Prop
from sims.twin import scene_edits
from sims.twin.lens import Lens
from sims.twin.optics import Floats, Optics
from sims.twin.scene_edits import TexturedMesh, TwinDynamics, add_visual_mesh, sheet


def look_at(eye: Any, target: Any, up: Any = (0, 0, 1)) -> Floats:
    """The pose of a camera's optical frame."""
    ahead, pose = np.subtract(target, eye), np.eye(4)
    right = np.cross(ahead, up)
    axes = np.stack([right, np.cross(ahead, right), ahead], 1)
    pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), eye
    return pose


PROPS = (
    Prop("block", "box", (0.022, 0.018, 0.021), (0.72, 0.14, 0.12), mass=0.16, clearance=0.045),
    Prop("jar", "cylinder", (0.022, 0.026), (0.16, 0.5, 0.3), mass=0.11, clearance=0.045),
    Prop("coaster", "cylinder", (0.056, 0.006), (0.18, 0.3, 0.66), mass=None, clearance=0.065),
)
DYNAMICS = TwinDynamics(delay=0.06, lag=0.015, gain=0.6, gripper_speed=0.7, friction=0.65)
CAMERAS = {
    "front": look_at((1.09, 0.07, 0.54), (0.48, -0.01, 0.03), (0.01, 0.03, 1)),
    "wrist": look_at((0.066, 0.004, -0.048), (0.003, -0.002, 0.075), (1, 0.02, 0)),
}
"""In the base's frame, and in the tool's."""
_SQUARE = (0, 160, 960, 960)
OPTICS = {
    "front": Optics(
        Lens(1236, 1233, 648, 472, (-0.14, 0.07, 6e-4, -4e-4, 0), 1280, 960),
        _SQUARE,
        (0.86, 0.9, 1.0),
    ),
    "wrist": Optics(
        Lens(572, 574, 633, 487, (-0.05, 0.012, -3e-4, 5e-4, 0), 1280, 960),
        _SQUARE,
        (1.12, 1.04, 0.95),
    ),
}
PHONE = Optics(Lens(1210, 1212, 793, 607, (0.09, -0.16, 8e-4, -5e-4, 0), 1600, 1200))
_PROFILES = {
    "jar": [(0.8, -1), (1, -0.75), (1, 0.35), (0.62, 0.65), (0.62, 1)],
    "coaster": [(0.96, -1), (1, -0.4), (1, 1)],
}
"""Each ring's radius and height, as shares of the prop's size."""
_JOINT_FRICTION = 0.25
_TOP = (-0.25, 1.15), (-0.75, 0.75)


def edit_scene(spec: mujoco.MjSpec, arm: Arm) -> None:
    (light,) = spec.lights
    light.pos, light.dir, light.diffuse = (0.9, -1.2, 2), (-0.15, 0.55, -1), (0.55, 0.5, 0.42)
    spec.visual.headlight.ambient = 0.5, 0.5, 0.52
    spec.geom(TABLE).rgba = 0.3, 0.33, 0.36, 1
    (near, far), (right, left) = _TOP
    corners = [(near, left, 0), (far, left, 0), (far, right, 0), (near, right, 0)]
    add_visual_mesh(spec, spec.worldbody, "wood", sheet(_wood(), corners))
    wall = {"pos": (-0.7, 0, 0.6), "size": (0.02, 2, 0.6), "rgba": (0.8, 0.79, 0.72, 1)}
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, contype=0, conaffinity=0, **wall)
    for geom in spec.body(ARM + "link0").find_all("geom"):
        geom.rgba[:3] = np.minimum(geom.rgba[:3] * (1.12, 1.08, 1), 1)
    for prop in PROPS:
        scene_edits.reshape(spec, prop.name, _skin(prop))
    for name, pose in CAMERAS.items():
        scene_edits.mount(spec, arm, name, pose, OPTICS[name], on_tool=name == "wrist")
    scene_edits.tune(spec, arm, DYNAMICS)
    for name in arm.joints:  # Which no twin has.
        spec.joint(ARM + name).frictionloss = _JOINT_FRICTION


def _clouds(seed: int, cells: tuple[int, int], side: int) -> Any:
    coarse = np.random.default_rng(seed).standard_normal(cells, np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


@cache
def _wood() -> Any:
    side = 1024
    along = np.arange(side)[None] + 9 * _clouds(0, (6, 14), side)
    grain = 0.045 * np.sin(along / 2.3) * _clouds(1, (5, 40), side)
    grain += 0.03 * _clouds(2, (30, 300), side)
    planks = 0.05 * np.random.default_rng(3).standard_normal(side)[np.arange(side) // 110]
    seams = -0.25 * (np.arange(side) % 110 == 0)
    shade = 1 + grain + planks + seams + 0.035 * _clouds(4, (9, 9), side)
    return (shade[..., None] * [178, 143, 104]).clip(0, 255).astype(np.uint8)


def _skin(prop: Prop) -> TexturedMesh:
    """Rings of vertices from the bottom up, in a mottled colour with a darker band."""
    if prop.shape == "box":
        outline = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1], [1, 1]]) * prop.size[:2]
    else:
        angles = np.linspace(0, 2 * np.pi, 17)
        outline = prop.size[0] * np.stack([np.cos(angles), np.sin(angles)], 1)
    rings = np.array([(0, -1), *_PROFILES.get(prop.name, [(1, -1), (1, 1)]), (0, 1)], float)
    count = len(outline)
    vertices = np.concatenate(
        [np.c_[wide * outline, np.full(count, high * prop.size[-1])] for wide, high in rings]
    )
    uv = np.stack(np.meshgrid(*(np.linspace(0.02, 0.98, n) for n in (count, len(rings)))), -1)
    first = np.arange(len(vertices)).reshape(-1, count)[:-1, :-1, None]
    lower, upper = first + np.array([0, 1, count + 1]), first + np.array([0, count + 1, count])
    faces = np.concatenate([lower[1:], upper[:-1]]).reshape(-1, 3)
    shade = 1 + 0.07 * _clouds(len(prop.name), (12, 12), 64)
    shade[28:33] *= 0.7
    image = (255 * shade[..., None] * prop.color).clip(0, 255).astype(np.uint8)
    return TexturedMesh(vertices, faces, uv.reshape(-1, 2), image)
