"""The tabletop's physics in MuJoCo Warp. Nothing in `advance` or `read` waits for the device."""

import sys
from functools import partial
from types import SimpleNamespace

import mujoco
import mujoco_warp as mjw
import torch
from torch import Tensor

from sims.mjcf import VIEWER
from sims.physics import RUNAWAY, PhysicsReading, put
from sims.scene import FIELDS, Scene
from sims.variation import Variation
from sims.warp.render import WarpRenderer
from sims.warp.worlds import WarpWorlds
from vla.spec import Camera

_PLACED = ("qpos", "mocap_pos", "mocap_quat")
_MOTION = ("qvel", "act", "qacc_warmstart")
"""With `qpos`, all that one step hands to the next."""
_OUTPUTS = ("xpos", "xquat", "xanchor", "xaxis", "cam_xpos", "cam_xmat", "sensordata", "overflow")
_PHYSICAL = ("body_mass", "body_inertia", "geom_friction", *FIELDS["gain"])
"""The fields that may vary and that no camera sees."""
_FROM_MASS = ("body_subtreemass", "body_invweight0", "dof_invweight0")
_FLAGS = mjw.OverflowType
_FAULTS = int(_FLAGS.ALL & ~_FLAGS.ITERATIONS & ~_FLAGS.LS_ITERATIONS)
"""A solver that stops at its limit is no fault, as it is none in MuJoCo."""
_FULL = int(_FLAGS.NEFC | _FLAGS.NJMAX_NNZ | _FLAGS.BROADPHASE | _FLAGS.NARROWPHASE | _FLAGS.CCD)
_HAND_CONTACTS = 32
"""Room for the hand on the props and on the table, and for props on each other."""
_HULLS = 16
"""The most convex parts of a mesh that are taken to touch something at once."""


class WarpPhysics:
    def __init__(
        self, scene: Scene, num_envs: int, max_contacts: int | None, *, deterministic: bool
    ) -> None:
        self.scene, self.model, self.device = scene, scene.model, scene.device
        self.arm, self.joint_range, self.max_width = scene.arm, scene.joint_range, scene.max_width
        self.max_contacts = max_contacts or _usual_contacts(scene)
        varied = [*scene.varied_fields, *(_FROM_MASS if "mass" in scene.varied else ())]
        worlds = WarpWorlds(self.model, num_envs, self.device, varied, self.max_contacts)
        self.worlds = worlds
        worlds.model.opt.deterministic = deterministic and self.device.type == "cuda"
        self._step, self._pose = worlds.capture(mjw.step), worlds.capture(mjw.fwd_kinematics)
        self._live = {n: worlds.of_data(n) for n in (*_PLACED, *_MOTION, *_OUTPUTS, "ctrl")}
        self._data = SimpleNamespace(**self._live)
        self._own = {name: worlds.of_model(name) for name in varied}

        with self.device:
            self._touching = torch.zeros(num_envs, len(scene.props), dtype=torch.bool)
            self._unstable = torch.zeros(num_envs, dtype=torch.bool)
            self._crowded = torch.zeros((), dtype=torch.bool)
            self._aloft = scene.aloft()
        self._warned = False
        state = {name: self._live[name] for name in _PLACED}
        looks = {name: self._own[name] for name in scene.varied_fields if name not in _PHYSICAL}
        self._open = partial(WarpRenderer, scene, num_envs=num_envs, state=state, looks=looks)
        self._renderer = self._open(scene.cameras) if scene.cameras else None
        self._viewers: dict[int, WarpRenderer] = {}

    def vary(self, rows: Tensor, variation: Variation) -> None:
        fields = self.scene.fields(variation)
        if "body_mass" in fields:
            fields |= _from_mass(self.model, fields["body_mass"])
        for name, values in fields.items():
            self._own[name][rows] = values

    def place(self, mask: Tensor, joints: Tensor, width: Tensor, poses: Tensor) -> None:
        self._warn()
        for name, values in zip(_PLACED, self.scene.placed(joints, width, poses), strict=True):
            put(self._live[name], mask, values)
        for stale in (*(self._live[name] for name in _MOTION), self._touching, self._unstable):
            put(stale, mask, 0)
        self._pose()

    def advance(self, mask: Tensor, joints: Tensor, width: Tensor) -> None:
        """A graph steps every world, so those that must not move are put back afterwards."""
        data, idle = self._data, ~mask
        before = {name: self._live[name].clone() for name in ("qpos", *_MOTION)}
        controls = self.scene.controls(data.qpos, joints, width)
        # Meanwhile their props hang in the air, where they cost no contacts and no solving.
        data.qpos += idle[:, None] * self._aloft
        data.overflow.zero_()
        for control in controls.unbind(1):
            data.ctrl.copy_(control)
            self._step()

        stable = (data.qvel.abs() < RUNAWAY).all(-1) & data.qpos.isfinite().all(-1)
        broken = mask & (~stable | (data.overflow & _FAULTS != 0))
        self._unstable |= broken
        self._crowded |= (mask & stable & (data.overflow & _FULL != 0)).any()
        # A broken world keeps its last stable state too, so that nothing downstream meets a NaN.
        kept = idle | broken
        for name, values in before.items():
            put(self._live[name], kept, values)
        put(self._touching, ~kept, data.sensordata[:, self.scene.sensors] > 0)
        self._pose()

    def read(self) -> PhysicsReading:
        return self.scene.reading(self._data, self._touching, self._unstable)

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        return self._renderer.render(mask) if self._renderer else {}

    def view(self, mask: Tensor, size: int) -> Tensor:
        if size not in self._viewers:
            self._viewers[size] = self._open([Camera(VIEWER, size, size)], fine=True)
        return self._viewers[size].render(mask)[VIEWER]

    def project(self, points: Tensor) -> dict[str, Tensor]:
        return self.scene.project(self._data.cam_xpos, self._data.cam_xmat, points)

    def close(self) -> None:
        self._warn()

    def _warn(self) -> None:
        """Name the cause of such faults, once. This waits for the device, so no step does it."""
        if not self._warned and self._crowded:
            self._warned = True
            print(
                f"A world had more than {self.max_contacts} contacts, and its episode was a "
                "fault. If that is common, raise sim.max_contacts.",
                file=sys.stderr,
            )


def _usual_contacts(scene: Scene) -> int:
    """A shape that lies on the table has at most four. A mesh has a shape for each convex part."""
    loose = [prop for prop in scene.props if prop.mass is not None and not prop.slides]
    hulls = sum(min(int(scene.model.body(p.name).geomnum[0]), _HULLS) for p in loose if p.mesh)
    return _HAND_CONTACTS + 4 * (hulls + sum(1 + len(prop.parts) for prop in loose))


def _from_mass(model: mujoco.MjModel, mass: Tensor) -> dict[str, Tensor]:
    """What `mj_setConst` would derive from the masses [n, bodies], for just these n worlds.

    Only props vary, and no moving body is joined to one, so its inverse weights simply scale.
    """
    nominal = mass.new_tensor(model.body_mass)
    lighter = torch.where(nominal > 0, nominal / mass, 1.0)
    subtree = mass.clone()
    for body in range(model.nbody - 1, 0, -1):
        subtree[:, model.body_parentid[body]] += subtree[:, body]
    return {
        "body_subtreemass": subtree,
        "body_invweight0": mass.new_tensor(model.body_invweight0) * lighter[..., None],
        "dof_invweight0": mass.new_tensor(model.dof_invweight0)
        * lighter[:, model.dof_bodyid.tolist()],
    }
