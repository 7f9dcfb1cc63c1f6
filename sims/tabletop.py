"""Our own tasks as an Env, on any physics engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad

from sims.control import Carry, Delay, EndEffectorController
from sims.draws import Draws
from sims.env import Env, EnvConfig, Step, require_chunk, require_within_limits, rows_to_reset
from sims.initial_state import SceneInitializer, all_props, on_patch
from sims.physics import Physics
from sims.robots.arm import PATCH, Arm
from sims.stage_tracker import StageTracker
from sims.tasks import pick_place
from sims.tasks.staged import StagedTask
from sims.tasks.task import AXES, Prop, Task, World
from sims.variation import Randomization, Shift, draw_variation
from vla.config import IF_SET, NonNegative, Positive
from vla.data.start import Start
from vla.errors import HoneError, suggest
from vla.observation import ABSENT, LabelledScenes, Observation
from vla.precision import without_tf32
from vla.spec import Camera, Spec, StateField
from vla.transfer import send

StateName = Literal["tool_position", "tool_quaternion", "gripper_width", "joint_positions"]
_FAR_AWAY = 2 * ABSENT
"""Every coordinate of a label for an object that a task does not name: absent and out of view."""
_VARIATION_STREAM = 2
"""Keeps a start's variation apart from its layout, which is drawn from the bare seed."""


@dataclass
class TabletopConfig(EnvConfig):
    labels_objects = True

    tasks: list[Task] = field(default_factory=pick_place.suite)
    """The tasks, each a mapping with a `_target_`. Episodes cycle through them."""
    arm: Arm = field(default_factory=Arm)
    num_envs: Annotated[int, Positive] = 256
    """Number of parallel environments."""
    cameras: tuple[str, ...] = ("front", "wrist")
    """Cameras that the policy sees. The scene has front, wrist and viewer."""
    image_size: Annotated[int, Positive] = 64
    """Height and width of each frame, in pixels."""
    state: tuple[StateName, ...] = ("tool_position", "tool_quaternion", "gripper_width")
    """Proprioceptive state fields that the policy sees."""
    control_hz: Annotated[float, Positive] = 10.0
    """Control frequency, in Hz."""
    substeps: Annotated[int, Positive] = 10
    """Physics steps for each action."""
    max_move: Annotated[float, Positive] = 0.04
    """The longest motion of one action along an axis, in metres."""
    max_turn: Annotated[float, Positive] = 0.2
    """The largest rotation of one action about an axis, in radians."""
    randomization: Randomization = field(default_factory=Randomization, kw_only=True)
    shift: Shift | None = field(default=None, kw_only=True)
    """A held-out distribution shift, for evaluation. `evaluate shifts=true` runs them all."""
    dense_reward: Annotated[float, NonNegative] = field(default=0.0, kw_only=True, metadata=IF_SET)
    """The weight of a staged task's dense reward, the change in its progress, beside success."""

    def __post_init__(self) -> None:
        require_within_limits(self.num_envs, self.image_size, len(self.cameras))
        names = [task.name for task in self.tasks]
        if not names or len(set(names)) < len(names):
            raise HoneError(f"tasks needs at least one task, and no name twice; got {names}.")
        if not self.state:
            raise HoneError("state needs at least one field.")
        for task in self.tasks:
            if task.max_steps < 1:
                raise HoneError(f"Task {task.name} needs max_steps of at least 1.")
            if unknown := [axis for axis in task.axes if axis not in AXES]:
                raise HoneError(f"There is no axis {unknown[0]!r}. {suggest(unknown[0], AXES)}")
        if self.dense_reward and not any(isinstance(task, StagedTask) for task in self.tasks):
            raise HoneError("dense_reward needs a staged task, such as tasks=drawer_chain.")
        self.scene_props()

    def require_trainable(self) -> None:
        if self.shift:
            raise HoneError(
                "sim.shift is held out for evaluate. To train on more, use randomization=."
            )

    def scene_props(self) -> tuple[Prop, ...]:
        return all_props(self.tasks, self.shift)

    def shifted(self) -> dict[str, EnvConfig]:
        if self.shift:
            raise HoneError("The shifts are tried one at a time. Leave out sim.shift.")
        return {name: replace(self, shift=name) for name in get_args(Shift)}

    def camera_specs(self) -> tuple[Camera, ...]:
        return tuple(Camera(name, self.image_size, self.image_size) for name in self.cameras)


