"""The tabletop's physics on CPU cores, through `mujoco.batch.Batch`."""

import contextlib
import copy
import warnings
from collections.abc import Mapping
from types import SimpleNamespace

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from sims.mujoco.render import SceneRenderer
from sims.physics import RUNAWAY, PhysicsReading
from sims.scene import FIELDS, Scene
from sims.variation import Variation

_POSES = ("xpos", "xquat", "xanchor", "xaxis", "cam_xpos", "cam_xmat")
_STATE = ("qpos", "mocap_pos", "mocap_quat")
_PHYSICAL = (
    "body_mass",
    "body_inertia",
    "geom_friction",
    "geom_size",
    "cam_pos",
    "cam_quat",
    *FIELDS["gain"],
)
"""The fields that may vary and that the batch needs. The rest are only seen."""


class MujocoPhysics:
    device = torch.device("cpu")

    def __init__(self, scene: Scene, num_envs: int, threads: int) -> None:
        _silence_warnings()
        self.scene, self.model, self.arm = scene, scene.model, scene.arm
        self.joint_range, self.max_width = scene.joint_range, scene.max_width
        # A prop that lies still sleeps, and costs nothing until something touches it.
        model = copy.copy(scene.model)
        if int(mujoco.mjtEq.mjEQ_TENDON) not in model.eq_type:  # With one, MuJoCo refuses.
            model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
            # It counts steps, and shorter ones give a prop that topples less time to show it.
            model.opt.sleep_tolerance *= min(1, model.opt.timestep / 0.01)
        self._batch = batch = Batch(model, num_envs, threads, persistent=True)
        for field in _POSES:
            batch.bind(field)
        with warnings.catch_warnings(action="ignore"):  # That the poses are read-only.
            live = {n: torch.from_numpy(getattr(batch, n)) for n in (*_POSES, *_STATE, "qvel")}
        self._data = SimpleNamespace(**live)
        self._own = {name: batch.expand(name) for name in scene.varied_fields if name in _PHYSICAL}
        self._touching = np.zeros((num_envs, len(scene.props)), bool)
        self._unstable = np.zeros(num_envs, bool)
        self._qvel, self._sensors = batch.qvel, scene.sensors.numpy()
        self.renderer = SceneRenderer(scene, num_envs, threads)

    def vary(self, rows: Tensor, variation: Variation) -> None:
        self.set_fields(rows, self.scene.fields(variation))

    def set_fields(self, rows: Tensor, fields: Mapping[str, Tensor]) -> None:
        """Give the scenes at `rows` their own `Scene.varied_fields`. A `place` follows."""
        ids = rows.numpy()
        self.renderer.vary(rows, fields)
        for name, values in self._own.items():
            values[ids] = fields[name].numpy()
        if self._own:
            self._batch.set_const(ids)

    def place(self, mask: Tensor, joints: Tensor, width: Tensor, poses: Tensor) -> None:
        batch, ids = self._batch, np.flatnonzero(mask.numpy())
        batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        state = self.scene.placed(joints[mask], width[mask], poses[mask])
        for name, values in zip(_STATE, state, strict=True):
            getattr(batch, name)[ids] = values.numpy()
        batch.forward(ids, mujoco.mjtStage.mjSTAGE_POS)
        self._touching[ids] = self._unstable[ids] = False

    def advance(self, mask: Tensor, joints: Tensor, width: Tensor) -> None:
        batch, ids = self._batch, np.flatnonzero(mask.numpy())
        if not len(ids):
            return
        rows = torch.from_numpy(ids)
        own = (whole.index_select(0, rows) for whole in (self._data.qpos, joints, width))
        control = self.scene.controls(*own).numpy()
        before, warned = batch.state[ids], batch.warning[ids]
        sensed = np.zeros((*control.shape[:2], self.model.nsensordata))
        with contextlib.suppress(SimulationError):  # `status` has it, and the others ran.
            out = {"sensordata": sensed}
            batch.rollout(control.shape[1], control, record=["sensordata"], ids=ids, out=out)
        broken = (
            (batch.status[ids] != 0)
            | (batch.warning[ids] != warned).reshape(len(ids), batch.warning[0].size).any(-1)
            | ~(np.abs(self._qvel[ids]) < RUNAWAY).all(-1)
        )
        # Keep the last stable state, so that nothing downstream meets a NaN.
        batch.state[ids[broken]] = before[broken]
        self._unstable[ids] |= broken
        self._touching[ids] = sensed[:, -1, self._sensors] > 0
        batch.forward(ids[~broken], mujoco.mjtStage.mjSTAGE_POS)

    def read(self) -> PhysicsReading:
        touching, unstable = map(torch.from_numpy, (self._touching, self._unstable))
        return self.scene.reading(self._data, touching, unstable)

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        return self.renderer.render(mask, self.state())

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self.renderer.view(mask, self.state(), size)

    def project(self, points: Tensor) -> dict[str, Tensor]:
        return self.scene.project(self._data.cam_xpos, self._data.cam_xmat, points)

    def close(self) -> None:
        self.renderer.close()

    def state(self) -> list[Tensor]:
        """Of all the scenes, as a `SceneRenderer` takes it."""
        return [getattr(self._data, name) for name in _STATE]


def _silence_warnings() -> None:
    """Instability is reported as a fault. MuJoCo would print it and write a file too, each time."""
    log = mujoco.MjLogConfig.get()
    log.logto_console = log.logto_file = False
    log.set()
