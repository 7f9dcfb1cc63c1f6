"""The initial state of the arm and of every prop, for each start. All is on the CPU."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor

from sims.draws import Draws
from sims.robots.arm import PATCH, Patch
from sims.tasks.staged import StagedTask
from sims.tasks.task import LayoutError, Prop, Task, World, scatter
from sims.variation import Shift
from vla.data.start import Exercise, Start
from vla.errors import HoneError

DISTRACTORS = (
    Prop("distractor_can", "cylinder", (0.018, 0.02), (0.1, 0.75, 0.8), 0.05, 0.03),
    Prop("distractor_brick", "box", (0.028, 0.016, 0.015), (0.95, 0.5, 0.7), 0.05, 0.035),
    Prop("distractor_cube", "box", (0.02, 0.02, 0.02), (0.15, 0.15, 0.15), 0.05, 0.03),
)
"""In colours that no task of ours has."""
_HOME_JITTER = 0.03
"""Each joint starts up to this many radians from home."""
_MARGIN = 0.18
"""The share of a region's shorter side by which a shift widens it on every side."""
_SAMPLES = 2000
"""Layouts from which a task's usual extent is taken."""
_OUT_OF_VIEW = 5.0
"""Props that a task does not use stand this many metres away, where no camera looks."""


def all_props(tasks: Sequence[Task], shift: Shift | None) -> tuple[Prop, ...]:
    """The props of all the tasks, and any distractors."""
    props: dict[str, Prop] = {}
    for task in tasks:
        _check_props(task)
        fixed = [prop.name for prop in task.props if prop.mass is None]
        for prop in task.props:
            if props.setdefault(prop.name, prop) != prop:
                raise HoneError(f"Two different props are called {prop.name!r}. Rename one.")
            if prop.slides and (prop.mass is None or prop.slides.within not in fixed):
                raise HoneError(
                    f"{prop.name} slides, so it needs a mass, and {task.name} needs a prop "
                    f"{prop.slides.within!r} that has none."
                )
    extra = DISTRACTORS if shift == "distractors" else ()
    if taken := [prop.name for prop in extra if prop.name in props]:
        raise HoneError(f"The distractors shift has its own prop {taken[0]!r}. Rename yours.")
    return (*props.values(), *extra)


def _check_props(task: Task) -> None:
    props = getattr(task, "props", None)
    if not isinstance(props, Collection) or not all(isinstance(prop, Prop) for prop in props):
        raise HoneError(
            f"The props of task {task.name} must be a tuple of Prop, as in props = (CUBE,)."
        )
    if twice := [name for name, count in Counter(p.name for p in props).items() if count > 1]:
        raise HoneError(f"Task {task.name} has two props called {twice[0]!r}. Rename one.")


def on_patch(task: Task, patch: Patch | None) -> Task:
    """`task`, with its region mapped from the Panda's patch of table to this arm's `patch`.

    A region of the task's own that lies within the patch already is kept.
    """
    if patch is None:
        return task
    region, usual, own = (torch.tensor(x, dtype=torch.float64) for x in (task.region, PATCH, patch))
    if not region.equal(usual) and region.equal(region.clamp(*own)):
        return task
    moved = copy.copy(task)
    (x0, y0), (x1, y1) = own[0].lerp(own[1], (region - usual[0]) / (usual[1] - usual[0])).tolist()
    moved.region = (x0, y0), (x1, y1)
    return moved


