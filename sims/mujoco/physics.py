"""The tabletop's physics on CPU cores, through `mujoco.batch.Batch`."""

import contextlib
import math
from collections.abc import Sequence

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from numpy.typing import NDArray
from torch import Tensor

from sims.mujoco.render import Renderer
from sims.physics import Reading
from sims.robots.arm import Arm
from sims.scene import ARM, VIEWER, build_model
from sims.tasks.task import Prop, World
from vla.errors import HoneError
from vla.spec import Camera

_RUNAWAY = 1e3
"""A speed (m/s or rad/s) that nothing on a table reaches unless the solver has diverged."""


class MujocoPhysics:
    device = torch.device("cpu")

    def __init__(
        self,
        arm: Arm,
        props: Sequence[Prop],
        cameras: Sequence[Camera],
        *,
        num_envs: int,
        control_hz: float,
        substeps: int,
        threads: int,
    ) -> None:
        _hush()
        self.model = model = build_model(arm, props, timestep=1 / (control_hz * substeps))
        try:
            joints = [model.joint(ARM + name) for name in (*arm.joints, *arm.fingers)]
            self._motors = np.array([model.actuator(joint.name).id for joint in joints])
            self._tool = model.body(ARM + arm.tool).id
        except KeyError as error:
            raise HoneError(f"sim.arm names a part that {arm.mjcf!r} lacks: {error}") from error
        count = len(arm.joints)
        self._joint_ids = np.array([joint.id for joint in joints[:count]])
        self._joints, self._fingers = np.split(np.array([j.qposadr[0] for j in joints]), [count])
        self.joint_range = _tensor(model.jnt_range[self._joint_ids])
        self.max_width = float(sum(joint.range[1] for joint in joints[count:]))

        self._props = tuple(prop.name for prop in props)
        self._bodies = np.array([model.body(name).id for name in self._props])
        self._free = np.array([prop.mass is not None for prop in props], bool)
        free_joints = model.body_jntadr[self._bodies[self._free]]
        self._free_qpos = model.jnt_qposadr[free_joints][:, None] + np.arange(7)
        self._free_qvel = model.jnt_dofadr[free_joints][:, None] + np.arange(6)
        self._mocap = model.body_mocapid[self._bodies[~self._free]]
        self._sensors = np.array([model.sensor(name).adr[0] for name in self._props])

        # Joint targets run along a straight line through the period. A position servo trails such
        # a line by kv / kp seconds, so they are that far ahead of it: a velocity feed-forward.
        bias = model.actuator_biasprm[self._motors[:count]]
        lead = bias[:, 2] / bias[:, 1] * control_hz
        self._ramp = np.arange(1, substeps + 1)[:, None] / substeps + lead

        self._batch = Batch(model, num_envs, threads)
        for field in ("xpos", "xquat", "xanchor", "xaxis", "cam_xpos", "cam_xmat"):
            self._batch.bind(field)
        self._touching = np.zeros((num_envs, len(props)), bool)
        self._unstable = np.zeros(num_envs, bool)
        self._cameras, self._threads = tuple(cameras), threads
        self._renderer = Renderer(model, cameras, threads)
        self._viewers: dict[int, Renderer] = {}

    def place(self, mask: Tensor, joints: Tensor, width: Tensor, poses: Tensor) -> None:
        batch, ids = self._batch, _ids(mask)
        rows, pose = ids[:, None], poses.numpy()[ids]
        batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.qpos[rows, self._joints] = joints.numpy()[ids]
        batch.qpos[rows, self._fingers] = width.numpy()[rows] / len(self._fingers)
        batch.qpos[rows[..., None], self._free_qpos] = pose[:, self._free]
        batch.mocap_pos[rows, self._mocap] = pose[:, ~self._free, :3]
        batch.mocap_quat[rows, self._mocap] = pose[:, ~self._free, 3:]
        batch.forward(ids, mujoco.mjtStage.mjSTAGE_POS)
        self._touching[ids] = self._unstable[ids] = False

    def advance(self, mask: Tensor, joints: Tensor, width: Tensor) -> None:
        batch, ids = self._batch, _ids(mask)
        now = batch.qpos[ids[:, None], self._joints][:, None]
        control = np.zeros((len(ids), len(self._ramp), self.model.nu))
        arm, fingers = np.split(self._motors, [len(self._joints)])
        control[..., arm] = now + self._ramp * (joints.numpy()[ids, None] - now)
        control[..., fingers] = width.numpy()[ids, None, None] / len(fingers)

        before, warnings = batch.state[ids], batch.warning[ids]
        sensed = np.zeros((*control.shape[:2], self.model.nsensordata))
        with contextlib.suppress(SimulationError):  # `status` has it, and the others ran.
            batch.rollout(
                len(self._ramp), control, record=["sensordata"], ids=ids, out={"sensordata": sensed}
            )
        broken = (
            (batch.status[ids] != 0)
            | (batch.warning[ids] != warnings).reshape(len(ids), batch.warning[0].size).any(-1)
            | ~(np.abs(batch.qvel[ids]) < _RUNAWAY).all(-1)
        )
        # Keep the last sound state, so that nothing downstream meets a NaN.
        batch.state[ids[broken]] = before[broken]
        self._unstable[ids] |= broken
        self._touching[ids] = sensed[:, -1, self._sensors] > 0
        batch.forward(ids[~broken], mujoco.mjtStage.mjSTAGE_POS)

    def read(self) -> Reading:
        batch = self._batch
        velocity = np.zeros((batch.nsim, len(self._props), 6), np.float32)
        velocity[:, self._free] = batch.qvel[:, self._free_qvel]
        world = World(
            props=self._props,
            tool_position=_tensor(batch.xpos[:, self._tool]),
            tool_quaternion=_tensor(batch.xquat[:, self._tool]),
            gripper_width=_tensor(batch.qpos[:, self._fingers].sum(-1)),
            position=_tensor(batch.xpos[:, self._bodies]),
            quaternion=_tensor(batch.xquat[:, self._bodies]),
            velocity=torch.from_numpy(velocity),
            touching=torch.tensor(self._touching),
        )
        return Reading(
            world,
            joints=_tensor(batch.qpos[:, self._joints]),
            anchors=_tensor(batch.xanchor[:, self._joint_ids]),
            axes=_tensor(batch.xaxis[:, self._joint_ids]),
            unstable=torch.tensor(self._unstable),
        )

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        return self._draw(self._renderer, mask)

    def view(self, mask: Tensor, size: int) -> Tensor:
        if size not in self._viewers:
            camera = Camera(VIEWER, size, size)
            self._viewers[size] = Renderer(self.model, [camera], self._threads, fine=True)
        return self._draw(self._viewers[size], mask)[VIEWER]

    def _draw(self, renderer: Renderer, mask: Tensor) -> dict[str, Tensor]:
        batch, ids = self._batch, _ids(mask)
        frames = renderer.render(batch.qpos[ids], batch.mocap_pos[ids], batch.mocap_quat[ids])
        return {name: torch.from_numpy(frame) for name, frame in frames.items()}

    def project(self, points: Tensor) -> dict[str, Tensor]:
        pixels = {}
        for camera in self._cameras:
            cam = self.model.cam(camera.name)
            origin = _tensor(self._batch.cam_xpos[:, cam.id])
            rotation = _tensor(self._batch.cam_xmat[:, cam.id]).reshape(-1, 3, 3)
            right, up, back = ((points - origin[:, None]) @ rotation).unbind(-1)
            # Points behind the camera land far outside the picture.
            half_height = (-back).clamp(min=1e-6) * math.tan(math.radians(cam.fovy[0]) / 2)
            half_width = half_height * camera.width / camera.height
            pixels[camera.name] = torch.stack([right / half_width, -up / half_height], -1)
        return pixels

    def close(self) -> None:
        for renderer in (self._renderer, *self._viewers.values()):
            renderer.close()


def _hush() -> None:
    """Instability is reported as a fault. MuJoCo would print it and write a file too, each time."""
    log = mujoco.MjLogConfig.get()
    log.logto_console = log.logto_file = False
    log.set()


def _ids(mask: Tensor) -> NDArray[np.intp]:
    return np.flatnonzero(mask.numpy())


def _tensor(array: NDArray[np.float64]) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
