"""Draws many small frames at once, each into its own layer of one texture.

MuJoCo's renderer spends most of a small frame's time on handing over one shape after another. Here
one OpenGL call draws all that is in view in many scenes, with the same triangles and light. Every
layer has the same pixel coordinates, so a frame does not depend on its place in a batch.
"""

import copy
import ctypes
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch
from OpenGL import GL
from OpenGL.GL import shaders

from sims.mjcf import HIDDEN
from sims.mujoco.solids import MESH, Array, solids
from vla.spec import Camera

_PIXELS = 2**18
"""Pixels in all the layers together: few enough to stay in a processor's cache."""
_MAX_LAYERS = 256
_EXTENSION = "GL_ARB_shader_viewport_layer_array"
_POSES = ("geom_xpos", "geom_xmat", "cam_xpos", "cam_xmat", "light_xdir")
_LOOKS = ("geom_rgba", "light_diffuse", "geom_dataid")
_VERTEX = f"""#version 450
#extension {_EXTENSION} : require
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in mat3x4 to_camera;  // Scaled, so that the view's edges are at 45 degrees.
layout(location = 5) in vec4 lamp_and_layer;
layout(location = 6) in vec4 ambient;
layout(location = 7) in vec4 diffuse;
layout(location = 0) uniform vec2 depth;
out vec3 color;
void main() {{
    vec3 seen = vec4(position, 1) * to_camera;
    gl_Position = vec4(seen.x, -seen.y, depth.x * seen.z + depth.y, -seen.z);  // Top row first.
    gl_Layer = int(lamp_and_layer.w);
    color = min(ambient.rgb + diffuse.rgb * max(dot(normal, lamp_and_layer.xyz), 0), 1);
}}
"""
_FRAGMENT = """#version 450
in vec3 color;
out vec4 pixel;
void main() { pixel = vec4(color, 1); }
"""


def is_offered() -> bool:
    """Whether the current context's OpenGL is new enough."""
    if (GL.glGetString(GL.GL_VERSION) or b"") < b"4.5":
        return False
    count = GL.glGetIntegerv(GL.GL_NUM_EXTENSIONS)
    return _EXTENSION.encode() in (GL.glGetStringi(GL.GL_EXTENSIONS, i) for i in range(count))


