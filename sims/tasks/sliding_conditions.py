"""The relations whose object slides and is not carried: a drawer's, and a push."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sims import rotations
from sims.draws import Draws
from sims.tasks import push
from sims.tasks.conditions import OPENED, SLACK, Condition, closeness
from sims.tasks.handling import Grasp, command, grasp, nearby
from sims.tasks.outlines import footprints, outline, room, span
from sims.tasks.task import Slide, Still, World

_CLOSED = 0.01
"""Metres that a closed drawer may stand out."""


class Slid(Condition):
    """`a` is a drawer, whose own shape is its knob, and `b` is its cabinet."""

    end: ClassVar[float]
    """The share of its travel at which it should be."""
    has_target, steps = False, 30

    def done(self, world: World) -> Tensor:
        """Only a hold on the knob counts: the hand may brush a drawer that it fills."""
        knob = world.position[:, world.index(self.a)] - world.tool_position
        gripping = (knob.norm(dim=-1) < 0.025) & (world.gripper_width < 2 * self._knob + 0.012)
        return self.holds(world) & ~gripping

    def expert(self, world: World) -> Tensor:
        grip, left = self.grip(world), self.end * self._slide.travel - self.out(world)
        there = left.abs() < 0.004
        pull = grip.reach / 2 + (1.5 * left).clamp(-0.03, 0.03)[:, None] * self._ahead(world)
        motion = torch.where(grip.held[:, None], pull, self.over_obstacles(world, grip.reach))
        return command(motion * ~there[:, None], there | ~grip.around)

    def goal(self, world: World) -> Tensor:
        return self.at(world, torch.full_like(world.gripper_width, self.end))

    def at(self, world: World, share: Tensor) -> Tensor:
        """[B, 3]: the knob's position with the drawer `share` [B] of its travel out."""
        move = share * self._slide.travel - self.out(world)
        return world.position[:, world.index(self.a)] + move[:, None] * self._ahead(world)

    def progress(self, world: World) -> Tensor:
        grip, left = self.grip(world), (self.out(world) / self._slide.travel - self.end).abs()
        part = 0.3 * closeness(grip.reach) + 0.1 * grip.held + 0.5 * (1 - left).clamp(min=0)
        return torch.where(self.holds(world), 0.95, part)

    def still(self, anywhere: Still, world: World, draws: Draws) -> Still:
        poses, phase = anywhere.poses.clone(), draws.uniform(1)
        moved = (1.8 * draws.uniform() - 0.6).clamp(0, 1)
        knob = poses[:, world.index(self.a), :3] = self.at(world, (1 - self.end - moved).abs())
        tool = knob + nearby(draws) * torch.where(phase < 0.75, 1.0, 0.2)
        width = torch.where(phase[:, 0] < 0.75, anywhere.gripper_width, 2 * self._knob)
        return Still(poses, torch.where(phase < 0.25, anywhere.tool_position, tool), width)

    def grip(self, world: World) -> Grasp:
        return grasp(world, self.a, world.position[:, world.index(self.a)], self._knob)

    def out(self, world: World) -> Tensor:
        """[B]: metres from shut."""
        knob, housing = world.positions(self.a, self.b).unbind(1)
        return ((knob - housing) * self._ahead(world)).sum(-1) - self._slide.shut[0]

    def _ahead(self, world: World) -> Tensor:
        return rotations.axis(world.quaternion[:, world.index(self.b)], 0)

    @property
    def _knob(self) -> float:
        return min(self.a.size[:-1])

    @property
    def _slide(self) -> Slide:
        assert self.a.slides
        return self.a.slides


class Open(Slid):
    phrases, end = ("open the {a}", "pull the {a} open", "pull out the {a}"), 1.0

    def holds(self, world: World) -> Tensor:
        return self.out(world) > OPENED * self._slide.travel


