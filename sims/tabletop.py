"""Our own tasks as an Env, on any physics engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

import torch
from torch import Tensor

from sims.control import Controller
from sims.draws import Draws
from sims.env import Env, EnvConfig, Step
from sims.physics import Physics
from sims.robots.arm import Arm
from sims.tasks import pick_place
from sims.tasks.task import AXES, Task
from vla.config import Positive
from vla.data.start import Start
from vla.errors import HoneError, suggest
from vla.observation import LabelledScenes, Observation
from vla.spec import Camera, Spec, StateField

StateName = Literal["tool_position", "tool_quaternion", "gripper_width", "joint_positions"]
_HOME_JITTER = 0.03
"""Each joint starts up to this many radians from home."""


@dataclass
class TabletopConfig(EnvConfig):
    tasks: list[Task] = field(default_factory=pick_place.suite)
    """Each is a mapping with a `_target_`. They take turns, and share their props."""
    arm: Arm = field(default_factory=Arm)
    num_envs: Annotated[int, Positive] = 256
    """Scenes that are simulated side by side."""
    cameras: tuple[str, ...] = ("front", "wrist")
    """Those that the policy sees. The scene has front, wrist and viewer."""
    image_size: Annotated[int, Positive] = 64
    """Height and width of each frame, in pixels."""
    state: tuple[StateName, ...] = ("tool_position", "tool_quaternion", "gripper_width")
    """What the robot reports of itself."""
    control_hz: Annotated[float, Positive] = 10.0
    """Actions a second."""
    substeps: Annotated[int, Positive] = 10
    """Physics steps for each action."""
    max_move: Annotated[float, Positive] = 0.04
    """The longest motion of one action along an axis, in metres."""
    max_turn: Annotated[float, Positive] = 0.2
    """The largest rotation of one action about an axis, in radians."""

    def __post_init__(self) -> None:
        names = [task.name for task in self.tasks]
        if not names or len(set(names)) < len(names):
            raise HoneError(f"tasks needs at least one task, and no name twice; got {names}.")
        if not self.state:
            raise HoneError("state needs at least one field.")
        for task in self.tasks:
            if task.props != self.tasks[0].props:
                raise HoneError(f"Tasks {names[0]} and {task.name} must have the same props.")
            if task.max_steps < 1:
                raise HoneError(f"Task {task.name} needs max_steps of at least 1.")
            if unknown := [axis for axis in task.axes if axis not in AXES]:
                raise HoneError(f"There is no axis {unknown[0]!r}. {suggest(unknown[0], AXES)}")

    def camera_specs(self) -> tuple[Camera, ...]:
        return tuple(Camera(name, self.image_size, self.image_size) for name in self.cameras)


class TabletopEnv(Env):
    """Success pays 1 and ends the episode. It has an expert, labelled scenes and a viewer."""

    tasks: Sequence[Task]

    def __init__(self, config: TabletopConfig, physics: Physics) -> None:
        self.tasks, self.num_envs = config.tasks, config.num_envs
        self.max_steps = max(task.max_steps for task in self.tasks)
        self.physics, self.device = physics, physics.device
        count, device = self.num_envs, self.device
        self._names = {task.name: index for index, task in enumerate(self.tasks)}
        self._limits = torch.tensor([task.max_steps for task in self.tasks], device=device)
        self._free = torch.tensor([[a in t.axes for a in AXES] for t in self.tasks], device=device)

        self._task = torch.zeros(count, dtype=torch.long, device=device)
        self._steps = torch.zeros_like(self._task)
        self._running = torch.zeros(count, dtype=torch.bool, device=device)
        self._instructions = [self.tasks[0].instruction] * count
        self._all = ~self._running
        self._home = torch.tensor(config.arm.home, device=device).expand(count, -1)
        self._open = torch.full((count,), physics.max_width, device=device)
        layout = self.tasks[0].layout(Draws([(0,)])).to(device)
        physics.place(self._all, self._home, self._open, layout.expand(count, -1, -1))
        self.reading = physics.read()
        """The true state of every env, renewed by each reset and step."""
        named = {task.name: task.targets(self.reading.world).shape[1] for task in self.tasks}
        if len(set(named.values())) > 1:
            raise HoneError(f"Every task's targets must name as many things, not {named}.")

        self._controller = Controller(
            config.arm,
            self.reading,
            physics.joint_range,
            [axis for axis in AXES if any(axis in task.axes for task in self.tasks)],
            control_hz=config.control_hz,
            max_move=config.max_move,
            max_turn=config.max_turn,
        )
        parts = self._state_parts()
        self.spec = Spec(
            config.camera_specs(),
            tuple(StateField(n, parts[n][0].shape[1], parts[n][1]) for n in config.state),
            self._controller.spec,
            config.control_hz,
        )

    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        mask = self._all if mask is None else mask
        rows = mask.nonzero()[:, 0]
        if len(starts) != len(rows):
            raise HoneError(f"reset needs a start for each of {len(rows)} envs, got {len(starts)}.")
        if not starts:
            return
        joints, poses = self._home.clone(), self._poses()
        for index, members, draws in self._by_task(starts):
            jitter = _HOME_JITTER * (2 * draws.uniform(joints.shape[1]) - 1)
            joints[rows[members]] += jitter.to(self.device)
            poses[rows[members]] = self.tasks[index].layout(draws).to(self.device)
        for row, start in zip(rows.tolist(), starts, strict=True):
            if start.layout is not None:
                poses[row] = self._checked(start.layout)
        for row, start in zip(rows.tolist(), starts, strict=True):
            own = self.tasks[self._names[start.task]].instruction
            self._instructions[row] = own if start.instruction is None else start.instruction
        self._task[rows] = torch.tensor([self._names[s.task] for s in starts], device=self.device)
        self._steps[rows], self._running[rows] = 0, True
        self.physics.place(mask, joints, self._open, poses)
        self.reading = self.physics.read()

    def step(self, actions: Tensor) -> Step:
        count, size = self.num_envs, self.spec.action_size
        if actions.ndim != 3 or actions.shape[::2] != (count, size) or not actions.shape[1]:
            raise HoneError(
                f"step needs actions of shape [{count}, chunk, {size}], got {list(actions.shape)}."
            )
        steps = [self._step_once(action) for action in actions.float().unbind(1)]
        columns = {
            f.name: torch.stack([getattr(s, f.name) for s in steps], 1) for f in fields(Step)
        }
        return Step(**{**columns, "fault": columns["fault"].any(1)})

    def _step_once(self, action: Tensor) -> Step:
        """A Step without the chunk axis."""
        ran = self._running
        sound = action.isfinite().all(-1)
        moving = ran & sound
        command = self._controller.widen(torch.where(moving[:, None], action, 0.0))
        joints, motion = self._controller.targets(
            self.reading, command[:, :6], self._free[self._task]
        )
        self.physics.advance(moving, joints, command[:, 6] * self.physics.max_width)
        self.reading = self.physics.read()
        self._steps += ran

        fault = ran & (~sound | self.reading.unstable)
        success = ran & ~fault & self._of_own_task(lambda task: task.success(self.reading.world))
        truncated = ran & ~success & (fault | (self._steps >= self._limits[self._task]))
        self._running = ran & ~success & ~truncated
        executed = self._controller.narrow(torch.cat([motion, command[:, 6:]], -1))
        return Step(
            ran=ran,
            executed=executed * moving[:, None],
            state=self._state() * ran[:, None],
            reward=success.float(),
            success=success,
            terminated=success,
            truncated=truncated,
            fault=fault,
        )

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        mask = self._all if mask is None else mask
        return Observation(
            self.physics.render(mask) if images else {},
            self._state()[mask],
            [self._instructions[row] for row in mask.nonzero()[:, 0].tolist()],
        )

    def privileged(self) -> Tensor:
        """The named things as seen from the tool and from each other, and the grip. All near 1."""
        world = self.reading.world
        targets = self._of_own_task(lambda task: task.targets(world))
        from_tool = targets - world.tool_position[:, None]
        gaps = torch.cat([from_tool, targets.diff(dim=1)], 1).flatten(1)
        others = [
            10 * (world.tool_position - world.tool_position.new_tensor([0.5, 0.0, 0.1])),
            2 * world.gripper_width[:, None] / self.physics.max_width - 1,
            world.touching.any(-1, keepdim=True).float(),
        ]
        return torch.cat([(10 * gaps).clamp(-10, 10), (50 * gaps).tanh(), *others], -1)

    def expert(self) -> Tensor:
        commands = self._of_own_task(lambda task: task.expert(self.reading.world))
        return self._controller.narrow(commands)

    def scenes(self, starts: Sequence[Start]) -> LabelledScenes:
        mask = torch.arange(self.num_envs, device=self.device) < len(starts)
        poses, width = self._poses(), self._open.clone()
        goal = self.reading.world.tool_position.clone()
        for index, members, draws in self._by_task(starts):
            still = self.tasks[index].still(draws)
            poses[members] = still.poses.to(self.device)
            goal[members] = still.tool_position.to(self.device)
            width[members] = still.gripper_width.to(self.device)
        self._running = ~self._all
        joints = self._home
        for _ in range(6):
            self.physics.place(mask, joints, width, poses)
            self.reading = self.physics.read()
            twist = self._controller.error(self.reading, goal)
            joints = self._controller.track(self.reading, twist, joints.new_tensor(0.6))

        world = self.reading.world
        targets = torch.stack([task.targets(world) for task in self.tasks], 1)
        pixels = self.physics.project(targets.flatten(1, 2))
        return LabelledScenes(
            self.physics.render(mask),
            self._state()[mask],
            (targets - world.tool_position[:, None, None])[mask],
            {name: p.unflatten(1, targets.shape[1:3])[mask] for name, p in pixels.items()},
        )

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self.physics.view(mask, size)

    def close(self) -> None:
        self.physics.close()

    def _of_own_task(self, function: Callable[[Task], Tensor]) -> Tensor:
        """Apply each task's function to the whole batch, and keep each env's own."""
        results = torch.stack([function(task) for task in self.tasks], 1)
        return results[torch.arange(self.num_envs, device=self.device), self._task]

    def _by_task(self, starts: Sequence[Start]) -> list[tuple[int, list[int], Draws]]:
        """For each task among `starts`: its index, its places in `starts`, and their streams."""
        groups: dict[int, list[int]] = {}
        for place, start in enumerate(starts):
            if start.task not in self._names:
                raise HoneError(
                    f"There is no task {start.task!r}. {suggest(start.task, self._names)}"
                )
            groups.setdefault(self._names[start.task], []).append(place)
        return [
            (i, places, Draws((starts[p].seed,) for p in places)) for i, places in groups.items()
        ]

    def _poses(self) -> Tensor:
        return torch.cat([self.reading.world.position, self.reading.world.quaternion], -1)

    def _checked(self, layout: Sequence[Sequence[float]]) -> Tensor:
        props = self.reading.world.props
        if [len(pose) for pose in layout] == [7] * len(props):
            poses = torch.tensor(layout, dtype=torch.float32, device=self.device)
            if poses.isfinite().all():
                return poses
        raise HoneError(f"A layout needs a finite (x, y, z, qw, qx, qy, qz) for each of {props}.")

    def _state_parts(self) -> dict[str, tuple[Tensor, str]]:
        world = self.reading.world
        return {
            "tool_position": (world.tool_position, "m"),
            "tool_quaternion": (world.tool_quaternion, "wxyz"),
            "gripper_width": (world.gripper_width[:, None], "m"),
            "joint_positions": (self.reading.joints, "rad"),
        }

    def _state(self) -> Tensor:
        parts = self._state_parts()
        return torch.cat([parts[state.name][0] for state in self.spec.state], -1)
