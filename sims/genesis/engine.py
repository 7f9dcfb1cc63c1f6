"""A batched Genesis scene with the array layout of the MuJoCo model, its cameras and its servos."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from sims.genesis import runtime
from sims.genesis.entities import add_entities
from sims.scene import Scene
from vla.spec import Camera

_MAX_CONTACTS = 512
"""Contacts in one env; more is a fault. By default Genesis takes megabytes an env for them."""
_LIGHT_INTENSITY = 3.5
"""The intensity at which Genesis's light is about as bright as MuJoCo's."""


class GenesisScene:
    """It remembers only masses and friction: every other result follows from the last `load`.

    Genesis can step only all of its envs, and carries warm starts from step to step. So the caller
    keeps the state, and loads it anew for each period.
    """

    def __init__(self, scene: Scene, num_envs: int, cameras: Sequence[Camera] = ()) -> None:
        gs, model, device = runtime.start(scene.device), scene.model, scene.device
        with runtime.contained():
            self._world = world = _world(gs, scene)
            links = np.array(add_entities(gs, world, scene))
            near, far = model.stat.extent * np.array([model.vis.map.znear, model.vis.map.zfar])
            self.cameras = [
                world.add_camera(
                    res=(c.width, c.height), fov=model.cam(c.name).fovy[0], near=near, far=far
                )
                for c in cameras
            ]
            """Genesis's own. They see env 0."""
            world.build(n_envs=num_envs)
        self._solver = solver = world.rigid_solver
        self._state = solver.get_state()

        self._links = torch.tensor(links, device=device)
        self._mocap = torch.tensor(links[model.body_mocapid >= 0], device=device)
        props = [model.body(prop.name).id for prop in scene.props]
        self._props = torch.tensor(links[props], device=device)
        self._loose = [body for body in props if model.body_dofnum[body]]
        self._loose_links = links[self._loose].tolist()
        self._in_hand = torch.zeros(solver.n_links, dtype=torch.bool, device=device)
        self._in_hand[torch.tensor(links[_hand(scene)], device=device)] = True

        self._servos = Servos(solver, model, device)

    def load(self, qpos: Tensor, qvel: Tensor, mocap_pos: Tensor, mocap_quat: Tensor) -> None:
        """Put every env in that state, with no contacts, warm starts or errors left from before."""
        state = self._state
        state.qpos[:], state.dofs_vel[:] = qpos, qvel
        state.links_pos[:, self._mocap], state.links_quat[:, self._mocap] = mocap_pos, mocap_quat
        self._solver.collider.reset()
        self._solver.set_state(0, state)

    def run(self, controls: Tensor) -> Tensor:
        """A step for each `ctrl` of `controls` [B, steps, nu]. Returns bool [B]: it failed."""
        for control in controls.unbind(1):
            self._servos.steer(control)
            # `Scene.step` would raise for all envs if one had failed.
            self._solver.substep(0)
        return self._solver.get_error_envs_mask()

    def motion(self) -> tuple[Tensor, Tensor]:
        """`qpos` and `qvel`."""
        return self._solver.get_qpos(), self._solver.get_dofs_velocity()

    def poses(self) -> tuple[Tensor, Tensor]:
        """`xpos` and `xquat`."""
        solver = self._solver
        return solver.get_links_pos()[:, self._links], solver.get_links_quat()[:, self._links]

    def touching(self) -> Tensor:
        """bool [B, O]: each prop met the hand or a finger in the last step."""
        contacts = self._solver.collider.get_contacts()  # Padded with the link -1.
        ends = torch.stack([contacts["link_a"], contacts["link_b"]], -1).long()
        by_hand = self._in_hand[ends].any(-1)
        return ((ends[..., None] == self._props).any(2) & by_hand[..., None]).any(1)

    def set_masses(self, rows: Tensor, body_mass: Tensor, body_inertia: Tensor) -> None:
        """Set the moving props' masses in the envs `rows`. Genesis derives the rest from poses."""
        if self._loose:
            # Scaling the inertia that is there would gather rounding errors from start to start.
            inertia = body_inertia[:, self._loose].diag_embed()
            self._solver.set_links_inertia(inertia, self._loose_links, rows)
            self._solver.set_links_mass(body_mass[:, self._loose], self._loose_links, rows)

    def set_friction(self, rows: Tensor, factor: Tensor) -> None:
        """Multiply the model's friction by `factor` [n], from the next `load` on."""
        self._state.friction_ratio[rows] = factor[:, None]

    def close(self) -> None:
        self._world.destroy()


