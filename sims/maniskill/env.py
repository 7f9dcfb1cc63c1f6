"""`sim=maniskill`: any task that is registered with ManiSkill 3."""

import sys
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch

from sims import mapping
from sims.env import MAX_ENVS, MAX_WORKER_ENVS, Env, EnvConfig, require_within_limits
from sims.workers.env import WorkerEnv
from sims.workers.pool import Launch, WorkersConfig
from vla.config import IF_SET, Positive, dump
from vla.errors import HoneError, require_extra

_GPU_ENVS = 256
_OURS = {
    "control_mode": "set sim.control_mode",
    "max_episode_steps": "set sim.max_steps",
    "num_envs": "set sim.num_envs",
    "obs_mode": "set sim.cameras and sim.state",
    "render_backend": "set sim.backend",
    "reward_mode": "set sim.reward",
    "robot_uids": "set sim.robot",
    "sim_backend": "set sim.backend",
}
"""Arguments of a task that `kwargs` must leave to a setting of ours."""


@dataclass
class ManiSkillConfig(EnvConfig):
    download_note = (
        "ManiSkill keeps its own assets, and SAPIEN downloads a library on its first use of a GPU. "
        "To learn what they lack, run hone check-sim with the same sim settings, on a machine with "
        "a network that shares the nodes' home folder."
    )

    task: str = "PickCube-v1"
    """The task's id in ManiSkill's registry."""
    imports: tuple[str, ...] = ()
    """Modules of yours that register tasks or robots. They are imported first."""
    instruction: str | None = None
    """The instruction, in place of the task's own."""
    robot: tuple[str, ...] | None = None
    """The id of each robot, as in [panda_wristcam]. By default, the task's own."""
    control_mode: str | None = None
    """The controller. By default pd_ee_delta_pose, or the robot's first mode if it lacks that."""
    gripper: Literal["opens", "closes"] | None = None
    """What a high command to ManiSkill does to the gripper of a robot that Hone does not know."""
    reward: Literal["sparse", "dense", "normalized_dense", "none"] = "sparse"
    """ManiSkill's reward mode."""
    cameras: dict[str, str] | None = None
    """The policy's name for a camera -> ManiSkill's. By default all, under their own names."""
    image_size: Annotated[int | None, Positive] = None
    """Height and width of each frame, in pixels. By default, each camera's own."""
    state: tuple[str, ...] | None = None
    """State fields. By default the tool's pose, the grip, and the task's extras in visual mode."""
    max_steps: Annotated[int | None, Positive] = None
    """The time limit in steps, in place of the registered one."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Further arguments of the task's class, such as robot_init_qpos_noise or sensor_configs."""
    exact: bool = True
    """On the CPU, build the scene anew for each episode. Otherwise replays drift by millimetres."""
    backend: Literal["auto", "gpu", "cpu"] = "auto"
    """One batched scene on a GPU, or worker processes. auto takes a GPU if there is one."""
    num_envs: Annotated[int | None, Positive] = None
    """Number of parallel environments. By default 256 on a GPU, and one a worker on the CPU."""
    workers: WorkersConfig = field(default_factory=WorkersConfig)
    info_rewards: dict[str, float] | None = field(default=None, metadata=IF_SET)
    """In place of `reward`: an entry of the task's info, or a product such as a*b -> its weight.
    A step's reward is the change in their weighted sum, which begins each episode at 0."""
    binary_gripper: bool = field(default=False, metadata=IF_SET)
    """Open the gripper fully for an action above 0.5, and close it fully otherwise."""

    def __post_init__(self) -> None:
        self._require_within_limits(MAX_ENVS)
        if taken := [key for key in self.kwargs if key in _OURS]:
            raise HoneError(f"kwargs cannot hold {taken[0]}. In its place, {_OURS[taken[0]]}.")
        for key, names in (("robot", self.robot), ("state", self.state)):
            if names is not None and not names:
                raise HoneError(f"{key} needs at least one name. Leave it out for the default.")
        if self.info_rewards and self.reward != "sparse":
            raise HoneError(f"info_rewards replace reward={self.reward}. Give one or the other.")
        if self.instruction is not None and not self.instruction.strip():
            raise HoneError("instruction needs some words. Leave it out for the task's own.")

    def _require_within_limits(self, max_envs: int) -> None:
        cameras = 1 if self.cameras is None else len(self.cameras)
        require_within_limits(self.num_envs, self.image_size, cameras, max_envs)

    def build(self, threads: int = 1) -> Env:
        require_extra("maniskill", "mani_skill")
        if self.backend == "cpu" or (self.backend == "auto" and not torch.cuda.is_available()):
            self._require_within_limits(MAX_WORKER_ENVS)
            launch = Launch("sims.maniskill.driver:ManiSkillDriver", dump(self, ManiSkillConfig))
            count = self.num_envs or self.workers.count or threads
            return WorkerEnv(launch, self.workers, count, threads)
        if not torch.cuda.is_available():
            raise HoneError(
                "sim.backend=gpu needs CUDA, and torch finds none. Set sim.backend=cpu."
            )
        from sims.maniskill.batch import open_batch

        env = open_batch(self, self.num_envs or _GPU_ENVS, gpu=True)
        print(mapping.describe([self.task], [env.mapping()]), file=sys.stderr)
        return env
