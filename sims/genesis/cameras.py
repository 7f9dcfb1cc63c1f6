"""Frames by Genesis's own rasteriser."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sims.genesis.engine import GenesisScene
from sims.scene import Scene


class GenesisCameras:
    """A Genesis camera is bound to one env or draws them all, so each state is loaded in turn."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        # Two envs, since on a GPU a single one would compile kernels of its own.
        self._engine = GenesisScene(scene, 2, scene.cameras)
        self._still = torch.zeros(scene.model.nv, device=scene.device)

    def render(self, state: Sequence[Tensor], position: Tensor, axes: Tensor) -> dict[str, Tensor]:
        """For n of `qpos`, `mocap_pos` and `mocap_quat`, with their `cam_xpos` and `cam_xmat`."""
        specs, model = self._scene.cameras, self._scene.model
        poses = np.tile(np.eye(4), (*position.shape[:2], 1, 1))
        poses[..., :3, :3], poses[..., :3, 3] = axes.cpu().numpy(), position.cpu().numpy()
        frames = {c.name: np.empty((len(poses), c.height, c.width, 3), np.uint8) for c in specs}
        for row, (qpos, mocap_pos, mocap_quat) in enumerate(zip(*state, strict=True)):
            self._engine.load(qpos, self._still, mocap_pos, mocap_quat)
            for index, (spec, camera) in enumerate(zip(specs, self._engine.cameras, strict=True)):
                camera.set_pose(transform=poses[row, model.cam(spec.name).id])
                frames[spec.name][row] = camera.render(force_render=index == 0)[0]
        return {name: torch.from_numpy(own).to(position.device) for name, own in frames.items()}

    def close(self) -> None:
        self._engine.close()
