"""A Scene's frames and videos by MuJoCo's OpenGL renderer, for whichever engine moves it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sims.mjcf import VIEWER
from sims.mujoco.render import ThreadedRenderer
from sims.scene import Scene
from vla.spec import Camera


class SceneRenderer:
    """A `state` is the `qpos`, `mocap_pos` and `mocap_quat` of all B scenes, on any device."""

    def __init__(self, scene: Scene, num_envs: int, threads: int) -> None:
        self._scene, self._threads = scene, threads
        self._renderer = ThreadedRenderer(scene.model, scene.cameras, threads)
        self._viewers: dict[int, ThreadedRenderer] = {}
        self._fields = {
            name: np.repeat(getattr(scene.model, name)[None], num_envs, 0)
            for name in scene.varied_fields
        }

    def vary(self, rows: Tensor, fields: Mapping[str, Tensor]) -> None:
        """`fields` are as `Scene.fields` gives them."""
        for name, values in self._fields.items():
            values[rows.cpu().numpy()] = fields[name].cpu().numpy()

    def render(self, mask: Tensor, state: Sequence[Tensor]) -> dict[str, Tensor]:
        return self._draw(self._renderer, mask, state)

    def view(self, mask: Tensor, state: Sequence[Tensor], size: int) -> Tensor:
        if size not in self._viewers:
            camera = Camera(VIEWER, size, size)
            self._viewers[size] = ThreadedRenderer(
                self._scene.model, [camera], self._threads, fine=True
            )
        return self._draw(self._viewers[size], mask, state)[VIEWER]

    def close(self) -> None:
        for renderer in (self._renderer, *self._viewers.values()):
            renderer.close()

    def _draw(
        self, renderer: ThreadedRenderer, mask: Tensor, state: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        qpos, position, quaternion = (part[mask].cpu().numpy() for part in state)
        fields = {name: values[mask.cpu().numpy()] for name, values in self._fields.items()}
        frames = renderer.render(qpos, position, quaternion, fields)
        return {name: torch.from_numpy(frame).to(mask.device) for name, frame in frames.items()}
