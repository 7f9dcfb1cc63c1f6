"""A new model of just the arm in a published one, with shapes that are cheap to draw and collide.

Whatever is not copied is left behind: floors, lights, options, keyframes, sensors and actuators.
"""

from collections.abc import Collection

import mujoco
import numpy as np

from sims.robots import shapes
from sims.robots.arm import Arm
from sims.robots.gripper import GripperGeometry
from sims.robots.shapes import Floats
from sims.robots.source import ArmSource

_SLABS = 8
"""A finger's mesh is cut into this many convex pieces, or its hull would fill the jaws."""
_GREY = (0.82, 0.84, 0.87, 1.0)
_UNSEEN = 3
"""The first group of geoms that MuJoCo does not draw."""


def rebuild(
    source: ArmSource, arm: Arm, hand: int, joints: Collection[int], gripper: GripperGeometry
) -> mujoco.MjSpec:
    """The tree that `hand` is in. All its joints but `joints` and the gripper's are made rigid."""
    model, spec = source.model, mujoco.MjSpec()
    spec.compiler.degree = False
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    pointing = data.body(hand).xmat.reshape(3, 3) @ gripper.axes[:, 2]
    fingers = set(model.jnt_bodyid[gripper.joints])
    if gripper.one_jaw:
        fingers.add(model.body_weldid[hand])
    # The base and the first link may rest on the table, so they touch nothing.
    resting = (0, model.body_weldid[source.lineage(hand)[0]], model.jnt_bodyid[min(joints)])

    made: dict[int, mujoco.MjsBody] = {}
    for index in range(1, model.nbody):
        if (lineage := source.lineage(index))[0] != source.lineage(hand)[0]:
            continue
        old = model.body(index)
        if len(lineage) > 1:
            body = made[lineage[-2]].add_body()
        else:
            yaw = (np.cos(arm.base_yaw / 2), 0, 0, np.sin(arm.base_yaw / 2))
            body = spec.worldbody.add_body()
            body.set_frame(spec.worldbody.add_frame(pos=arm.base, quat=yaw))
        made[index] = body
        body.name, body.pos, body.quat, body.gravcomp = old.name, old.pos, old.quat, 1
        body.mass, body.inertia, body.explicitinertial = old.mass[0], old.inertia, True
        body.ipos, body.iquat = old.ipos, old.iquat
        for joint in np.flatnonzero(model.jnt_bodyid == index):
            if joint in joints or joint in gripper.joints:
                _copy_joint(model, int(joint), body)
        grips = model.body_weldid[index] in fingers
        geoms = [int(geom) for geom in np.flatnonzero(model.geom_bodyid == index)]
        solid = [geom for geom in geoms if shapes.collides(model, geom)]
        seen = [g for g in geoms if g not in solid and model.geom_group[g] < _UNSEEN]
        for geom in (*seen, *solid):
            across = pointing @ data.geom_xmat[geom].reshape(3, 3) if grips else None
            if geom in (seen or solid):
                for new in _copy_shape(model, geom, spec, body, across, arm.meshes):
                    new.contype, new.rgba = 0, _color(model, geom)
            if geom in solid and model.body_weldid[index] not in resting:
                for new in _copy_shape(model, geom, spec, body, across, "solid"):
                    new.contype, new.group = 2, _UNSEEN
                    if grips:
                        new.friction[0], new.priority, new.condim = 1.2, 1, 4
        for camera in map(model.camera, np.flatnonzero(model.cam_bodyid == index)):
            body.add_camera(name=camera.name, pos=camera.pos, quat=camera.quat, fovy=camera.fovy[0])
    return spec


def _copy_joint(model: mujoco.MjModel, index: int, body: mujoco.MjsBody) -> None:
    old = model.joint(index)
    joint = body.add_joint(name=old.name, type=int(old.type[0]), pos=old.pos, axis=old.axis)
    joint.range = old.range if old.limited[0] else (-2 * np.pi, 2 * np.pi)
    joint.ref, joint.armature = old.qpos0[0], old.armature[0]
    joint.damping[0], joint.frictionloss = old.damping[0], old.frictionloss[0]


def _copy_shape(
    model: mujoco.MjModel,
    geom: int,
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    across: Floats | None,
    style: str,
) -> list[mujoco.MjsGeom]:
    """A primitive as it is. A mesh in `full`, or as hulls of slabs `across` an axis, or as one."""
    old = model.geom(geom)
    same = {"type": int(old.type[0]), "pos": old.pos, "quat": old.quat, "conaffinity": 0}
    if not shapes.is_mesh(model, geom):
        return [body.add_geom(size=old.size, **same)]
    cloud, faces = shapes.points(model, geom), shapes.faces(model, geom)
    if style == "full":
        meshes = [{"uservert": cloud.ravel(), "userface": faces.ravel()}]
    else:
        slabs = _SLABS if style == "solid" else _SLABS // 2
        pieces = [cloud] if across is None else shapes.slices(cloud, faces, across, slabs)
        hulls = [shapes.hull(piece, detail=5 if style == "solid" else 3) for piece in pieces]
        meshes = [{"uservert": hull.ravel()} for hull in hulls if hull is not None]
    shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # It needs no volume, and is never used.
    names = [spec.add_mesh(name=f"mesh{len(spec.meshes)}", inertia=shell, **m).name for m in meshes]
    return [body.add_geom(meshname=name, **same) for name in names]


def _color(model: mujoco.MjModel, geom: int) -> Floats:
    """A shape that was never meant to be seen, or has no colour, is grey."""
    own, material = model.geom_rgba[geom], model.geom_matid[geom]
    plain = (own == (0.5, 0.5, 0.5, 1)).all()
    if model.geom_group[geom] >= _UNSEEN or (plain and material < 0) or not own[3]:
        return np.array(_GREY)
    return model.mat_rgba[material] if plain else own
