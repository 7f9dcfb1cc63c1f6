"""Frames from MuJoCo Warp's batch renderer, a ray tracer that needs no OpenGL."""

from collections.abc import Mapping, Sequence
from functools import partial

import mujoco_warp as mjw
import torch
from torch import Tensor

from sims.scene import Scene
from sims.warp.worlds import WarpWorlds, shared
from vla.spec import Camera

RAYS = {"cuda": 2**22, "cpu": 1}
"""Rays in one launch: enough to fill a GPU. The CPU gains nothing from more than one world."""


class WarpRenderer:
    """The ray tracer draws every world that it has, so it has a few of its own.

    Those to be drawn are posed in them in turns. So time goes only on the frames that are asked
    for, and memory does not grow with the number of envs.
    """

    def __init__(
        self,
        scene: Scene,
        cameras: Sequence[Camera],
        num_envs: int,
        state: Mapping[str, Tensor],
        looks: Mapping[str, Tensor],
        *,
        fine: bool = False,
    ) -> None:
        """`state` and `looks` are live fields of the data and of the model, with a row an env.

        `fine` images have shadows, and on a GPU smooth edges.
        """
        samples = 2 if fine and scene.device.type == "cuda" else 1
        self._cameras, self._sizes = cameras, [camera.height * camera.width for camera in cameras]
        fit = RAYS[scene.device.type] // (sum(self._sizes) * samples**2)
        self._count = max(1, min(fit, num_envs))
        worlds = WarpWorlds(scene.model, self._count, scene.device, looks)
        self._slots = [(worlds.of_data(name), values) for name, values in state.items()]
        self._slots += [(worlds.of_model(name), values) for name, values in looks.items()]
        with worlds.scope():
            self._context = context = mjw.create_render_context(
                scene.model,
                self._count,
                cam_active=[camera.name for camera in cameras],
                cam_res=[(camera.width, camera.height) for camera in cameras],
                render_rgb=True,
                render_depth=False,
                render_seg=False,
                use_shadows=fine,
                shadow_light_fraction=0.0,
                samples_per_pixel=samples,
                enable_specular=False,  # The scene's lights have none.
            )
        # Each pixel is a little-endian word: blue, green, red and alpha.
        self._pixels = shared(context.rgb_data).view(torch.uint8).unflatten(1, (-1, 4))[..., :3]
        self._trace = worlds.capture(
            mjw.fwd_kinematics, partial(mjw.refit_bvh, rc=context), partial(mjw.render, rc=context)
        )

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        """Camera name -> RGB uint8 [n, H, W, 3], for the envs of `mask`."""
        rows = mask.nonzero()[:, 0]
        frames = [self._pixels.new_empty(len(rows), size, 3) for size in self._sizes]
        for first in range(0, len(rows), self._count):
            turn = rows[first : first + self._count]
            for slot, values in self._slots:
                slot[: len(turn)] = values[turn]
            self._trace()
            drawn = self._pixels[: len(turn)].split(self._sizes, 1)
            for frame, pixels in zip(frames, drawn, strict=True):
                for channel in range(3):
                    frame[first : first + len(turn), :, channel] = pixels[..., 2 - channel]
        return {
            camera.name: frame.unflatten(1, (camera.height, camera.width))
            for camera, frame in zip(self._cameras, frames, strict=True)
        }