class TabletopEnv(Env):
    """Success gives reward 1, and it or a task's failure ends the episode. It has an expert,
    scenes and snapshots."""

    tasks: Sequence[Task]

    def __init__(self, config: TabletopConfig, physics: Physics) -> None:
        arm, self.num_envs = physics.arm, config.num_envs
        self.tasks = [on_patch(task, arm.patch) for task in config.tasks]
        self.max_steps = max(task.max_steps for task in self.tasks)
        self.physics, self.device = physics, physics.device
        count, device = self.num_envs, self.device
        self._names = {task.name: index for index, task in enumerate(self.tasks)}
        self._limits = torch.tensor([task.max_steps for task in self.tasks], device=device)
        self._free = torch.tensor([[a in t.axes for a in AXES] for t in self.tasks], device=device)

        self._task = torch.zeros(count, dtype=torch.long, device=device)
        self._steps, self._limit = torch.zeros_like(self._task), self._limits[self._task]
        self._running = torch.zeros(count, dtype=torch.bool, device=device)
        self._stops = ~self._running
        """Whether a success ends the episode."""
        self._instructions = [self.tasks[0].instruction] * count
        self._all, self._rows = ~self._running, torch.arange(count, device=device)
        self._home = torch.tensor(arm.home, device=device).expand(count, -1)
        self._open = torch.full((count,), physics.max_width, device=device)
        self._middle = torch.tensor([*torch.tensor(arm.patch or PATCH).mean(0), 0.1], device=device)
        self._config, self._props = config, config.scene_props()
        self._initializer = SceneInitializer(self.tasks, arm.home, physics.max_width, config.shift)
        layout = self._initializer.all_poses(0, self.tasks[0].layout(Draws([(0,)]))).to(device)
        physics.place(self._all, self._home, self._open, layout.expand(count, -1, -1))
        self.reading = physics.read()
        """The true state of every env, renewed by each reset and step."""
        counts = [_count_targets(task, self.reading.world) for task in self.tasks]
        self.has_stages = any(isinstance(task, StagedTask) for task in self.tasks)
        self._tracker = StageTracker(self.tasks, count, config.dense_reward, device)
        self._can_fail = any(type(task).failure is not Task.failure for task in self.tasks)
        self._target_count = max(counts)
        """K: the most objects that a task names. The targets of the others are padded to it."""
        named = [[k < n for k in range(self._target_count)] for n in counts]
        self._named = torch.tensor(named, device=device)

        self.controller = EndEffectorController(
            arm,
            self.reading,
            physics.joint_range,
            [axis for axis in AXES if any(axis in task.axes for task in self.tasks)],
            control_hz=config.control_hz,
            max_move=config.max_move,
            max_turn=config.max_turn,
        )
        self._delay = Delay(count, config.randomization.latency, config.control_hz, device)
        self.carry: Carry | None = None
        """A twin may carry unfinished motion over to the next step."""
        parts = self._state_parts()
        self.spec = Spec(
            config.camera_specs(),
            tuple(StateField(n, parts[n][0].shape[1], parts[n][1]) for n in config.state),
            self.controller.spec,
            config.control_hz,
        )

    @without_tf32()
    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        if not (numbers := rows_to_reset(self, starts, mask)):
            return
        arranged = self._initializer.begin(starts)
        mask = self._all if mask is None else mask
        rows = torch.tensor(numbers, device=self.device)
        whole = self._home.clone(), self._open.clone(), self._poses()
        for part, own in zip(whole, arranged, strict=True):
            part[rows] = own.to(self.device)
        for row, start in zip(numbers, starts, strict=True):
            words = self.tasks[self._names[start.task]].instruction
            self._instructions[row] = words if start.instruction is None else start.instruction
        self._task[rows] = torch.tensor([self._names[s.task] for s in starts], device=self.device)
        self._steps[rows], self._running[rows] = 0, True
        self._stops[rows] = torch.tensor([not s.run_on for s in starts], device=self.device)
        self._delay.begin(rows, self._vary(rows, starts), whole[1][rows] / self.physics.max_width)
        if self.carry:
            self.carry.begin(rows)
        self.physics.place(mask, *whole)
        self.reading = self.physics.read()
        self._limit[rows] = self._limits[self._task[rows]]
        if self.has_stages:
            self._limit[rows] = self._tracker.begin(rows, starts)
            self._tracker.update(self.reading.world, self._task, self._steps, mask)

    @without_tf32()
    def step(self, actions: Tensor) -> Step:
        require_chunk(self, actions)
        # Small tensors cost by the call, so whatever can wait is done once for the whole chunk.
        actions, free, limit = actions.float(), self._free[self._task], self._limit
        finite = actions.isfinite().all(-1)
        commands = self.controller.widen(torch.where(finite[..., None], actions, 0.0))
        chunk = zip(commands.unbind(1), finite.unbind(1), strict=True)
        steps = [self._step_once(command, own, free, limit) for command, own in chunk]
        ran, motion, state, success, fault, going, *more = (
            torch.stack(column, 1) for column in zip(*steps, strict=True)
        )
        executed = self.controller.narrow(torch.cat([motion, commands[..., 6:]], -1))
        terminated, reward = success & self._stops[:, None], success.float()
        if more:
            terminated, reward = terminated | more[0], reward + more[1]
        return Step(
            ran=ran,
            executed=executed * (ran & finite)[..., None],
            state=state * ran[..., None],
            reward=reward,
            success=success,
            terminated=terminated,
            truncated=ran & ~terminated & ~going,
            fault=fault.any(1),
        )

    def _step_once(
        self, command: Tensor, finite: Tensor, free: Tensor, limit: Tensor
    ) -> tuple[Tensor, ...]:
        """Which envs ran, the motion, the state, success, fault, and which envs continue.

        Where a task can fail, as any with stages can, then failure and any further reward.
        """
        ran, arrived = self._running, self._delay(command)
        moving = ran & finite
        asked = self.carry(self.reading, arrived[:, :6]) if self.carry else arrived[:, :6]
        joints, motion = self.controller.targets(self.reading, asked, free)
        if self.carry or arrived is not command:  # What is recorded is what was sent.
            motion = self.controller.targets(self.reading, command[:, :6], free)[1]
        self.physics.advance(moving, joints, arrived[:, 6] * self.physics.max_width)
        self.reading = self.physics.read()
        self._steps += ran

        stable = moving & ~self.reading.unstable
        success = stable & self._of_own_task(lambda task: task.success(self.reading.world))
        going, more = stable & (self._steps < limit), []
        if self._can_fail:
            world = self.reading.world
            failed = stable & self._of_own_task(lambda task: task.failure(world))
            more = [failed, self._tracker.update(world, self._task, self._steps, stable, failed)]
            success, going = stable & ~failed & self._tracker.success(success), going & ~failed
        self._running = going & ~(success & self._stops)
        return ran, motion, self._state(), success, ran ^ stable, self._running, *more

    def completed(self) -> Tensor:
        return self._tracker.history[:, -1].clone()

    def stage_history(self) -> Tensor:
        return self._tracker.history.clone()

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        mask = self._all if mask is None else mask
        rows = mask.cpu().nonzero()[:, 0]
        return Observation(
            self.physics.render(mask) if images else {},
            self._state()[send(rows, self.device)],
            [self._instructions[row] for row in rows.tolist()],
        )

    def privileged(self) -> Tensor:
        """The targets' offsets from the tool and from each other, and the grip, at unit scale.

        Where a task names fewer objects than another, the rest are zeros.
        """
        world, named = self.reading.world, self._named[self._task, :, None]
        targets = self._of_own_task(lambda task: self._padded(task.targets(world)))
        from_tool = targets - world.tool_position[:, None]
        gaps = torch.cat([from_tool * named, targets.diff(dim=1) * named[:, 1:]], 1).flatten(1)
        others = [
            10 * (world.tool_position - self._middle),
            2 * world.gripper_width[:, None] / self.physics.max_width - 1,
            world.touching.any(-1, keepdim=True).float(),
            *([self._tracker.features()] if self.has_stages else []),
        ]
        return torch.cat([(10 * gaps).clamp(-10, 10), (50 * gaps).tanh(), *others], -1)

    def expert(self) -> Tensor:
        commands = self._of_own_task(lambda task: task.expert(self.reading.world))
        return self.controller.narrow(commands)

    def continuing(self, start: Start) -> Start:
        return replace(start, layout=tuple(map(tuple, self._poses()[0].tolist())))

    def snapshots(self) -> list[tuple[float, ...]]:
        width = self.reading.world.gripper_width[:, None]
        rows = torch.cat([self.reading.joints, width, self._poses().flatten(1)], -1)
        return list(map(tuple, rows.tolist()))

    @without_tf32()
    def scenes(self, starts: Sequence[Start]) -> LabelledScenes:
        mask = self._rows < len(starts)
        rows = self._rows[rows_to_reset(self, starts, mask)]
        poses, width = self._poses(), self._open.clone()
        goal = self.reading.world.tool_position.clone()
        turn = torch.zeros_like(goal)
        stills = self._initializer.stills(starts)
        for part, own in zip((goal, turn, width, poses), stills, strict=True):
            part[rows] = own.to(self.device)
        self._vary(rows, starts)
        self._reach(mask, goal, turn if turn.any() else None, width, poses, rounds=6)

        world = self.reading.world
        targets = torch.stack([self._padded(task.targets(world)) for task in self.tasks], 1)
        kinds = list(dict.fromkeys(task.skill_key for task in self.tasks))
        headings = [angles for task in self.tasks if (angles := task.headings(world)) is not None]
        headings = [self._padded(angles) for angles in headings]
        pixels = self.physics.project(targets.flatten(1, 2))

        def labels(values: Tensor) -> Tensor:
            return torch.where(self._named[..., None], values[mask], _FAR_AWAY)

        return LabelledScenes(
            self.physics.render(mask),
            self._state()[mask],
            labels(targets - world.tool_position[:, None, None]),
            {name: labels(p.unflatten(1, targets.shape[1:3])) for name, p in pixels.items()},
            torch.tensor([kinds.index(task.skill_key) for task in self.tasks], device=self.device),
            torch.stack(headings, 1)[mask] if len(headings) == len(self.tasks) else None,
        )

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self.physics.view(mask, size)

    def close(self) -> None:
        self.physics.close()

    def _reach(
        self,
        mask: Tensor,
        goal: Tensor,
        turn: Tensor | None,
        width: Tensor,
        poses: Tensor,
        *,
        rounds: int,
    ) -> Tensor:
        """End all episodes, and place the arm `rounds` times, from home towards `goal`.

        Returns the joint angles that a further round would try.
        """
        joints, self._running = self._home, ~self._all
        for _ in range(rounds):
            self.physics.place(mask, joints, width, poses)
            self.reading = self.physics.read()
            twist = self.controller.error(self.reading, goal, turn)
            joints = self.controller.track(self.reading, twist, joints.new_tensor(0.6))
        return joints

    def _of_own_task(self, function: Callable[[Task], Tensor]) -> Tensor:
        """Apply each task's function to the whole batch, and keep each env's own."""
        results = torch.stack([function(task) for task in self.tasks], 1)
        return results[self._rows, self._task]

    def _padded(self, values: Tensor) -> Tensor:
        """[B, K, ...] from a task's own [B, k, ...], with zeros."""
        if missing := self._target_count - values.shape[1]:
            return pad(values, (0, 0) * (values.ndim - 2) + (0, missing))
        return values

    def _vary(self, rows: Tensor, starts: Sequence[Start]) -> Tensor | None:
        """Apply each start's domain randomisation, if any. Returns their latencies."""
        config = self._config
        if not config.randomization.varied(config.shift):
            return None
        draws = Draws((start.seed, 0, _VARIATION_STREAM) for start in starts)
        variation = draw_variation(
            config.randomization, config.shift, draws, len(self._props), len(config.cameras)
        ).to(self.device)
        self.physics.vary(rows, variation)
        return variation.latency

    def _poses(self) -> Tensor:
        return torch.cat([self.reading.world.position, self.reading.world.quaternion], -1)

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


def _count_targets(task: Task, world: World) -> int:
    shape = list(task.targets(world).shape)
    if len(shape) != 3 or shape[::2] != [len(world.position), 3]:
        raise HoneError(
            f"The targets of task {task.name} must be [envs, objects, 3], not {shape}. "
            "Return world.positions(PROP, ...)."
        )
    return shape[1]
