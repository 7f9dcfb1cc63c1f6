"""A tabletop task: batched functions of the world that name no simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sims import rotations
from sims.draws import Draws
from sims.robots.arm import PATCH, Patch
from sims.tasks.props import Part, Prop, Slide
from vla.errors import HoneError, suggest

__all__ = ["AXES", "LayoutError", "Part", "Prop", "Slide", "Still", "Task", "World", "scatter"]

AXES = ("x", "y", "z", "rx", "ry", "rz")


class LayoutError(HoneError):
    """A task's props cannot be laid out as is asked."""


@dataclass(frozen=True)
class World:
    """The true state of B scenes with O props, in the frame of the robot's base."""

    props: tuple[str, ...]
    tool_position: Tensor
    """[B, 3]."""
    tool_quaternion: Tensor
    """[B, 4]."""
    gripper_width: Tensor
    """[B]: metres between the fingers."""
    position: Tensor
    """[B, O, 3]."""
    quaternion: Tensor
    """[B, O, 4]."""
    velocity: Tensor
    """[B, O, 6]: linear, then angular in the prop's own frame."""
    touching: Tensor
    """bool [B, O]: in contact with the hand or a finger."""

    @staticmethod
    def at_rest(props: tuple[str, ...], poses: Tensor, gripper_width: float = 0.08) -> "World":
        """Props that lie still at `poses` [B, O, 7], with the hand out of the way."""
        count = len(poses)
        return World(
            props,
            tool_position=torch.zeros(count, 3),
            tool_quaternion=torch.eye(4)[1].expand(count, -1),
            gripper_width=torch.full((count,), gripper_width),
            position=poses[..., :3],
            quaternion=poses[..., 3:],
            velocity=torch.zeros(count, len(props), 6),
            touching=torch.zeros(count, len(props), dtype=torch.bool),
        )

    def index(self, prop: Prop) -> int:
        """The index of `prop` along the axis O."""
        if prop.name not in self.props:
            raise HoneError(
                f"The scene has no prop {prop.name!r}. Add it to the task's props. "
                f"{suggest(prop.name, self.props)}"
            )
        return self.props.index(prop.name)

    def positions(self, *props: Prop) -> Tensor:
        """[B, len(props), 3]: where they are, as `Task.targets` returns it."""
        return torch.stack([self.position[:, self.index(prop)] for prop in props], 1)

    def once(self, function: Callable[["World"], Tensor]) -> Tensor:
        """`function(self)`, worked out once for all the tasks of a suite. Do not change it."""
        if function not in self._known:
            self._known[function] = function(self)
        return self._known[function]

    @cached_property
    def _known(self) -> dict[object, Tensor]:
        return {}


@dataclass(frozen=True)
class Still:
    """A static scene from a task, for grounding: training vision to locate objects."""

    poses: Tensor
    """[B, O, 7]."""
    tool_position: Tensor
    """[B, 3]."""
    gripper_width: Tensor
    """[B]."""
    tool_turn: Tensor | None = None
    """[B, 3]: the tool's rotation from home, as a rotation vector in the base frame."""