class Closed(Slid):
    phrases, end = ("close the {a}", "shut the {a}", "push the {a} closed"), 0.0

    def holds(self, world: World) -> Tensor:
        return self.out(world) < _CLOSED


class PushedOnto(Condition):
    phrases = tuple(f"{verb} the {{a}} onto the {{b}}" for verb in ("push", "slide", "shove"))
    steps = 60

    def holds(self, world: World) -> Tensor:
        on = self._lane(world).norm(dim=-1) < self._tolerance
        return on & (span(world, self.a, self.table)[0] < SLACK) & self.stands(world)

    def done(self, world: World) -> Tensor:
        """It lies well on the target, or the hand has left it."""
        far = (world.position[:, world.index(self.a)] - world.tool_position).norm(dim=-1)
        left = (far > self._touch + 0.02) | (world.tool_position[:, 2] > self.table + 0.028)
        there = self._lane(world).norm(dim=-1) < 0.6 * self._tolerance
        return super().done(world) & (there | left)

    def expert(self, world: World) -> Tensor:
        place, goal = world.positions(self.a, self.b)[..., :2].unbind(1)
        tool = world.tool_position - world.position.new_tensor([0, 0, self.table])
        motion, pushing = push.towards(place, goal, tool, self._touch)
        motion = torch.where(pushing, motion, self.over_obstacles(world, motion))
        there = self._lane(world).norm(dim=-1, keepdim=True) < 0.6 * self._tolerance
        away = pad(-0.01 * normalize(place - tool[:, :2], dim=-1), (0, 1), value=0.02)
        # The hand closes only once it is clear of whatever it has just put down.
        elsewhere = (tool[:, 2] < 0.05) & ((place - tool[:, :2]).norm(dim=-1) > self._touch + 0.04)
        return command(torch.where(there, away, motion), elsewhere & (world.gripper_width > 0.03))

    def goal(self, world: World) -> Tensor:
        return world.position[:, world.index(self.a)] + pad(self._lane(world), (0, 1))

    def progress(self, world: World) -> Tensor:
        reach = self._behind(world) - world.tool_position
        part = 0.3 * closeness(reach) + 0.6 * closeness(self._lane(world))
        return torch.where(self.holds(world), 0.95, part)

    def feasible(self, world: World) -> Tensor:
        circles = footprints(world, tuple(prop for prop in self.others if prop != self.b))
        free = room(self._way(world)[..., :2], circles) > outline(self.a).length
        return free.all(1) & (self._lane(world).norm(dim=-1) < 0.22) & super().feasible(world)

    def _way(self, world: World) -> Tensor:
        shares = torch.linspace(0, 1, 8)[:, None]
        return self._behind(world)[:, None].lerp(self.goal(world)[:, None], shares)

    def _low_points(self, world: World) -> Tensor:
        """If the object veers, the hand goes round it, even at the goal."""
        sides = self._touch * torch.cat([torch.eye(3)[:2], -torch.eye(3)[:2]])
        return torch.cat([self._way(world), self.goal(world)[:, None] + sides], 1)

    def still(self, anywhere: Still, world: World, draws: Draws) -> Still:
        poses = anywhere.poses.clone()
        ends = poses[:, world.index(self.a), :3], poses[:, world.index(self.b), :3]
        tool, width = push.moments(anywhere, draws, *ends, self._touch)
        return Still(poses, tool, width)

    def _behind(self, world: World) -> Tensor:
        back = (self._touch + 0.018) * normalize(self._lane(world), dim=-1)
        return world.position[:, world.index(self.a)] - pad(back, (0, 1))

    def _lane(self, world: World) -> Tensor:
        place, goal = world.positions(self.a, self.b)[..., :2].unbind(1)
        return goal - place

    @property
    def _touch(self) -> float:
        return outline(self.a).length + push.FINGERTIP

    @property
    def _tolerance(self) -> float:
        return max(outline(self.b).width - outline(self.a).length, push.ON_MAT)
