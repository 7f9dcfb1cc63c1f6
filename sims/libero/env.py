"""The settings of `sim=libero`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from sims import interpreters
from sims.env import MAX_WORKER_ENVS, EnvConfig, require_within_limits
from sims.mujoco import gl
from sims.workers.env import WorkerEnv
from sims.workers.pool import Launch, WorkersConfig
from vla.backbones.compact import CompactConfig
from vla.config import NonNegative, Positive, Seed
from vla.errors import HoneError
from vla.families.family import FamilyConfig
from vla.files import user_path
from vla.modular import ModularConfig
from vla.policy import PolicyConfig

Suite = Literal["libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90"]
CameraName = Literal["agentview", "eye_in_hand", "image", "wrist_image"]
FieldName = Literal[
    "tool_position",
    "tool_axis_angle",
    "finger_positions",
    "tool_quaternion",
    "gripper_width",
    "joint_positions",
]
MAX_STEPS: dict[Suite, int] = {
    "libero_spatial": 220,
    "libero_object": 280,
    "libero_goal": 300,
    "libero_10": 520,
    "libero_90": 400,
}
"""As OpenVLA, OFT and openpi evaluate."""
_SCENE_BYTES = 1e9
"""An allowance: as much as a compiled scene takes of the host's memory."""
_FOLDERS = ("scenes", "articulated_objects", "stable_hope_objects", "stable_scanned_objects")
_NEEDS_A_POLICY = """\
The compact policy needs an expert and labelled scenes, and LIBERO has neither. Use one of:
  policy=openvla_oft                a published model, here one for libero_spatial
  policy=general src=FOLDER         a small policy that first imitates your episodes
  policy=general imitation.steps=0  the same from nothing, which tries the set-up out"""


@dataclass
class LiberoConfig(EnvConfig):
    """LIBERO has snapshots, a viewer and official starts, but no expert or labelled scenes."""

    suite: Suite = "libero_spatial"
    """The suite: libero_spatial, libero_object, libero_goal, libero_10 (Long) or libero_90."""
    tasks: tuple[Any, ...] | None = None
    """Some of the suite's tasks, by LIBERO's names or its numbers from 0. By default, all."""
    num_envs: Annotated[int, Positive] = 10
    """Number of parallel environments."""
    cameras: tuple[CameraName, ...] | None = None
    """agentview and eye_in_hand, or their mirror images, image and wrist_image, which LIBERO's
    published models and datasets have. By default, such a model gets those two."""
    image_size: Annotated[int, Positive] = 256
    """Height and width of each frame, in pixels."""
    state: tuple[FieldName, ...] = ("tool_position", "tool_axis_angle", "finger_positions")
    """State fields. By default, what published models read. Also tool_quaternion, gripper_width
    and joint_positions."""
    max_steps: Annotated[int | None, Positive] = None
    """The time limit in steps, after settling. By default, the usual one of the suite."""
    settle_steps: Annotated[int, NonNegative] = 10
    """Idle steps before an episode, in which the objects fall into place."""
    official_seed: Annotated[int, Seed] = 0
    """Seed that places the fixtures, which official starts omit. OpenVLA uses 0, and openpi 7."""
    assets: str | None = None
    """A folder of LIBERO's meshes, in place of those that `hone setup-sim libero` downloads."""
    spare_scenes: Annotated[int, NonNegative] = 2
    """Number of unused scenes that a worker keeps compiled, at 1 GB each."""
    workers: WorkersConfig = field(default_factory=WorkersConfig)
    renderer: Literal["auto", "fast", "own"] = "auto"
    """The renderer: Hone's fast rasteriser, or LIBERO's own. auto is fast,
    unless the policy is a published checkpoint."""

    def __post_init__(self) -> None:
        cameras = 2 if self.cameras is None else len(self.cameras)
        require_within_limits(self.num_envs, self.image_size, cameras, MAX_WORKER_ENVS)
        if self.tasks is not None and not (
            self.tasks and all(type(task) in (int, str) for task in self.tasks)
        ):
            raise HoneError(f"tasks must be names or numbers, as in [0,3], not {list(self.tasks)}.")
        for key, names in (("cameras", self.cameras or ()), ("state", self.state)):
            if len(set(names)) < len(names):
                raise HoneError(f"{key} names one twice: {list(names)}.")
        if self.assets:  # So that a checkpoint finds them from any folder.
            self.assets = str(user_path(self.assets).absolute())

    def suited_to(self, policy: PolicyConfig) -> Self:
        if isinstance(policy, ModularConfig) and isinstance(policy.backbone, CompactConfig):
            raise HoneError(_NEEDS_A_POLICY)
        suited = self
        if self.cameras is None and (policy.pretrained or isinstance(policy, FamilyConfig)):
            suited = replace(suited, cameras=("image", "wrist_image"))
        if self.renderer == "auto" and policy.pretrained:
            suited = replace(suited, renderer="own")
        return suited

    def missing_setup(self) -> list[str]:
        assets = [] if self.assets else [lambda: interpreters.assets("libero")]
        return interpreters.missing(self._python, *assets)

    def build(self, threads: int) -> WorkerEnv:
        python = self._python()
        settings = {
            "assets": str(self._assets()),
            "suite": self.suite,
            "tasks": self.tasks,
            "cameras": ("agentview", "eye_in_hand") if self.cameras is None else self.cameras,
            "size": self.image_size,
            "state": self.state,
            "max_steps": self.max_steps or MAX_STEPS[self.suite],
            "settle_steps": self.settle_steps,
            "official_seed": self.official_seed,
            "spare_scenes": self.spare_scenes,
            "renderer": self.renderer,
        }
        if "MUJOCO_GL" not in self.workers.variables:
            gl.open_context(8).free()  # Here the error has its fix. robosuite cannot do without.
        launch = Launch(
            "sims.libero.driver:LiberoDriver",
            settings,
            python,
            {"MUJOCO_GL": gl.backend()},
            "Leave out sim.workers.python, and run: hone setup-sim libero",
            reset_steps=max(self.settle_steps, 1),
        )
        env = WorkerEnv(launch, self.workers, self.num_envs, threads)
        env.graphics_bytes = self.graphics_bytes(threads)
        return env

    def graphics_bytes(self, threads: int) -> float:
        """With LIBERO's own renderer, EGL holds the meshes and textures of each compiled scene."""
        if self.renderer != "own" or self.workers.variables.get("MUJOCO_GL", gl.backend()) != "egl":
            return 0
        workers = min(self.workers.count or threads, self.num_envs)
        # The scene that an env has left lasts until its worker next compiles one.
        scenes = self.num_envs + workers * (self.spare_scenes + 1)
        tasks = len(self.tasks) if self.tasks else 90 if self.suite == "libero_90" else 10
        return _SCENE_BYTES * min(scenes, workers * tasks)

    def _python(self) -> Path:
        return interpreters.python("libero", self.workers.python)

    def _assets(self) -> Path:
        folder = Path(self.assets) if self.assets else interpreters.assets("libero")
        if lacking := [name for name in _FOLDERS if not (folder / name).is_dir()]:
            raise HoneError(
                f"{folder} does not hold LIBERO's assets: it has no folder {lacking[0]}. Name "
                "their folder with sim.assets=, or set that to null and run: hone setup-sim libero"
            )
        return folder
