"""What every engine needs of the tabletop's MuJoCo model: where its parts are, in batches.

All is torch on one device, and nothing here waits for a GPU.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import mujoco
import numpy as np
import torch
from torch import Tensor

from sims import rotations
from sims.mjcf import ARM, PATTERNS, TABLE, build_spec, compiled
from sims.physics import PhysicsReading
from sims.robots.arm import Arm
from sims.robots.load import load
from sims.tabletop import TabletopConfig
from sims.tasks.task import World
from sims.variation import Variation
from vla.errors import HoneError, suggest

FIELDS = {
    "light_turn": ("light_dir",),
    "brightness": ("light_diffuse",),
    "color": ("geom_rgba",),
    "texture": ("geom_matid",),
    "camera_move": ("cam_pos",),
    "camera_turn": ("cam_quat",),
    "mass": ("body_mass", "body_inertia"),
    "friction": ("geom_friction",),
    "gain": ("actuator_gainprm", "actuator_biasprm"),
}
"""The model's fields that each setting of `Randomization` changes."""
SceneHook = Callable[[mujoco.MjSpec, Arm], None]
"""A hook that edits the plain tabletop's model before it is compiled."""
_ON_ARM = 0.25
"""How far a camera on the arm moves, for each metre that a fixed one does."""


class BodyPoses(Protocol):
    """B scenes' arrays of these names in `mujoco.MjData`, in either float type."""

    qpos: Tensor
    qvel: Tensor
    xpos: Tensor
    xquat: Tensor
    xanchor: Tensor
    xaxis: Tensor