class GenesisCameras:
    """Genesis's rasteriser. A camera draws one env or all, so each state is loaded in turn."""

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


class Servos:
    """As in MuJoCo, a servo at its torque limit has no damping. Genesis would still integrate some.

    The joint would then seem heavier by `kv * timestep`, which is more than a small arm's whole
    inertia. So for such a step, the damping's torque is moved into the target.
    """

    def __init__(self, solver: Any, model: mujoco.MjModel, device: torch.device) -> None:
        def floats(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        def bounds(limited: np.ndarray, limits: np.ndarray) -> Tensor:
            return floats(np.where(limited[:, None], limits, [-np.inf, np.inf]).T)

        joints, self._solver = model.actuator_trnid[:, 0], solver
        self._dofs = torch.tensor(model.jnt_dofadr[joints], device=device).long()
        self._zero = floats(model.qpos0[model.jnt_qposadr[joints]])
        self._kp, self._kv = floats(-model.actuator_biasprm[:, 1:3].T)
        self._targets = bounds(model.actuator_ctrllimited, model.actuator_ctrlrange)
        self._torques = bounds(model.actuator_forcelimited, model.actuator_forcerange)

    def steer(self, control: Tensor) -> None:
        """Apply `ctrl` [B, nu] in the next step."""
        solver, dofs = self._solver, self._dofs
        target = control.clamp(*self._targets) - self._zero
        drag = self._kv * solver.get_dofs_velocity(dofs)
        torque = self._kp * (target - solver.get_dofs_position(dofs)) - drag
        saturated = torque != torque.clamp(*self._torques)
        solver.set_dofs_kv(self._kv * ~saturated, dofs)
        solver.control_dofs_position(torch.where(saturated, target - drag / self._kp, target), dofs)


def _world(gs: Any, scene: Scene) -> Any:
    """Genesis reads neither options nor lights from a model."""
    model = scene.model
    light = {"type": "directional", "dir": model.light_dir[0].tolist(), "color": (1.0, 1.0, 1.0)}
    return gs.Scene(
        sim_options=gs.options.SimOptions(dt=model.opt.timestep, gravity=tuple(model.opt.gravity)),
        rigid_options=gs.options.RigidOptions(
            integrator=gs.integrator.implicitfast,
            friction_cone=gs.friction_cone.elliptic,
            impratio=model.opt.impratio,
            enable_torsional_friction=bool(model.geom_condim.max() >= 4),
            enable_rolling_friction=bool(model.geom_condim.max() >= 6),
            enable_self_collision=False,
            # The general method may find a single point where a finger presses hard on a face.
            box_box_detection=True,
            max_contacts=_MAX_CONTACTS,
            # The other kind keeps its order from step to step, and so from episode to episode.
            broadphase_traversal=gs.broadphase_traversal.ALL_VS_ALL,
            # Even where no mass varies, since each choice of these is minutes of compiling.
            batch_links_info=True,
            batch_dofs_info=True,
        ),
        vis_options=gs.options.VisOptions(
            rendered_envs_idx=[0],
            shadow=False,
            background_color=(0.0, 0.0, 0.0),
            ambient_light=tuple((model.vis.headlight.ambient**2.2).tolist()),
            lights=[light | {"intensity": _LIGHT_INTENSITY}],
        ),
        show_viewer=False,
    )


def _hand(scene: Scene) -> list[int]:
    """The bodies whose contacts with the props the model's sensors count."""
    model = scene.model
    bodies = [model.sensor(prop.name).objid[0] for prop in scene.props[:1]]
    for body in range(1, model.nbody):
        if model.body_parentid[body] in bodies:
            bodies.append(body)
    return bodies
