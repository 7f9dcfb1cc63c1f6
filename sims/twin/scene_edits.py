"""Edits that turn the plain tabletop's model into that of a real scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.mjcf import ARM, HIDDEN
from sims.robots.arm import Arm
from sims.twin.optics import Floats, Optics, gaze
from vla.config import Bound, Positive

_MESH = mujoco.mjtGeom.mjGEOM_MESH
_LIFT = 0.0004
"""Metres by which an image is drawn above the plane that it lies on."""
Seconds = Annotated[float, Bound(lambda x: 0 <= x <= 1, "in seconds, from 0 to 1")]


@dataclass(frozen=True)
class TexturedMesh:
    vertices: Floats
    faces: NDArray[Any]
    uv: Floats
    """[V, 2]: each vertex's texture coordinates, across and down, from 0 to 1."""
    image: NDArray[np.uint8]


@dataclass(frozen=True)
class MeshFiles:
    """A textured mesh on disk, with convex pieces to collide by."""

    mesh: str
    texture: str
    hulls: Sequence[str] = ()
    scale: Sequence[float] = (1.0, 1.0, 1.0)


@dataclass
class TwinDynamics:
    delay: Seconds = 0.0
    """Seconds from when an action is sent until the robot has it."""
    lag: Seconds = 0.0
    """Seconds by which the joints trail a moving target."""
    gain: Annotated[float, Positive] = 1.0
    """The servos' stiffness, as a share of that in the arm's model."""
    gripper_speed: Annotated[float, Positive] = 1.0
    """The gripper's speed, as a share of that in the arm's model."""
    friction: Annotated[float, Positive] = 1.0
    """Factor on the objects' friction, on the table and in the hand."""
    carries: bool = False
    """Whether a step's unfinished motion is added to the next, as by Hone's safety node."""


def add_visual_mesh(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, skin: TexturedMesh | MeshFiles
) -> None:
    """It is rendered, and does not collide."""
    texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D)
    mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    if isinstance(skin, MeshFiles):
        texture.file, mesh.file, mesh.scale = skin.texture, skin.mesh, skin.scale
    else:
        texture.height, texture.width, texture.nchannel = skin.image.shape
        texture.data, mesh.usertexcoord = skin.image.tobytes(), skin.uv.ravel()
        mesh.uservert, mesh.userface = skin.vertices.ravel(), skin.faces.ravel()
    material = spec.add_material(name=name, specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    body.add_geom(
        type=_MESH, meshname=name, material=name, rgba=(1,) * 4, contype=0, conaffinity=0, mass=0
    )


def sheet(image: NDArray[np.uint8], corners: Any, layer: int = 1) -> TexturedMesh:
    """An image that lies on a plane. `corners` go from its top left to its bottom left."""
    vertices = np.array(corners, np.float64) + np.array([0, 0, layer * _LIFT])
    faces = np.array([[0, 1, 2], [0, 2, 3]])
    if np.cross(*(vertices[[1, 2]] - vertices[0]))[2] < 0:
        faces = faces[:, ::-1]
    return TexturedMesh(vertices, faces, np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]), image)


def reshape(spec: mujoco.MjSpec, prop: str, skin: TexturedMesh | MeshFiles) -> None:
    """Give a prop this look. It collides by its convex hull, or by those in the files."""
    body = spec.body(prop)
    (plain,) = body.geoms
    hulls: list[dict[str, Any]] = (
        [{"file": file, "scale": skin.scale} for file in skin.hulls]
        if isinstance(skin, MeshFiles)
        else [{"uservert": skin.vertices.ravel()}]
    )
    for number, hull in enumerate(hulls):
        spec.add_mesh(name=(name := f"{prop}/{number}"), **hull)
        geom = body.add_geom(type=_MESH, meshname=name, group=HIDDEN, conaffinity=3)
        geom.mass = plain.mass / len(hulls)
    spec.delete(plain)
    add_visual_mesh(spec, body, f"{prop}/skin", skin)


def mount(
    spec: mujoco.MjSpec, arm: Arm, name: str, pose: Floats, optics: Optics, *, on_tool: bool
) -> None:
    """A camera whose optical frame is at `pose`, in place of any of that name."""
    for camera in [own for own in spec.cameras if own.name == name]:
        spec.delete(camera)
    body = spec.body(ARM + arm.tool) if on_tool else spec.worldbody
    body.add_camera(name=name, pos=pose[:3, 3], quat=gaze(pose), fovy=optics.fovy)


def tune(spec: mujoco.MjSpec, arm: Arm, dynamics: TwinDynamics) -> None:
    """All but the delay, which is the Env's."""
    for name in arm.joints:
        servo, joint = spec.actuator(ARM + name), spec.joint(ARM + name)
        servo.gainprm *= dynamics.gain
        servo.biasprm *= dynamics.gain
        joint.damping[0] += dynamics.lag * servo.gainprm[0]
    for name in arm.fingers:
        spec.joint(ARM + name).damping[0] /= dynamics.gripper_speed
    for geom in spec.geoms:
        geom.friction[0] *= dynamics.friction
