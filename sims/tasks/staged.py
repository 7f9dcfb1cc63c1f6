"""A task that is stated as a list of stages, from which all the rest follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor

from sims.draws import Draws
from sims.robots.arm import Patch
from sims.tasks import paraphrases
from sims.tasks.conditions import Condition, Lifted
from sims.tasks.handling import released
from sims.tasks.outlines import span
from sims.tasks.sliding_conditions import Closed, Slid
from sims.tasks.staged_layout import Layouts, advanced, carry_along
from sims.tasks.staged_scenes import SCENES
from sims.tasks.stages import RELATIONS, Stage, bind, check, find, starts_open, undone_by
from sims.tasks.task import Prop, Still, Task, World
from vla.config import NonNegative
from vla.data.start import Exercise
from vla.errors import HoneError, suggest

__all__ = ["RELATIONS", "SCENES", "Stage", "StagedTask"]

_DISTURBED = 0.01
"""The speed along the table, in m/s, at which an avoided object counts as moved."""
_BERTH = 0.025
"""Metres that a layout adds to the clearance of an avoided object."""
_REACHING = 8
"""Steps for the way from the arm's home."""
_COMPACT_TRIES = 3


@dataclass(kw_only=True)
class StagedTask(Task):
    stages: tuple[Stage, ...]
    """What is to be done, in order."""
    name: str = ""
    """By default, made from the stages."""
    words: tuple[str, ...] = ()
    """The instruction, and then any paraphrases. By default, made from the stages."""
    scene: str = "tabletop"
    """A built-in scene: tabletop or pushing."""
    scene_props: tuple[Prop, ...] = ()
    """Props of your own or of a twin, in place of the built-in scene."""
    objects: tuple[str, ...] = ()
    """The scene's objects that are on the table. By default, all."""
    containers: tuple[str, ...] = ()
    """Those of `scene_props` that are hollow, where their parts do not show it, as for a mesh."""
    initially: tuple[Stage, ...] = ()
    """Stages that are done before the episode starts, such as an open drawer."""
    avoid: tuple[str, ...] = ()
    """Objects that the hand must not touch, and nothing may move. The episode then fails."""
    ordered: bool = False
    """Whether the episode fails when a stage is done before an earlier one."""
    only: Annotated[int | None, NonNegative] = None
    """The index of one stage, from 0, to do alone. The earlier ones are done at the start."""
    region: Patch = Task.region
    table: float = 0.0
    """The table's height, in metres."""
    axes: tuple[str, ...] = ("x", "y", "z")
    max_steps: Annotated[int, NonNegative] = 0
    """The time limit. With 0, the sum of each stage's: 30 for a drawer, 60 to push, or else 40."""

    def __post_init__(self) -> None:
        if not self.stages:
            raise HoneError("stages needs at least one stage.")
        if self.only is not None and not 0 <= self.only < len(self.stages):
            raise HoneError(f"only must be from 0 to {len(self.stages) - 1}, not {self.only}.")
        if not all(words.strip() for words in self.words):
            raise HoneError("words has an empty sentence. Remove it.")
        self.props = self._chosen_props()
        self._avoided = [find(name, self.props) for name in self.avoid]
        for name in self.containers:
            find(name, self.props)
        self._all = (*self.initially, *self.stages)
        self._laid = tuple(map(self._spaced, self.props))
        self._given, self._ends = len(self.initially), undone_by(self._all)
        self._first = self._given + (self.only or 0)
        self._last = len(self._all) if self.only is None else self._first + 1
        self._bound: dict[tuple[Patch, float], Layouts] = {}
        check(self._all, self._plan, self._given, self.avoid, self.containers)
        self.name = self.name or "_then_".join(stage.name for stage in self.own_stages)
        self.max_steps = self.max_steps or sum(own.steps for own in self._own) + _REACHING

    @property
    def own_stages(self) -> tuple[Stage, ...]:
        """Those that an episode has to do: all, or `only` one."""
        return self._all[self._first : self._last]

    @property
    def instruction(self) -> str:
        return self.words[0] if self.words else self._sentences()[0]

    @property
    def stage_instructions(self) -> tuple[str, ...]:
        return tuple(stage.instruction for stage in self.own_stages)

    @property
    def skill_key(self) -> object:
        return tuple(stage.relation for stage in self.own_stages)

    def wordings(self) -> list[str]:
        asked = paraphrases.asked(("{own}",), own=self._sentences())
        return list(dict.fromkeys([*self.words, *asked]))

    def subtask(self, k: int) -> "StagedTask":
        """Stage `k`, from 0, as a task of its own. It starts with the earlier stages done."""
        return replace(self, only=k, name=f"{self.name}_stage_{k}", words=(), max_steps=0)

    def exercise_steps(self, exercise: Exercise) -> int:
        """Its time limit: its stages' share of the task's."""
        if not (0 <= exercise.first < exercise.last <= len(self._own)):
            raise HoneError(f"{self.name} has {len(self._own)} stages, and so no {exercise}.")
        steps = [own.steps for own in self._own]
        share = (sum(steps[exercise.first : exercise.last]) + _REACHING) / (sum(steps) + _REACHING)
        return math.ceil(share * self.max_steps)

    def exercise_layout(self, draws: Draws, exercise: Exercise) -> Tensor:
        """As `layout`, with the stages before `exercise` done, and its drawer's head start."""
        self.exercise_steps(exercise)
        names, layout = tuple(prop.name for prop in self.props), self.layout(draws)
        for _ in range(_COMPACT_TRIES * exercise.close_together):
            both = layout, self.layout(draws)
            old, new = (self.targets(World.at_rest(names, x)).var(1, correction=0) for x in both)
            layout = torch.where((old.sum(-1) <= new.sum(-1))[:, None, None], *both)
        before, own = self.after(layout, exercise.first), self._own[exercise.first]
        poses, index = before.clone(), names.index(own.a.name)
        if isinstance(own, Slid):
            goal = own.goal(World.at_rest(names, before))
            poses[:, index, :3] = before[:, index, :3].lerp(goal, min(exercise.head_start, 0.75))
            carry_along(poses, before, names, self._plan[: self._first + exercise.first], own.a)
        return poses

    @property
    def distractors(self) -> tuple[Prop, ...]:
        """The props that no stage names, and that are not to be avoided."""
        used = {name for own in self._all for name in (own.object, own.target)} | set(self.avoid)
        used |= {prop.slides.within for prop in self.props if prop.slides and prop.name in used}
        used |= {prop.name for prop in self.props if prop.slides and prop.slides.within in used}
        return tuple(prop for prop in self.props if prop.name not in used)

    def subtask_instructions(self, completed: list[int]) -> list[str]:
        """What is being done at each step, given how many stages were `completed` before it."""
        own = self.stage_instructions
        return [own[min(count, len(own) - 1)] for count in completed]

    def layout(self, draws: Draws) -> Tensor:
        """No stage is done by chance, and there is room for each."""
        return advanced(self._layouts.draw(draws), self.props, self._plan[: self._first])

    def after(self, layout: Tensor, count: int) -> Tensor:
        """The poses [B, O, 7] once `count` stages are done, from those of `layout`.

        A lifted object hangs in the air, so that is only for a still or a goal image.
        """
        return advanced(layout, self.props, self._plan[: self._first + count], self._first)

    def done(self, world: World) -> Tensor:
        """bool [B, stages]: which of `own_stages` hold now, with the hand off their objects."""
        return self._done(world)[:, self._first - self._given : self._last - self._given]

    def completed(self, world: World) -> Tensor:
        """long [B]: how many stages are done, counted from the first.

        A drawer that was opened to be filled counts as opened once it is filled.
        """
        return (world.once(self._reached) - self._first).clamp(0, self._last - self._first)

    def progress(self, world: World) -> Tensor:
        """[B], from 0 to 1: the stages completed, and the way made with the next."""
        count = self.completed(world)
        parts = [own.progress(world) for own in self._own]
        part = torch.stack([*parts, torch.zeros_like(parts[0])], 1).gather(1, count[:, None])
        return (count + part[:, 0]) / len(parts)

    def success(self, world: World) -> Tensor:
        """Every stage is done, and all that was moved is at rest and let go, unless lifted."""
        success = self.completed(world) == len(self._own)
        for own in self._own:
            if not isinstance(own, Lifted):
                success &= released(world, own.a)
        return success

    def failure(self, world: World) -> Tensor:
        failed = super().failure(world)
        for prop in self._avoided:
            index = world.index(prop)
            failed |= world.touching[:, index]
            failed |= world.velocity[:, index, :2].norm(dim=-1) > _DISTURBED
        if self.ordered:
            done, behind = world.once(self._done), super().failure(world)
            for k, own in enumerate(self._plan[self._given :], self._given):
                if not (isinstance(own, Closed) and k in self._ends[self._given :]):
                    failed |= behind & done[:, k - self._given]
                if self._ends[k] >= len(self._all):
                    behind |= ~world.once(own.holds)
        return failed

    def expert(self, world: World) -> Tensor:
        stage = world.once(self._reached).clamp(max=self._last - 1) - self._given
        commands = [world.once(own.expert) for own in self._plan[self._given : self._last]]
        return torch.stack(commands, 1)[torch.arange(len(stage), device=stage.device), stage]

    def targets(self, world: World) -> Tensor:
        """A drawer is its knob and the top of its cabinet, which show how far it is out."""
        places = world.positions(*self.named)
        for k, prop in enumerate(self.named):
            if any(own.slides and own.slides.within == prop.name for own in self.props):
                places[:, k, 2] = span(world, prop, 0.0)[1]
        return places

    @property
    def named(self) -> tuple[Prop, ...]:
        """The objects of `targets`: those that the stages name, each once, in order of use."""
        names = []
        for prop in (prop for own in self._own for prop in (own.a, own.b)):
            names += [prop.name, *([prop.slides.within] if prop.slides else [])]
        return tuple(find(name, self.props) for name in dict.fromkeys(names))

    def still(self, draws: Draws) -> Still:
        """Moments from all along the expert's way through the stages."""
        level = replace(self, table=0.0) if self.table else self
        anywhere, names = Task.still(level, draws), tuple(prop.name for prop in self.props)
        stills = []
        for count, own in enumerate(level._own):
            poses = level.after(anywhere.poses, count)
            found = own.still(replace(anywhere, poses=poses), World.at_rest(names, poses), draws)
            carry_along(found.poses, poses, names, level._plan[: self._first + count], own.a)
            stills.append((found.poses, found.tool_position, found.gripper_width))
        chosen = (len(stills) * draws.uniform()).long(), torch.arange(len(draws))
        poses, tool, width = (torch.stack(part)[chosen] for part in zip(*stills, strict=True))
        poses[..., 2] += self.table
        tool[:, 2] += self.table
        return Still(poses, tool, width)

    def _spaced(self, prop: Prop) -> Prop:
        """As a layout sees it: more room if it is avoided, and none to open if no stage does."""
        if prop.slides and not any(prop.name in (s.object, s.target) for s in self._all):
            prop = replace(prop, slides=replace(prop.slides, travel=0.001))
        return replace(prop, clearance=prop.clearance + _BERTH * (prop.name in self.avoid))

    def _done(self, world: World) -> Tensor:
        return torch.stack([world.once(own.done) for own in self._plan[self._given :]], 1)

    def _reached(self, world: World) -> Tensor:
        """long [B]: the most stages of the whole plan that leave the scene as it is now."""
        done = world.once(self._done)
        reached = torch.full_like(done[:, 0], self._given, dtype=torch.long)
        for count in range(self._given + 1, len(self._all) + 1):
            lasting = [k - self._given for k in range(self._given, count) if self._ends[k] > count]
            reached = torch.where(done[:, lasting].all(1), count, reached)
        return reached

    def _sentences(self) -> list[str]:
        phrases = [stage.phrases() for stage in self.own_stages]
        links = (", then ", " and then ", ", and after that ", ". Then ")[: 4 if phrases[1:] else 1]
        names = " or the ".join(name.replace("_", " ") for name in self.avoid)
        ending = f", without touching the {names}" if names else ""
        return [
            link.join(own[(i + j * k) % len(own)] for k, own in enumerate(phrases)) + ending
            for j, link in enumerate(links)
            for i in range(max(map(len, phrases)))
        ]

    def _chosen_props(self) -> tuple[Prop, ...]:
        if self.scene not in SCENES:
            raise HoneError(f"There is no scene {self.scene!r}. {suggest(self.scene, SCENES)}")
        props = self.scene_props or SCENES[self.scene]
        chosen = [find(name, props) for name in self.objects] or props
        housings = {prop.slides.within for prop in chosen if prop.slides}
        return tuple(prop for prop in props if prop in chosen or prop.name in housings)

    @property
    def _layouts(self) -> Layouts:
        """A simulator may move the region to suit its arm, so it is bound as late as it can be."""
        if (key := (self.region, self.table)) not in self._bound:
            plan = bind(self._all, self._laid, self.table, self.region)
            opened = [prop.name for prop in self.props if starts_open(self._all, prop.name)]
            spare = [prop.name for prop in self.distractors]
            self._bound[key] = Layouts(self._laid, plan, opened, spare, self.region, self.table)
        return self._bound[key]

    @property
    def _plan(self) -> Sequence[Condition]:
        """Of `initially` and `stages`."""
        return self._layouts.plan

    @property
    def _own(self) -> Sequence[Condition]:
        return self._plan[self._first : self._last]
