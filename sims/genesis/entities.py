"""A Scene as Genesis's entities.

Genesis compensates gravity for a whole entity, and can move a fixed body in each env only if it is
a root of one. So the model is cut in three: the table, the arm and the props.
"""

import math
from collections.abc import Collection
from typing import Any

import mujoco

from sims.mjcf import TABLE
from sims.scene import Scene
from vla.errors import HoneError

_TABLE_HALF = 50.0
"""Metres. A plane holds objects only where it is drawn, and unused props stand far away."""


def add_entities(gs: Any, world: Any, scene: Scene) -> list[int]:
    """Add `scene` to the Genesis scene `world`. Returns the link of each of the model's bodies.

    Joints keep their order, so `qpos` and `qvel` are as in MuJoCo.
    """
    spec, names = _adapted(scene), {prop.name for prop in scene.props}
    roots = range(len(spec.worldbody.bodies))
    props = [root for root in roots if spec.worldbody.bodies[root].name in names]
    parts = {"table": [], "arm": [root for root in roots if root not in props]}
    links: list[int] = []
    for name, kept in (parts | ({"props": props} if props else {})).items():
        morph = gs.morphs.MJCF(
            file="<mujoco/>",
            default_armature=None,
            align=False,
            batch_fixed_verts=True,
            decimate=False,
            decompose_object_error_threshold=math.inf,  # A mesh is its hull, as in MuJoCo.
        )
        # Its parser takes a compiled model too, which needs no mesh files and rounds no numbers.
        morph.file = model = _part(spec, kept)
        material = gs.materials.Rigid(gravity_compensation=_compensation(model))
        surface = gs.surfaces.Default(smooth=False)  # Or a box would be shaded like a pillow.
        entity = world.add_entity(morph, material=material, surface=surface, name=name)
        links += [link.idx for link in entity.links][-max(model.nbody - 1, 1) :]
    return links


def _adapted(scene: Scene) -> mujoco.MjSpec:
    """A copy of the scene that Genesis reads as MuJoCo does the original."""
    spec = scene.spec.copy()
    spec.geom(TABLE).size[:2] = _TABLE_HALF
    # Nothing collides with itself anyway, and Genesis would rewrite every mask for an exclusion.
    for element in (*spec.sensors, *spec.excludes):
        spec.delete(element)
    fixed = [body for body in spec.worldbody.bodies if body.mocap]
    for body in fixed:
        body.pos = 0, 0, 0  # Elsewhere, Genesis would hang it from a link for the world.
    # A contact has the higher friction of its two shapes, whatever their priorities. So what
    # stands still gives way, and what slides on it decides.
    least = scene.model.geom_friction[:, 0].min()
    for body in (spec.worldbody, *fixed):
        for geom in body.geoms:
            if not geom.priority:
                geom.friction[0] = least
    return spec


def _part(whole: mujoco.MjSpec, roots: Collection[int]) -> mujoco.MjModel:
    """A model of the world's children `roots` alone; or, given none, of the world's own shapes."""
    spec = whole.copy()
    others = [body for root, body in enumerate(spec.worldbody.bodies) if root not in roots]
    for element in (*others, *(spec.worldbody.geoms if roots else ())):
        spec.delete(element)
    return spec.compile()


def _compensation(model: mujoco.MjModel) -> float:
    moving = (model.body_weldid > 0) & (model.body_mass > 0)
    shares = set(model.body_gravcomp[moving].tolist())
    if len(shares) > 1:
        raise HoneError(
            "Genesis compensates gravity for the whole arm or not at all. "
            "Give every moving body of sim.arm the same gravcomp."
        )
    return shares.pop() if shares else 0.0
