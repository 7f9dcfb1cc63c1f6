"""One of ManiSkill's batched scenes in Hone's terms. It knows nothing of episodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from sims.maniskill.actions import ActionMapping, controllers, joint_unit
from sims.maniskill.rewards import InfoRewards
from vla.errors import HoneError, suggest
from vla.spec import Camera, Spec, StateField

if TYPE_CHECKING:
    from sims.maniskill.env import ManiSkillConfig

_JOINTS = ("joint_positions", "joint_velocities")
_UNITS = {"pos": "m", "position": "m", "pose": "m, wxyz", "grasped": "flag"}
"""Units of a task's own observations, by the last word of their names."""


class ManiSkillScene:
    """A reset that rebuilds the scene renews every part of `task`, so keep none of them."""

    def __init__(self, config: "ManiSkillConfig", task: Any, max_steps: int) -> None:
        self.task, self.max_steps = task, max_steps
        self.num_envs, self.device = task.num_envs, task.elapsed_steps.device
        if task.agent is None:
            raise HoneError(f"{config.task} has no robot. Name one in sim.robot.")
        if task.reconfiguration_freq and self.num_envs > 1:
            raise HoneError(
                f"{config.task} rebuilds its scene between episodes, which would end all the "
                "others in a batch. Set sim.kwargs.reconfiguration_freq=0, or sim.backend=cpu."
            )
        self.actions = ActionMapping(
            task.agent, config.gripper, self.device, binary=config.binary_gripper
        )
        self.cameras = {name: name for name in task.hone_offered}
        self.cameras = self.cameras if config.cameras is None else config.cameras
        for name in self.cameras.values():
            if name not in task.hone_offered:
                raise HoneError(
                    f"sim.cameras: {config.task} has no camera {name!r} with this robot. "
                    + suggest(name, task.hone_offered)
                )
        self.read()
        self._shaped = None
        if config.info_rewards:
            self._shaped = InfoRewards(config.info_rewards, self._info, task.elapsed_steps)
        sizes = {ours: task._sensors[theirs].config for ours, theirs in self.cameras.items()}
        self.spec = Spec(
            tuple(Camera(name, size.height, size.width) for name, size in sizes.items()),
            self._state_fields(config.state),
            self.actions.spec,
            float(task.control_freq),
        )

    @property
    def has_success(self) -> bool:
        return "success" in self._info

    def unused(self) -> list[str]:
        """The task's cameras and readings that the policy is not given."""
        fields = {field.name for field in self.spec.state}
        fields |= {"tcp_pose"} if fields & {"tool_position", "tool_quaternion"} else set()
        readings = [*_JOINTS, *dict(_leaves(self._extra))]
        cameras = [name for name in self.task.hone_offered if name not in self.cameras.values()]
        return [*cameras, *(name for name in readings if name not in fields)]

    def read(self) -> None:
        """Read the task's info and observations of a scene that is posed and not yet stepped."""
        with self._untouched():
            self._info = self.task.get_info()
            self._extra = self.task._get_obs_extra(self._info)

    def reset(self, rows: Sequence[int], seeds: Sequence[int], *, exact: bool = False) -> None:
        """Seeds are ManiSkill's, of 32 bits.

        The order in which PhysX solves contacts depends on all that a scene has been through. So
        with `exact`, a scene on the CPU is rebuilt.
        """
        task, index = self.task, torch.tensor(rows, device=self.device)
        targets = self._targets() if self.num_envs > 1 else {}
        if self._shaped:
            self._shaped.begin(index)
        task.hone_seeds = tuple(zip(rows, seeds, strict=True))
        if task.reconfiguration_freq or (exact and not task.gpu_sim_enabled):
            observation, self._info = task.reset(seed=seeds[0], options={"reconfigure": True})
        else:
            with self._untouched():
                observation, self._info = task.reset(options={"env_idx": index})
        self._extra = observation["extra"]
        if targets:  # ManiSkill resets the controllers of every env, whichever it was asked to.
            others = torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
            self._set_targets(targets, others.index_fill(0, index, False))

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Move every env. Returns the reward, and where the task has succeeded, and failed."""
        observation, reward, _, _, self._info = self.task.step(self.actions.commands(actions))
        self._extra = observation["extra"]
        never = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        success, failure = (self._info.get(key, never).bool() for key in ("success", "fail"))
        return self._shaped(self._info) if self._shaped else reward.float(), success, failure

    def state(self) -> Tensor:
        """[B, S]."""
        extras = dict(_leaves(self._extra))
        return torch.cat([self._field(field.name, extras) for field in self.spec.state], 1)

    def true_state(self) -> Tensor:
        """[B, P]: what ManiSkill shows a policy that has no cameras."""
        from mani_skill.envs.utils.observations import parse_obs_mode_to_struct

        task = self.task
        usual = task._obs_mode, task.obs_mode_struct
        task._obs_mode, task.obs_mode_struct = "state", parse_obs_mode_to_struct("state")
        try:
            return self._flat(task._get_obs_state_dict(self._info))
        finally:
            task._obs_mode, task.obs_mode_struct = usual

    def save(self) -> Tensor:
        """[B, D]: the bodies, the joints, and the targets that controllers remember."""
        return self._flat({"world": self.task.get_state_dict(), "targets": self._targets()})

    def restore(self, saved: Tensor, mask: Tensor) -> None:
        """Put the envs of `mask` as `saved` [B, D] has them."""
        like = {"world": self.task.get_state_dict(), "targets": self._targets()}
        sizes = [leaf.numel() // self.num_envs for _, leaf in _leaves(like)]
        columns, rows = saved.split(sizes, 1), mask.nonzero()[:, 0]
        self.task.set_state_dict(_fill(like, (c[rows] for c in columns))["world"], rows)
        if like["targets"]:
            self._set_targets(_fill(like, iter(columns))["targets"], mask)

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        """A GPU draws every env at once, whatever the mask."""
        seen = self.task._get_obs_sensor_data() if self.cameras else {}
        return {ours: seen[theirs]["rgb"][mask] for ours, theirs in self.cameras.items()}

    def view(self, mask: Tensor, size: int) -> Tensor:
        frames = self.task.render_rgb_array(next(iter(self.task._human_render_cameras)))[mask]
        planes = frames.permute(0, 3, 1, 2).float()
        resized = functional.interpolate(planes, (size, size), mode="area")
        return resized.round().byte().permute(0, 2, 3, 1).contiguous()

    def project(self, points: Tensor) -> dict[str, Tensor]:
        """Where `points` [B, N, 3] are in each frame, from -1 to 1. Behind a camera, they are 2."""
        pixels = {}
        for camera in self.spec.cameras:
            lens = self.task._sensors[self.cameras[camera.name]].get_params()
            matrix = (lens["intrinsic_cv"] @ lens["extrinsic_cv"]).to(points)
            place, depth = (functional.pad(points, (0, 1), value=1) @ matrix.mT).split([2, 1], -1)
            scaled = 2 * place / depth / points.new_tensor([camera.width, camera.height]) - 1
            pixels[camera.name] = torch.where(depth > 0, scaled, 2.0)
        return pixels

    @contextmanager
    def _untouched(self) -> Iterator[None]:
        """Until it has stepped, PhysX reports the last episode's contacts. A new scene has none."""
        scene, nothing = self.task.scene, torch.zeros(self.num_envs, 3, device=self.device)
        scene.get_pairwise_contact_impulses = lambda *_: nothing
        try:
            yield
        finally:
            del scene.get_pairwise_contact_impulses

    def _state_fields(self, wanted: Sequence[str] | None) -> tuple[StateField, ...]:
        agent, extras = self.task.agent, dict(_leaves(self._extra))
        units: dict[str, str] = {}
        if hasattr(agent, "tcp_pose") or hasattr(agent, "tcp"):
            units |= {"tool_position": "m", "tool_quaternion": "wxyz"}
            extras.pop("tcp_pose", None)
            if self._fingers():
                units["gripper_width"] = "m"
        told = {name: _UNITS.get(name.rpartition("_")[2], "unknown") for name in extras}
        if wanted is None:
            blind = not units or self.actions.spec.space == "joint"
            wanted = [*units, *(_JOINTS if blind else ()), *told]
        robots = [each.robot for each in getattr(agent, "agents", [agent])]
        kinds = dict.fromkeys(joint_unit(j) for robot in robots for j in robot.active_joints)
        units["joint_positions"] = " or ".join(kinds)
        units["joint_velocities"] = " or ".join(f"{kind}/s" for kind in kinds)
        units = told | units
        if unknown := [name for name in wanted if name not in units]:
            raise HoneError(f"sim.state: no field {unknown[0]!r}. {suggest(unknown[0], units)}")
        return tuple(StateField(n, self._field(n, extras).shape[1], units[n]) for n in wanted)

    def _field(self, name: str, extras: Mapping[str, Tensor]) -> Tensor:
        agent = self.task.agent
        if name in extras:
            return self._flat({name: extras[name]})
        if name in _JOINTS:
            robots = [each.robot for each in getattr(agent, "agents", [agent])]
            return torch.cat([r.qpos if name == _JOINTS[0] else r.qvel for r in robots], 1)
        if name == "gripper_width":
            return self._fingers().qpos.sum(1, keepdim=True)
        pose = agent.tcp_pose if hasattr(agent, "tcp_pose") else agent.tcp.pose
        return pose.p if name == "tool_position" else pose.q

    def _fingers(self) -> Any:
        """The controller of a gripper that has two sliding fingers, or None."""
        for name, part in controllers(self.task.agent):
            if name.startswith("gripper") and list(map(joint_unit, part.joints)) == ["m", "m"]:
                return part
        return None

    def _targets(self) -> dict[str, dict[str, Tensor]]:
        states = (part.get_state() for _, part in controllers(self.task.agent))
        return {
            str(place): {key: value.clone() for key, value in state.items()}
            for place, state in enumerate(states)
            if state
        }

    def _set_targets(self, targets: Mapping[str, Mapping[str, Tensor]], mask: Tensor) -> None:
        for place, (_, part) in enumerate(controllers(self.task.agent)):
            if now := part.get_state():
                new = targets[str(place)]
                part.set_state({key: torch.where(mask[:, None], new[key], now[key]) for key in now})

    def _flat(self, tree: Mapping[str, Any]) -> Tensor:
        leaves = (leaf.to(self.device, torch.float32) for _, leaf in _leaves(tree))
        return torch.cat([leaf.reshape(self.num_envs, -1) for leaf in leaves], 1)


def _leaves(tree: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{path}{key}/")
        else:
            yield path + key, torch.as_tensor(value)


def _fill(like: Mapping[str, Any], columns: Iterator[Tensor]) -> dict[str, Any]:
    """A tree of the same form as `like`, with copies of `columns` for its leaves."""

    def leaf(old: Tensor) -> Tensor:
        return next(columns).to(old, copy=True).reshape(-1, *old.shape[1:])

    return {
        key: _fill(value, columns) if isinstance(value, Mapping) else leaf(torch.as_tensor(value))
        for key, value in like.items()
    }
