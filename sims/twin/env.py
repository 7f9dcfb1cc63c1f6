"""`sim=twin`: a scene that `build-twin` has made, in MuJoCo or in MuJoCo Warp."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, get_args

from sims.control import Carry
from sims.robots.arm import Arm
from sims.tabletop import StateName, TabletopConfig
from sims.tasks.task import AXES, Task
from sims.twin.camera_env import CameraModelEnv, Engine, ResolvedTabletop, SensorRandomization
from sims.twin.description import FILE, Twin, TwinStages, read_twin
from sims.twin.model import arm_of, scene_hook
from sims.variation import Randomization
from vla.config import IF_SET, Positive
from vla.errors import HoneError
from vla.files import user_path
from vla.spec import Spec


@dataclass
class TwinConfig(TabletopConfig):
    tasks: list[Task] = field(init=False)
    arm: Arm = field(init=False)
    num_envs: Annotated[int | None, Positive] = None  # type: ignore[assignment]
    """Number of parallel environments. By default, as in the engine's own sim=."""
    cameras: tuple[str, ...] | None = None  # type: ignore[assignment]
    """Cameras that the policy sees. By default the twin's, or if it has none, front and wrist."""
    twin: str | None = field(default=None, kw_only=True)
    """The folder that build-twin wrote."""
    engine: Engine = field(default="mujoco", kw_only=True)
    """The physics engine: mujoco or warp."""
    device: str = field(default="auto", kw_only=True)
    """Device for the warp engine: cpu, cuda or cuda:N."""
    randomize: bool = field(default=True, kw_only=True)
    """Use the domain randomisation in twin.yaml. Keys set under `randomization` override it."""
    staged: TwinStages | None = field(default=None, kw_only=True, metadata=IF_SET)
    """A staged task in place of those in twin.yaml, such as one from make-task."""

    def __post_init__(self) -> None:
        if not self.twin:
            raise HoneError("Say which twin, as in sim.twin=twins/desk.")
        self.folder = user_path(self.twin)
        self.folder = self.folder.parent if self.folder.name == FILE else self.folder
        self.twin, self.described = str(self.folder.absolute()), read_twin(self.folder)
        if not (self.described.tasks or self.staged):
            first = next(iter(self.described.objects), "cup")
            raise HoneError(
                f"The twin has no task yet. State one in {self.folder / FILE}, as in\n"
                f"  tasks:\n  - goal: {first} lifted"
            )
        self.tasks, self.arm = self._tasks_in(self.described), arm_of(self.described, self.folder)
        if self.cameras is None:
            self.cameras = tuple(sorted(self.described.cameras)) or ("front", "wrist")
        super().__post_init__()

    def build(self, threads: int = 1) -> CameraModelEnv:
        return self.build_from(self.described, threads)

    def build_from(self, twin: Twin, threads: int = 1) -> CameraModelEnv:
        """With `twin` in place of what the folder's file says."""
        delay = twin.dynamics.delay
        varied = twin.randomization if self.randomize else Randomization()
        if not varied.latency:
            varied = replace(varied, latency=delay, least_latency=delay)
        given = {name: getattr(self.randomization, name) for name in self.randomization.varied()}
        env = CameraModelEnv(
            ResolvedTabletop.of(
                self, tasks=self._tasks_in(twin), randomization=replace(varied, **given)
            ),
            scene_hook(twin, self.folder),
            {name: camera.optics for name, camera in twin.cameras.items()},
            (twin.flaws if self.randomize else SensorRandomization()).draw,
            threads,
            self.engine,
            self.device,
        )
        env.carry = Carry(env.reading) if twin.dynamics.carries else None
        return env

    def _tasks_in(self, twin: Twin) -> list[Task]:
        return [self.staged.task(twin)] if self.staged else twin.stated()

    def require_settings(self, ours: Spec, theirs: Spec, source: str) -> None:
        lines = ours.mismatches(theirs)
        wanted, axes = settings_for(theirs), [a for a in AXES if f"d{a}" in theirs.action.names]
        # A camera that only one of them has is left out. With none in common, no setting helps.
        shared = tuple(name for name in self.cameras or () if name in wanted["cameras"])
        wanted["cameras"] = shared or self.cameras
        words = [
            f"sim.{key}=" + (f"[{','.join(own)}]" if isinstance(own, tuple) else str(own))
            for key, own in wanted.items()
            if own != getattr(self, key)
        ]
        fixes = [f"Add to each command that has sim.twin: {' '.join(words)}"] if words else []
        if set(axes) != set(self.described.axes):
            fixes.append(f"Set in {self.folder / FILE}: axes: [{', '.join(axes)}]")
        if lines and axes and fixes:
            raise HoneError(
                f"Spec mismatch: {source} does not fit the twin.\n"
                + "".join(f"  {line}\n" for line in lines)
                + "\n".join(fixes)
            )


def settings_for(spec: Spec) -> dict[str, Any]:
    """Those keys of a `TwinConfig` that `spec` decides."""
    highs = dict(zip(spec.action.names, spec.action.high, strict=True))
    found: dict[str, Any] = {"cameras": tuple(camera.name for camera in spec.cameras)}
    if spec.cameras:
        found["image_size"] = spec.cameras[0].height
    if known := tuple(field.name for field in spec.state if field.name in get_args(StateName)):
        found["state"] = known
    found["control_hz"] = spec.control_hz
    for key, axes in (("max_move", AXES[:3]), ("max_turn", AXES[3:])):
        if most := [highs[f"d{axis}"] for axis in axes if f"d{axis}" in highs]:
            found[key] = most[-1]
    return found
