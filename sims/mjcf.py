"""The tabletop as a MuJoCo model: an arm, a table, a light, cameras and a task's props."""

from collections.abc import Sequence

import mujoco
import numpy as np

from sims.robots.arm import PATCH, Arm, Patch
from sims.robots.load import LoadedArm
from sims.robots.shapes import Floats
from sims.tasks.props import Mesh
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
_MESH = mujoco.mjtGeom.mjGEOM_MESH
HIDDEN = 3
"""The first geom group that is not drawn."""
_CREASE = np.cos(np.radians(30))
"""A corner is shaded flat if its face is turned by more than this from the mean around it."""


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
        _add_surfaces(spec, body, prop.mesh, prop.color)
        if prop.solid or prop.mass is not None:
            geoms = _add_convex_parts(spec, body, prop.mesh)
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


def _add_surfaces(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, mesh: Mesh, color: Sequence[float]
) -> None:
    """They are only seen, and do not collide. `color` is for those to which the file gives none."""
    for number, surface in enumerate(mesh.load().surfaces):
        name = f"{body.name}/surface{number}"
        add_mesh(spec, name, surface.triangles, surface.uv)
        rgba = (*(surface.color or color), 1.0)
        geom = body.add_geom(type=_MESH, meshname=name, rgba=rgba, contype=0, conaffinity=0, mass=0)
        if surface.texture is not None:
            texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D)
            texture.height, texture.width, texture.nchannel = surface.texture.shape
            texture.data = surface.texture.tobytes()
            material = spec.add_material(name=name, specular=0)
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = geom.material = name


def _add_convex_parts(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, mesh: Mesh
) -> list[tuple[mujoco.MjsGeom, float]]:
    """Returns each geom, with its share of their volume."""
    solid = mesh.load().solid
    from sims.convex import collision_parts  # Only now: it needs an extra, which `load` asks for.

    hulls, geoms = collision_parts(solid, mesh.file), []
    volume = sum(hull.volume for hull in hulls)
    for number, hull in enumerate(hulls):
        name = f"{body.name}/hull{number}"
        spec.add_mesh(name=name, uservert=hull.vertices.ravel())
        geom = body.add_geom(type=_MESH, meshname=name, group=HIDDEN)
        geoms.append((geom, hull.volume / volume))
    return geoms


def add_mesh(spec: mujoco.MjSpec, name: str, triangles: Floats, uv: Floats | None = None) -> None:
    """A mesh to draw, from its corners [F, 3, 3] and any places [F, 3, 2] in a texture."""
    vertices, faces = _indexed(triangles)
    normals, face_normals = _indexed(_normals(vertices, faces))
    mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    # MuJoCo wants four vertices, and a material may have a single triangle.
    mesh.uservert = np.resize(vertices, (max(len(vertices), 4), 3)).ravel()
    mesh.userface = faces.ravel()
    mesh.usernormal, mesh.userfacenormal = normals.ravel(), face_normals.ravel()
    if uv is not None:
        uv, face_uv = _indexed(uv)
        mesh.usertexcoord, mesh.userfacetexcoord = uv.ravel(), face_uv.ravel()


def _indexed(corners: Floats) -> tuple[Floats, np.ndarray]:
    """The distinct rows of `corners` [F, 3, N], and the index [F, 3] of each corner's."""
    rows, indices = np.unique(corners.reshape(-1, corners.shape[-1]), axis=0, return_inverse=True)
    return rows, indices.reshape(-1, 3)


def _normals(vertices: Floats, faces: np.ndarray) -> Floats:
    """[F, 3, 3]: smooth on curves, and sharp at edges."""
    a, b, c = vertices[faces].swapaxes(0, 1)
    areas, around = np.cross(b - a, c - a)[:, None], np.zeros_like(vertices)
    np.add.at(around, faces, areas)
    flat, smooth = (
        v / np.linalg.norm(v, axis=-1, keepdims=True).clip(1e-30) for v in (areas, around[faces])
    )
    return np.where((flat * smooth).sum(-1, keepdims=True) > _CREASE, smooth, flat)