class SceneInitializer:
    """Lays out a suite's scene for each start. The props of the other tasks stand far away."""

    def __init__(
        self, tasks: Sequence[Task], home: Sequence[float], max_width: float, shift: Shift | None
    ) -> None:
        self._tasks, self._shift, self._max_width = tasks, shift, max_width
        self._home, self._props = torch.tensor(home), all_props(tasks, shift)
        self._names = tuple(prop.name for prop in self._props)
        self._own = [[self._names.index(prop.name) for prop in task.props] for task in tasks]
        self._away = _parked(self._props)
        self._bounds: dict[int, tuple[Tensor, Tensor]] = {}

    def begin(self, starts: Sequence[Start]) -> tuple[Tensor, Tensor, Tensor]:
        """The joints [n, J], the gripper's width [n] and the poses [n, O, 7]."""
        joints = self._home.repeat(len(starts), 1)
        width = torch.full((len(starts),), self._max_width)
        poses = torch.zeros(len(starts), *self._away.shape)
        for task, members, draws in self._by_task(starts):
            joints[members] += _HOME_JITTER * (2 * draws.uniform(len(self._home)) - 1)
            poses[members] = self._layout(task, draws)
            for exercise in dict.fromkeys(starts[row].exercise for row in members):
                if exercise:
                    rows = [row for row in members if starts[row].exercise == exercise]
                    own = Draws((starts[row].seed,) for row in rows)
                    poses[rows] = self._exercise_layout(task, own, exercise)
            for row in members:
                start = starts[row]
                if start.official is not None:
                    raise HoneError(f"{start.task} has no official starts. Leave `official` out.")
                if start.layout is not None:
                    poses[row, self._own[task]] = self._checked(start.layout, self._tasks[task])
                if start.snapshot is not None:
                    joints[row], width[row], poses[row] = self._unpacked(start.snapshot)
        return joints, width, poses

    def stills(self, starts: Sequence[Start]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The tool's position and turn [n, 3], the gripper's width [n] and the poses [n, O, 7]."""
        (tool, turn), width = torch.zeros(2, len(starts), 3), torch.zeros(len(starts))
        poses = torch.zeros(len(starts), *self._away.shape)
        for task, members, draws in self._by_task(starts):
            still = self._tasks[task].still(draws)
            tool[members], width[members] = still.tool_position, still.gripper_width
            poses[members] = self.all_poses(task, still.poses)
            if still.tool_turn is not None:
                turn[members] = still.tool_turn
        return tool, turn, width, poses

    def all_poses(self, task: int, poses: Tensor) -> Tensor:
        """The poses of all the scene's props, from those of one task's own."""
        whole = self._away.repeat(len(poses), 1, 1)
        whole[:, self._own[task]] = poses
        return whole

    def _layout(self, index: int, draws: Draws) -> Tensor:
        task = self._tasks[index]
        if self._shift == "layout":
            return self._shifted_layout(index, draws)
        poses = self.all_poses(index, task.layout(draws))
        if self._shift == "distractors":
            radii = torch.tensor([prop.clearance for prop in self._props]).expand(len(poses), -1)
            taken = torch.cat([poses[..., :2], radii[..., None]], -1)
            poses[:, -len(DISTRACTORS) :] = scatter(draws, DISTRACTORS, *_widened(task), taken)
        return poses

    def _exercise_layout(self, index: int, draws: Draws, exercise: Exercise) -> Tensor:
        if not isinstance(task := self._tasks[index], StagedTask):
            raise HoneError(f"{task.name} has no stages, and so no exercises.")
        poses = self.all_poses(index, task.exercise_layout(draws, exercise))
        if not exercise.distractors:
            away = [self._names.index(prop.name) for prop in task.distractors]
            poses[:, away] = self._away[away]
        return poses

    def _shifted_layout(self, index: int, draws: Draws) -> Tensor:
        """Layouts in a wider region, in which something that is named lies outside the usual."""
        task = self._tasks[index]
        wider, (low, high) = copy.copy(task), self._training_bounds(index)
        wider.region = _widened(task)
        poses = torch.zeros(len(draws), *self._away.shape)
        found = torch.zeros(len(draws), dtype=torch.bool)
        for _ in range(200):
            attempt = self.all_poses(index, wider.layout(draws.fork()))
            poses = torch.where(found[:, None, None], poses, attempt)
            named = task.targets(self._at_rest(attempt))[..., :2]
            found |= ((named < low) | (named > high)).flatten(1).any(-1)
            if found.all():
                return poses
        raise LayoutError(
            f"The layout shift widens a task's region, but {task.name} puts nothing that it names "
            "outside the usual one. Have its layout follow self.region."
        )

    def _training_bounds(self, index: int) -> tuple[Tensor, Tensor]:
        """Corners [K, 2] that bound each target in training: the region, and sampled layouts."""
        if index not in self._bounds:
            task = self._tasks[index]
            poses = self.all_poses(index, task.layout(Draws((seed,) for seed in range(_SAMPLES))))
            named, (low, high) = task.targets(self._at_rest(poses)), torch.tensor(task.region)
            least, most = named[..., :2].aminmax(dim=0)
            self._bounds[index] = low.minimum(least), high.maximum(most)
        return self._bounds[index]

    def _at_rest(self, poses: Tensor) -> World:
        return World.at_rest(self._names, poses, self._max_width)

    def _by_task(self, starts: Sequence[Start]) -> Iterator[tuple[int, list[int], Draws]]:
        """For each task among `starts`: its index, its places in `starts`, and their streams."""
        for index, task in enumerate(self._tasks):
            if places := [place for place, start in enumerate(starts) if start.task == task.name]:
                yield index, places, Draws((starts[place].seed,) for place in places)

    def _checked(self, layout: Sequence[Sequence[float]], task: Task) -> Tensor:
        names = tuple(prop.name for prop in task.props)
        if [len(pose) for pose in layout] == [7] * len(names):
            poses = torch.tensor(layout, dtype=torch.float32)
            if poses.isfinite().all():
                return poses
        raise HoneError(f"A layout needs a finite (x, y, z, qw, qx, qy, qz) for each of {names}.")

    def _unpacked(self, snapshot: Sequence[float]) -> tuple[Tensor, Tensor, Tensor]:
        numbers, sizes = torch.tensor(snapshot), [len(self._home), 1, self._away.numel()]
        if numbers.shape != (sum(sizes),) or not numbers.isfinite().all():
            raise HoneError(
                f"A snapshot of this scene is {sum(sizes)} finite numbers. Take it with "
                "`snapshots`, from a simulator with the same arm and tasks."
            )
        joints, width, poses = numbers.split(sizes)
        return joints, width[0], poses.reshape(-1, 7)


def _parked(props: Sequence[Prop]) -> Tensor:
    """[O, 7]: poses in a row out of sight, in which no two touch."""
    poses, y = [], _OUT_OF_VIEW
    for prop in props:
        more = max(max(prop.size[:-1]) - 0.2, 0)
        poses.append([_OUT_OF_VIEW + more, y + more, prop.size[-1], 1, 0, 0, 0])
        y += 0.5 + 2 * more
    return torch.tensor(poses).reshape(-1, 7)


def _widened(task: Task) -> Patch:
    (x0, y0), (x1, y1) = task.region
    margin = _MARGIN * min(x1 - x0, y1 - y0)
    return (x0 - margin, y0 - margin), (x1 + margin, y1 + margin)