class Task(ABC):
    """Subclass this, best as a dataclass, and name the subclass in `sim.tasks`.

    The scene has the props of all the tasks of a suite, and those of other tasks are out of sight,
    so find a prop in the `World` by `index`. The functions get the whole batch on the simulator's
    device. They must not branch on a tensor's value, and should make no tensor from a list.
    """

    props: tuple[Prop, ...]
    axes: tuple[str, ...] = AXES
    """The tool's axes that the policy moves. The others are held at their home values."""
    max_steps: int = 48
    region: Patch = PATCH
    """Opposite (x, y) corners of the patch of table in which props' centres lie."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A short identifier."""

    @property
    @abstractmethod
    def instruction(self) -> str:
        """What the policy is told in evaluation."""

    @property
    def skill_key(self) -> object:
        """Equal for tasks that need the same motion, whatever their objects."""
        return type(self)

    def wordings(self) -> Sequence[str]:
        """Paraphrases of the instruction, for training."""
        return (self.instruction,)

    def unseen_wordings(self) -> Sequence[str]:
        """Held-out paraphrases, for evaluation's `wording` shift."""
        return ()

    def layout(self, draws: Draws) -> Tensor:
        """[B, O, 7]: position and quaternion of each prop. By default, scattered over `region`."""
        return scatter(draws, self.props, *self.region)

    @abstractmethod
    def success(self, world: World) -> Tensor:
        """bool [B]."""

    def failure(self, world: World) -> Tensor:
        """bool [B]: the episode ends here, without success. By default, never."""
        return torch.zeros_like(world.gripper_width, dtype=torch.bool)

    @abstractmethod
    def expert(self, world: World) -> Tensor:
        """[B, 7]: the wanted motion along AXES (m, rad), and the gripper (0 closed, 1 open).

        It has no memory, so that it can take over at any moment. Too long a motion is shortened.
        """

    @abstractmethod
    def targets(self, world: World) -> Tensor:
        """[B, K, 3]: positions of the objects that the instruction names, in the order of use.

        K may differ from task to task.
        """

    def headings(self, world: World) -> Tensor | None:
        """[B, K]: how far each of `targets` is turned from the tool, if the policy must know.

        Each is an angle about the vertical, times the object's symmetry: 4 for a square.
        """
        return None

    def still(self, draws: Draws) -> Still:
        """Scenes like those that a policy will meet. By default, the hand is anywhere above."""
        (x0, y0), (x1, y1) = self.region
        tool = draws.between((x0 - 0.08, y0 - 0.08, 0.02), (x1 + 0.08, y1 + 0.08, 0.3))
        return Still(self.layout(draws), tool, 0.08 * (1.5 * draws.uniform()).clamp(max=1))


def scatter(
    draws: Draws,
    props: Sequence[Prop],
    low: tuple[float, float],
    high: tuple[float, float],
    avoid: Tensor | None = None,
) -> Tensor:
    """[B, O, 7]: `props` standing on the table at any yaw, with their clearances kept.

    They stay clear of the circles `avoid` too: [B, N, 3], each an x, a y and a radius.
    """
    places = torch.zeros(len(draws), len(props), 2)
    settled = torch.zeros(len(draws), dtype=torch.bool)
    # Every row draws the same amount in each round, and keeps the first layout that fits. A later
    # draw from `draws` would depend on the number of rounds, so the rounds get their own streams.
    spots = draws.fork()
    for _ in range(50):
        attempt, fits = try_scatter(spots, props, low, high, avoid)
        places = torch.where(settled[:, None, None], places, attempt)
        settled |= fits
        if settled.all():
            height = torch.tensor([prop.size[-1] for prop in props]).expand(len(draws), -1)
            yaw = 2 * torch.pi * draws.uniform(len(props))
            return torch.cat([places, height[..., None], rotations.from_yaw(yaw)], -1)
    raise LayoutError(
        f"{len(props)} props do not fit between {low} and {high}. "
        "Widen the task's region, or lower the props' clearance."
    )


def try_scatter(
    draws: Draws,
    props: Sequence[Prop],
    low: tuple[float, float],
    high: tuple[float, float],
    avoid: Tensor | None = None,
    tries: int = 64,
) -> tuple[Tensor, Tensor]:
    """One round of `scatter`: places [B, O, 2], and whether all of them fit, as bool [B]."""
    rows, clearance = torch.arange(len(draws)), torch.tensor([prop.clearance for prop in props])
    order = clearance.argsort(descending=True, stable=True).tolist()  # The big ones need room.
    places, fits = torch.zeros(len(draws), len(props), 2), torch.ones(len(draws), dtype=torch.bool)
    candidates = draws.between(low, high, len(props), tries)
    for count, prop in enumerate(order):
        placed = order[:count]
        gaps = (candidates[:, prop, :, None] - places[:, None, placed]).norm(dim=-1)
        free = (gaps >= clearance[prop] + clearance[placed]).all(-1)
        if avoid is not None:
            gaps = (candidates[:, prop, :, None] - avoid[:, None, :, :2]).norm(dim=-1)
            free &= (gaps >= clearance[prop] + avoid[:, None, :, 2]).all(-1)
        places[:, prop] = candidates[rows, prop, free.byte().argmax(-1)]
        fits &= free.any(-1)
    return places, fits
