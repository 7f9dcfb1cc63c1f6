"""The tabletop's physics in Genesis. The state is kept here, as tensors on its device."""

from dataclasses import dataclass

import mujoco
import numpy as np
import torch
from torch import Tensor

from sims import rotations
from sims.genesis.engine import GenesisCameras, GenesisScene
from sims.mujoco.render import SceneRenderer
from sims.physics import RUNAWAY, PhysicsReading, put
from sims.scene import Scene
from sims.variation import Variation


@dataclass
class _Data:
    """B scenes' arrays of these names in `mujoco.MjData`."""

    qpos: Tensor
    qvel: Tensor
    mocap_pos: Tensor
    mocap_quat: Tensor
    xpos: Tensor
    xquat: Tensor
    xanchor: Tensor
    xaxis: Tensor


class GenesisPhysics:
    def __init__(self, scene: Scene, num_envs: int, threads: int, *, own_cameras: bool) -> None:
        self.scene, self.model, self.device = scene, scene.model, scene.device
        self.arm, self.joint_range, self.max_width = scene.arm, scene.joint_range, scene.max_width
        self._engine = GenesisScene(scene, num_envs)
        self._cameras = GenesisCameras(scene) if own_cameras and scene.cameras else None
        self._renderer = SceneRenderer(scene, num_envs, threads)

        model, rest = scene.model, mujoco.MjData(scene.model)

        def each(values: np.ndarray) -> Tensor:
            own = torch.tensor(values, dtype=torch.float32, device=self.device)
            return own.expand(num_envs, *own.shape).clone()

        self._data = _Data(**{name: each(getattr(rest, name)) for name in _Data.__annotations__})
        self._rest = [each(x) for x in (rest.qpos, rest.qvel, rest.mocap_pos, rest.mocap_quat)]
        self._aloft = scene.aloft()
        self._joint_pos, self._joint_axis = each(model.jnt_pos), each(model.jnt_axis)
        self._mounts = {"cam_pos": each(model.cam_pos), "cam_quat": each(model.cam_quat)}
        self._joint_bodies = torch.tensor(model.jnt_bodyid, device=self.device).long()
        self._camera_bodies = torch.tensor(model.cam_bodyid, device=self.device).long()
        self._touching = each(np.zeros(len(scene.props))).bool()
        self._unstable = each(np.zeros(())).bool()

    def vary(self, rows: Tensor, variation: Variation) -> None:
        fields = self.scene.fields(variation)
        self._renderer.vary(rows, fields)
        for name in self._mounts.keys() & fields.keys():
            self._mounts[name][rows] = fields[name]
        self._engine.set_friction(rows, variation.friction.exp())
        if "body_mass" in fields:
            self._engine.load(*self._rest)  # So that nothing is derived from the last episode.
            self._engine.set_masses(rows, fields["body_mass"], fields["body_inertia"])

    def place(self, mask: Tensor, joints: Tensor, width: Tensor, poses: Tensor) -> None:
        data = self._data
        for own, new in zip(self._state(), self.scene.placed(joints, width, poses), strict=True):
            put(own, mask, new)
        for stale in (data.qvel, self._touching, self._unstable):
            put(stale, mask, 0)
        self._engine.load(data.qpos, data.qvel, data.mocap_pos, data.mocap_quat)
        self._take_poses(mask)

    def advance(self, mask: Tensor, joints: Tensor, width: Tensor) -> None:
        """Every env is stepped, but only the results of those that should move are kept."""
        data, engine = self._data, self._engine
        # The props of the others hang in the air meanwhile, where they cost no contacts.
        lifted = torch.where(mask[:, None], data.qpos, data.qpos + self._aloft)
        engine.load(lifted, data.qvel, data.mocap_pos, data.mocap_quat)
        failed = engine.run(self.scene.controls(data.qpos, joints, width))
        qpos, qvel = engine.motion()
        stable = ~failed & (qvel.abs() < RUNAWAY).all(-1) & qpos.isfinite().all(-1)
        self._unstable |= mask & ~stable
        # A broken env keeps its last stable state, so that nothing downstream meets a NaN.
        moved = mask & stable
        put(data.qpos, moved, qpos)
        put(data.qvel, moved, qvel)
        put(self._touching, moved, engine.touching())
        self._take_poses(moved)

    def read(self) -> PhysicsReading:
        return self.scene.reading(self._data, self._touching, self._unstable)

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        if not self._cameras:
            return self._renderer.render(mask, self._state())
        position, axes = self._camera_poses()
        return self._cameras.render([x[mask] for x in self._state()], position[mask], axes[mask])

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self._renderer.view(mask, self._state(), size)

    def project(self, points: Tensor) -> dict[str, Tensor]:
        return self.scene.project(*self._camera_poses(), points)

    def close(self) -> None:
        self._renderer.close()
        self._engine.close()
        if self._cameras:
            self._cameras.close()

    def _state(self) -> list[Tensor]:
        return [self._data.qpos, self._data.mocap_pos, self._data.mocap_quat]

    def _take_poses(self, mask: Tensor) -> None:
        data = self._data
        for own, new in zip((data.xpos, data.xquat), self._engine.poses(), strict=True):
            put(own, mask, new)
        origin, turn = data.xpos[:, self._joint_bodies], data.xquat[:, self._joint_bodies]
        data.xanchor = origin + rotations.rotate(turn, self._joint_pos)
        data.xaxis = rotations.rotate(turn, self._joint_axis)

    def _camera_poses(self) -> tuple[Tensor, Tensor]:
        """`cam_xpos` [B, K, 3] and `cam_xmat` [B, K, 3, 3]."""
        data, mounts = self._data, self._mounts
        origin, turn = data.xpos[:, self._camera_bodies], data.xquat[:, self._camera_bodies]
        facing = rotations.multiply(turn, mounts["cam_quat"])
        axes = rotations.rotate(facing[:, :, None], torch.eye(3, device=self.device))
        return origin + rotations.rotate(turn, mounts["cam_pos"]), axes.mT