class LayeredBackend:
    """A `RenderBackend` for the scenes that `solids.is_plain` accepts."""

    def __init__(self, model: mujoco.MjModel, cameras: Sequence[Camera]) -> None:
        self._model = model = copy.copy(model)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT  # Only poses are needed.
        self._height, self._width = cameras[0].height, cameras[0].width
        layers = min(_PIXELS // (self._height * self._width), _MAX_LAYERS)
        self._scenes = max(layers // len(cameras), 1)
        self._batch = Batch(model, self._scenes, 1)
        self._poses = [self._batch.bind(name) for name in _POSES]
        self._cameras = [model.cam(camera.name).id for camera in cameras]
        zoom = 1 / np.tan(np.radians(model.cam_fovy[self._cameras]) / 2)
        self._zoom = np.stack([zoom * self._height / self._width, zoom, np.ones_like(zoom)], 1)
        self._ambient = model.vis.headlight.ambient + model.light_ambient[0]
        self._load_program()
        self._load_solids()
        self._load_textures(self._scenes * len(cameras))

    def draw(
        self, rows: slice, state: Mapping[str, Array], fields: Mapping[str, Array], out: list[Array]
    ) -> None:
        batch = self._batch
        slots = [(batch.bind(name), values) for name, values in state.items()]
        slots += [
            (batch.expand(name), values) for name, values in fields.items() if name not in _LOOKS
        ]
        for first in range(rows.start, rows.stop, self._scenes):
            count = min(self._scenes, rows.stop - first)
            part = slice(first, first + count)
            for slot, values in slots:
                slot[:count] = values[part]
            batch.forward(np.arange(count), mujoco.mjtStage.mjSTAGE_POS)
            looks = (fields[n][part] if n in fields else getattr(self._model, n) for n in _LOOKS)
            self._draw(*self._instances(count, *looks), [frames[part] for frames in out])

    def close(self) -> None:
        """All that it has made goes with the context."""

    def _instances(self, count: int, rgba: Array, light: Array, mesh: Array) -> tuple[Array, Array]:
        """The shader's inputs for each geom in each frame that may show it, in the order of their
        solids, and the count for each of those."""
        position, rotation, eye, gaze, rays = (values[:count] for values in self._poses)
        # Arrays are [geom, camera, scene, ...].
        position = position.swapaxes(0, 1)[:, None]
        rotation = rotation.reshape(count, -1, 3, 3).swapaxes(0, 1)[:, None]
        eye = eye[:, self._cameras].swapaxes(0, 1)
        view = gaze[:, self._cameras].reshape(count, -1, 3, 3).transpose(1, 0, 3, 2)
        view = view * self._zoom[:, None, :, None]
        centre = (view @ (position - eye)[..., None])[..., 0]

        inputs = np.empty((*centre.shape[:3], 6, 4), np.float32)
        inputs[..., :3, :3], inputs[..., :3, 3] = view @ rotation, centre
        inputs[..., 3, :3] = -(rays @ rotation)[..., 0, :]
        inputs[..., 3, 3] = np.arange(centre[0, ..., 0].size).reshape(-1, count)
        color = rgba.reshape(-1, len(position), 4)[..., :3].swapaxes(0, 1)[:, None]
        inputs[..., 4, :3], inputs[..., 5, :3] = color * self._ambient, color * light[..., 0, :]

        # A geom is left out if its bounding sphere is beyond one of the view's four sides.
        solid = np.where(mesh < 0, self._solids, mesh).reshape(-1, len(position)).T[:, None]
        reach = self._radii[solid][..., None] * np.hypot(self._zoom[:, None, :2], 1)
        shown = (np.abs(centre[..., :2]) + centre[..., 2:] < reach).all(-1)
        shown[self._model.geom_group >= HIDDEN] = False
        solid = np.broadcast_to(solid, shown.shape)[shown]
        order = solid.argsort(kind="stable")
        return inputs[shown][order], np.bincount(solid, minlength=len(self._radii))

    def _draw(self, instances: Array, counts: Array, out: list[Array]) -> None:
        commands, layers = self._commands, len(out[0])
        commands[:, 1], commands[:, 4] = counts, counts.cumsum() - counts
        GL.glBufferData(GL.GL_ARRAY_BUFFER, instances, GL.GL_STREAM_DRAW)
        GL.glBufferData(GL.GL_DRAW_INDIRECT_BUFFER, commands, GL.GL_STREAM_DRAW)
        size = self._width, self._height
        for texture, kind in ((self._color, GL.GL_RGBA), (self._depth, GL.GL_DEPTH_COMPONENT)):
            box = 0, 0, 0, *size, layers * len(out)
            GL.glClearTexSubImage(texture, 0, *box, kind, GL.GL_FLOAT, None)
        GL.glMultiDrawElementsIndirect(GL.GL_TRIANGLES, GL.GL_UNSIGNED_INT, None, len(commands), 0)
        for camera, frames in enumerate(out):
            box = 0, 0, camera * layers, *size, layers
            pixels = ctypes.c_void_p(frames.ctypes.data)
            GL.glGetTextureSubImage(
                self._color, 0, *box, GL.GL_RGB, GL.GL_UNSIGNED_BYTE, frames.nbytes, pixels
            )

    def _load_program(self) -> None:
        GL.glBindVertexArray(GL.glGenVertexArrays(1))
        stages = (_VERTEX, GL.GL_VERTEX_SHADER), (_FRAGMENT, GL.GL_FRAGMENT_SHADER)
        compiled = (shaders.compileShader(*stage) for stage in stages)
        GL.glUseProgram(shaders.compileProgram(*compiled, validate=False))
        # Depth runs from 1 at the near plane to 0 at the far one, which is the more precise way.
        clip = self._model.vis.map
        near, far = self._model.stat.extent * np.array([clip.znear, clip.zfar])
        GL.glUniform2f(0, near / (far - near), near * far / (far - near))
        GL.glClipControl(GL.GL_LOWER_LEFT, GL.GL_ZERO_TO_ONE)
        GL.glDepthFunc(GL.GL_GEQUAL)
        GL.glFrontFace(GL.GL_CW)  # As the image is upside down.
        GL.glEnable(GL.GL_DEPTH_TEST)
        GL.glEnable(GL.GL_CULL_FACE)
        GL.glPixelStorei(GL.GL_PACK_ALIGNMENT, 1)

    def _load_solids(self) -> None:
        model = self._model
        vertices, triangles = zip(*solids(model), strict=True)
        self._solids = model.nmesh + (model.geom_type != MESH).cumsum() - 1
        """The index among those of each geom that is no mesh."""
        self._radii = np.array([np.linalg.norm(own[:, :3], axis=1).max() for own in vertices])
        # For each solid: its indices, its instances, and its first index, vertex and instance.
        self._commands = commands = np.zeros((len(vertices), 5), np.uint32)
        commands[:, 0] = [own.size for own in triangles]
        commands[1:, 2] = commands[:-1, 0].cumsum()
        commands[1:, 3] = np.cumsum([len(own) for own in vertices[:-1]])
        indices, corners, instances, indirect = GL.glGenBuffers(4)
        GL.glBindBuffer(GL.GL_DRAW_INDIRECT_BUFFER, indirect)
        for target, buffer, values in (
            (GL.GL_ELEMENT_ARRAY_BUFFER, indices, np.concatenate(triangles).astype(np.uint32)),
            (GL.GL_ARRAY_BUFFER, corners, np.concatenate(vertices).astype(np.float32)),
        ):
            GL.glBindBuffer(target, buffer)
            GL.glBufferData(target, values, GL.GL_STATIC_DRAW)
        _declare(range(2), 3, per_instance=False)
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, instances)
        _declare(range(2, 8), 4, per_instance=True)

    def _load_textures(self, layers: int) -> None:
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, GL.glGenFramebuffers(1))
        self._color, self._depth = map(int, GL.glGenTextures(2))
        for texture, kind, place in (
            (self._color, GL.GL_RGBA8, GL.GL_COLOR_ATTACHMENT0),
            (self._depth, GL.GL_DEPTH_COMPONENT32F, GL.GL_DEPTH_ATTACHMENT),
        ):
            GL.glBindTexture(GL.GL_TEXTURE_2D_ARRAY, texture)
            GL.glTexStorage3D(GL.GL_TEXTURE_2D_ARRAY, 1, kind, self._width, self._height, layers)
            GL.glFramebufferTexture(GL.GL_FRAMEBUFFER, place, texture, 0)
        GL.glViewport(0, 0, self._width, self._height)


def _declare(places: range, size: int, *, per_instance: bool) -> None:
    """The bound buffer's rows are the shader's inputs at `places`, of `size` floats each."""
    for number, place in enumerate(places):
        offset = ctypes.c_void_p(4 * size * number)
        GL.glEnableVertexAttribArray(place)
        GL.glVertexAttribPointer(place, size, GL.GL_FLOAT, False, 4 * size * len(places), offset)
        GL.glVertexAttribDivisor(place, int(per_instance))