class Scene:
    """The compiled model, and the conversions between its arrays and the terms of `Physics`."""

    def __init__(
        self, config: TabletopConfig, device: torch.device, edit_scene: SceneHook | None = None
    ) -> None:
        robot, self.device = load(config.arm), device
        self.arm = arm = robot.arm
        self.props, self.cameras = config.scene_props(), config.camera_specs()
        self.varied = config.randomization.varied(config.shift)
        """The settings of `Randomization` that are in use."""
        timestep = 1 / (config.control_hz * config.substeps)
        self.spec = build_spec(robot, self.props, timestep, patterns="texture" in self.varied)
        if edit_scene:
            edit_scene(self.spec, arm)
        self.model = model = compiled(self.spec, arm)
        known = [model.camera(i).name for i in range(model.ncam)]
        if unknown := [name for name in config.cameras if name not in known]:
            raise HoneError(f"There is no camera {unknown[0]!r}. {suggest(unknown[0], known)}")
        joints = [model.joint(ARM + name) for name in (*arm.joints, *arm.fingers)]
        motors = [model.actuator(joint.name).id for joint in joints]
        self._tool = model.body(ARM + arm.tool).id

        count = len(arm.joints)
        self._motors = self._index(motors)
        self._joint_ids = self._index([joint.id for joint in joints[:count]])
        self._joints = self._index([joint.qposadr[0] for joint in joints[:count]])
        self._fingers = self._index([joint.qposadr[0] for joint in joints[count:]])
        self.joint_range = self._floats([joint.range for joint in joints[:count]]).float()
        closed = self._floats(arm.closed or [0.0] * len(arm.fingers))
        opened = self._floats(arm.opened or [joint.range[1] for joint in joints[count:]])
        self.max_width = arm.opening or float((opened - closed).abs().sum())
        self._closed, self._per_metre = closed, (opened - closed) / self.max_width

        # Joint targets run along a straight line through the period. A position servo trails such
        # a line by kv / kp seconds, so they are that far ahead of it: a velocity feed-forward.
        bias = model.actuator_biasprm[motors[:count]]
        lead = bias[:, 2] / bias[:, 1] * config.control_hz
        elapsed = np.arange(1, config.substeps + 1)[:, None] / config.substeps
        self._ramp = self._floats(elapsed + lead)
        self._index_props()

    def _index_props(self) -> None:
        model, names = self.model, [prop.name for prop in self.props]
        self._names = tuple(names)
        bodies = np.array([model.body(name).id for name in names], int)
        self._bodies = self._index(bodies)
        self.sensors = self._index([model.sensor(name).adr[0] for name in names])
        """Where in `sensordata` each prop's count of contacts with the hand is."""
        free = [i for i, p in enumerate(self.props) if p.mass is not None and not p.slides]
        self._free, joints = self._index(free), model.body_jntadr[bodies[free]]
        self._free_qpos = self._index(model.jnt_qposadr[joints][:, None] + np.arange(7))
        self._free_qvel = self._index(model.jnt_dofadr[joints][:, None] + np.arange(6))
        fixed = [i for i, prop in enumerate(self.props) if prop.mass is None]
        self._fixed = self._index(fixed)
        self._mocap = self._index(model.body_mocapid[bodies[fixed]])

        slides = {i: prop.slides for i, prop in enumerate(self.props) if prop.slides}
        self._sliding, joints = self._index(list(slides)), model.body_jntadr[bodies[list(slides)]]
        self._housings = self._index([names.index(slide.within) for slide in slides.values()])
        self._slide_ids = self._index(joints)
        self._slide_qpos = self._index(model.jnt_qposadr[joints])
        self._slide_qvel = self._index(model.jnt_dofadr[joints])
        self._shut = self._floats([slide.shut[0] for slide in slides.values()])
        self._travel = self._floats([slide.travel for slide in slides.values()])
        mocap = model.body_mocapid >= 0
        rest = model.qpos0, model.body_pos[mocap], model.body_quat[mocap]
        self._rest = [self._floats(values) for values in rest]

    def placed(self, joints: Tensor, width: Tensor, poses: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """float64 `qpos`, `mocap_pos` and `mocap_quat`, for the arguments of `Physics.place`."""
        qpos, position, quaternion = (x.expand(len(poses), *x.shape).clone() for x in self._rest)
        poses = poses.double()
        qpos[:, self._joints], qpos[:, self._fingers] = joints.double(), self._finger_joints(width)
        qpos[:, self._free_qpos] = poses[:, self._free]
        fixed = poses[:, self._fixed]
        position[:, self._mocap], quaternion[:, self._mocap] = fixed[..., :3], fixed[..., 3:]
        housing = poses[:, self._housings]
        offset = poses[:, self._sliding, :3] - housing[..., :3]
        out = rotations.rotate(rotations.inverse(housing[..., 3:]), offset)[..., 0] - self._shut
        qpos[:, self._slide_qpos] = out.clamp(min=0).minimum(self._travel)
        return qpos, position, quaternion

    def aloft(self) -> Tensor:
        """[nq]: what to add to `qpos` to lift each free body clear of all else."""
        heights = self.model.jnt_qposadr[self.model.jnt_type == mujoco.mjtJoint.mjJNT_FREE] + 2
        lift = np.zeros(self.model.nq)
        lift[heights] = 2 + np.arange(len(heights))
        return self._floats(lift).float()

    def controls(self, qpos: Tensor, joints: Tensor, width: Tensor) -> Tensor:
        """[B, substeps, nu]: `ctrl` for each step of `Physics.advance`, typed as `qpos` is."""
        now = qpos.index_select(1, self._joints)[:, None]
        arm = now + self._ramp.to(qpos.dtype) * (joints[:, None] - now)
        fingers = self._finger_joints(width).to(qpos.dtype)[:, None].expand(-1, arm.shape[1], -1)
        control = qpos.new_zeros(*arm.shape[:2], self.model.nu)
        return control.index_copy_(2, self._motors, torch.cat([arm, fingers], -1))

    def reading(self, data: BodyPoses, touching: Tensor, unstable: Tensor) -> PhysicsReading:
        """A copy, which later steps do not change. `touching` is bool [B, O]."""
        velocity = data.qvel.new_zeros(len(touching), len(self.props), 6, dtype=torch.float32)
        free = _take(data.qvel, self._free_qvel.flatten()).view(len(touching), -1, 6)
        velocity.index_copy_(1, self._free, free)
        if len(self._sliding):
            speed = data.qvel[:, self._slide_qvel, None]
            velocity[:, self._sliding, :3] = (speed * data.xaxis[:, self._slide_ids]).float()
        fingers = data.qpos[:, self._fingers]
        world = World(
            props=self._names,
            tool_position=data.xpos[:, self._tool].to(torch.float32, copy=True),
            tool_quaternion=data.xquat[:, self._tool].to(torch.float32, copy=True),
            gripper_width=((fingers - self._closed) / self._per_metre).mean(-1).float(),
            position=_take(data.xpos, self._bodies),
            quaternion=_take(data.xquat, self._bodies),
            velocity=velocity,
            touching=touching.clone(),
        )
        return PhysicsReading(
            world,
            joints=_take(data.qpos, self._joints),
            anchors=_take(data.xanchor, self._joint_ids),
            axes=_take(data.xaxis, self._joint_ids),
            unstable=unstable.clone(),
        )

    def project(self, cam_xpos: Tensor, cam_xmat: Tensor, points: Tensor) -> dict[str, Tensor]:
        """`Physics.project`, given the poses of all the model's cameras."""
        pixels = {}
        for camera in self.cameras:
            cam = self.model.cam(camera.name)
            origin, rotation = cam_xpos[:, cam.id].float(), cam_xmat[:, cam.id].float()
            right, up, back = ((points - origin[:, None]) @ rotation.reshape(-1, 3, 3)).unbind(-1)
            # Points behind the camera land far outside the image.
            half_height = (-back).clamp(min=1e-6) * math.tan(math.radians(cam.fovy[0]) / 2)
            half_width = half_height * camera.width / camera.height
            pixels[camera.name] = torch.stack([right / half_width, -up / half_height], -1)
        return pixels

    @property
    def varied_fields(self) -> list[str]:
        """The model's fields that differ from scene to scene."""
        return [field for name, own in FIELDS.items() if name in self.varied for field in own]

    def fields(self, variation: Variation) -> dict[str, Tensor]:
        """Each of `varied_fields` for the n scenes of `variation`, as [n, *its shape in the model].

        After new masses, the constants that `mj_setConst` derives must follow.
        """
        model, count = self.model, len(variation.latency)
        names = [field for own in FIELDS.values() for field in own]
        own = {name: self._floats(getattr(model, name)).float() for name in names}
        own = {name: x.expand(count, *x.shape).clone() for name, x in own.items()}

        light_turn = rotations.from_rotvec(variation.light_turn)
        own["light_dir"][:, 0] = rotations.rotate(light_turn, own["light_dir"][:, 0])
        own["light_diffuse"][:, 0] *= (1 + variation.brightness).clamp(min=0)
        table = model.geom(TABLE).id
        owners = self._floats(model.geom_bodyid)[:, None] == self._bodies
        is_table = torch.arange(model.ngeom, device=self.device)[:, None] == table
        tint = torch.cat([is_table, owners], 1).float() @ variation.color
        own["geom_rgba"][..., :3] = (own["geom_rgba"][..., :3] + tint).clamp(0, 1)
        if "texture" in self.varied:
            patterns = self._floats([-1, *(model.material(name).id for name in PATTERNS)])
            own["geom_matid"][:, table] = patterns[variation.texture]
        own["geom_matid"] = own["geom_matid"].int()

        cameras = [model.cam(camera.name).id for camera in self.cameras]
        reach = self._floats(np.where(model.cam_bodyid[cameras], _ON_ARM, 1.0)).float()
        own["cam_pos"][:, cameras] += reach[:, None] * variation.camera_move
        turn = rotations.from_rotvec(variation.camera_turn)
        own["cam_quat"][:, cameras] = rotations.multiply(own["cam_quat"][:, cameras], turn)

        own["body_mass"][:, self._bodies] *= variation.mass.exp()
        own["body_inertia"][:, self._bodies] *= variation.mass.exp()[..., None]
        own["geom_friction"][..., 0] *= variation.friction.exp()[:, None]
        for name in FIELDS["gain"]:
            own[name] *= variation.gain.exp()[:, None, None]
        return {name: own[name] for name in self.varied_fields}

    def _finger_joints(self, width: Tensor) -> Tensor:
        return self._closed + self._per_metre * width[:, None]

    def _index(self, numbers: Any) -> Tensor:
        return torch.tensor(np.array(numbers, np.int64), device=self.device)

    def _floats(self, numbers: Any) -> Tensor:
        return torch.tensor(np.array(numbers, np.float64), device=self.device)


def _take(values: Tensor, columns: Tensor) -> Tensor:
    """`values[:, columns]` in float32."""
    return values.index_select(1, columns).float()
