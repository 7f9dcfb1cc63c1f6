"""The tabletop as a MuJoCo model: an arm, a table, a light, cameras and a task's props."""

from collections.abc import Sequence

import mujoco
import numpy as np

from sims.mjcf_meshes import add_convex_parts, add_surfaces
from sims.robots.arm import PATCH, Arm, Patch
from sims.robots.load import LoadedArm
from sims.tasks.task import Part, Prop
from sims.variation import TEXTURES
from vla.errors import HoneError

_TABLETOP = """
<mujoco>
  <option integrator="implicitfast" cone="elliptic" impratio="5" tolerance="1e-6">
    <flag autoreset="disable"/>
  </option>
  <size memory="512K"/>
  <statistic extent="1" center="0.5 0 0.1"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0 0 0" specular="0 0 0"/>
    <map znear="0.01" zfar="10" shadowclip="1"/>
  </visual>
  <worldbody>
    <light type="directional" pos="1.2 0.4 2" dir="-0.45 -0.2 -1" diffuse="0.6 0.6 0.6"
           specular="0 0 0"/>
    <geom name="table" type="plane" size="3 3 4" pos="0.3 0 0" rgba="0.47 0.38 0.3 1"
          conaffinity="3"/>
    <camera name="front" pos="1.2 0 0.45" xyaxes="0 1 0 -0.52 0 0.855" fovy="40"/>
    <camera name="viewer" pos="1.25 -0.5 0.62" xyaxes="0.53 0.85 0 -0.4 0.25 0.88" fovy="44"/>
  </worldbody>
</mujoco>
"""
ARM = "arm/"
"""What the names of the arm's bodies, joints and actuators begin with."""
VIEWER = "viewer"
"""The camera from which videos are rendered."""
TABLE = "table"
PATTERNS = tuple(f"pattern{number}" for number in range(1, TEXTURES + 1))
"""The randomised materials that the table may have."""
_PATTERN_PIXELS = 64
_MESH_MEMORY = 2**20
"""Bytes for the contacts of each mesh, which may touch with many of its parts at once."""
_DRAWER_DRAG = 0.5, 5.0
"""A sliding prop's dry friction in N, and damping in N s/m."""


def build_spec(
    robot: LoadedArm, props: Sequence[Prop], timestep: float, *, patterns: bool = False
) -> mujoco.MjSpec:
    """Each prop is a body, and each has a contact sensor, under its own name."""
    spec, arm = mujoco.MjSpec.from_string(_TABLETOP), robot.arm
    if arm.patch:
        _follow(spec, arm.patch)
    spec.option.timestep = timestep
    try:
        robot.spec.option = spec.option
        spec.attach(robot.spec, prefix=ARM, frame=spec.worldbody.add_frame())
        for camera in spec.cameras:
            camera.name = camera.name.removeprefix(ARM)
        for index, prop in sorted(enumerate(props), key=lambda item: bool(item[1].slides)):
            _add_prop(spec, prop, ARM + arm.hand, position=(0.2 * index, 1.0, prop.size[-1]))
    except ValueError as error:
        raise _compile_error(arm, error) from error
    if patterns:
        _add_patterns(spec)
    return spec


def compiled(spec: mujoco.MjSpec, arm: Arm) -> mujoco.MjModel:
    try:
        return spec.compile()
    except ValueError as error:
        raise _compile_error(arm, error) from error


def _follow(spec: mujoco.MjSpec, patch: Patch) -> None:
    """Move the cameras, so that they see `patch` as they would the Panda's."""
    usual, own = (np.pad(corners, ((0, 0), (0, 1))) for corners in (PATCH, patch))
    scale = (np.ptp(own, 0)[:2] / np.ptp(usual, 0)[:2]).max()
    for camera in spec.cameras:
        camera.pos = own.mean(0) + scale * (camera.pos - usual.mean(0))


def _compile_error(arm: Arm, error: ValueError) -> HoneError:
    return HoneError(
        f"The scene with the arm {arm.mjcf!r} does not compile: {error}\n"
        "Check sim.arm and the tasks' props."
    )


def _add_prop(spec: mujoco.MjSpec, prop: Prop, hand: str, position: tuple[float, ...]) -> None:
    if slide := prop.slides:
        body = spec.body(slide.within).add_body(name=prop.name, pos=slide.shut)
        joint = body.add_joint(name=prop.name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(1, 0, 0))
        joint.range = 0, slide.travel
        joint.frictionloss, joint.damping[0] = _DRAWER_DRAG
        spec.add_exclude(bodyname1=slide.within, bodyname2=prop.name)
    else:
        body = spec.worldbody.add_body(name=prop.name, pos=position, mocap=prop.mass is None)
        if prop.mass is not None:
            body.add_freejoint(name=prop.name)
    for geom, share in _add_shapes(spec, body, prop):
        geom.contype, geom.conaffinity = int(prop.solid), 3 * prop.solid
        if prop.mass is not None:
            geom.mass = prop.mass * share / (1 + len(prop.parts))
        if prop.friction is not None:
            geom.friction[0], geom.priority = prop.friction, 1
    spec.add_sensor(
        name=prop.name,
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_XBODY,  # For this sensor: the body and all below it.
        objname=hand,
        reftype=mujoco.mjtObj.mjOBJ_BODY,
        refname=prop.name,
        intprm=(1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1),
    )


def _add_shapes(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, prop: Prop
) -> list[tuple[mujoco.MjsGeom, float]]:
    """The geoms that may collide, each with its share of the shape that it is part of."""
    parts, geoms = list(prop.parts), []
    if prop.shape != "mesh":
        parts.insert(0, Part(prop.shape, prop.size, (0.0, 0.0, 0.0)))
    elif prop.mesh:
        add_surfaces(spec, body, prop.mesh, prop.color)
        if prop.solid or prop.mass is not None:
            geoms = add_convex_parts(spec, body, prop.mesh)
            spec.memory += _MESH_MEMORY
    for part in parts:
        geom = body.add_geom(
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{part.shape.upper()}"),
            size=part.size if part.shape == "box" else (part.size[0], part.size[-1], 0.0),
            pos=part.offset,
            rgba=(*(part.color or prop.color), 1.0),
        )
        geoms.append((geom, 1.0))
    return geoms


def _add_patterns(spec: mujoco.MjSpec) -> None:
    """Grey patterns that tile, and darken the table's own colour: stripes, checks and blotches."""
    size = _PATTERN_PIXELS
    places = np.indices((size, size)).transpose(1, 2, 0) * 2 * np.pi / size
    for number, name in enumerate(PATTERNS):
        draws, count = np.random.default_rng(number), (1, 2, 4, 12)[number % 4]
        waves = draws.integers(1, 5, (2, count)) * draws.choice([-1, 1], (2, count))
        relief = np.sin(places @ waves + draws.uniform(0, 2 * np.pi, count)).sum(-1)
        grey = 255 * (0.8 + 0.2 * np.tanh(3 * relief / relief.std()))
        texture = spec.add_texture(
            name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=size, height=size, nchannel=3
        )
        texture.data = grey.astype(np.uint8).repeat(3).tobytes()
        material = spec.add_material(name=name, texuniform=True, texrepeat=(5, 5), specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
