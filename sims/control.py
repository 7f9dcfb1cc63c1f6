"""From a policy's action to joint targets: end-effector control, latency and unfinished motion."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sims import ik, rotations
from sims.physics import PhysicsReading
from sims.robots.arm import Arm
from sims.tasks.task import AXES
from vla.spec import ActionSpec

_POSTURE_GAIN = 0.2
"""The share of the way home that the null-space motion takes at each step."""


class EndEffectorController:
    """Actions are the tool's motion along `axes` of the base frame, then the gripper's opening.

    Motion is measured from where the tool is, not from where it was last sent, so pushing against
    the table causes no wind-up. Rotation is a rotation vector, applied in the base frame.
    """

    def __init__(
        self,
        arm: Arm,
        home: PhysicsReading,
        joint_range: Tensor,
        axes: Sequence[str],
        *,
        control_hz: float,
        max_move: float,
        max_turn: float,
    ) -> None:
        device = joint_range.device
        self._home, self._joint_range = home, joint_range.unbind(1)
        self._reach = torch.tensor([arm.reach_low, arm.reach_high], device=device).unbind()
        # The turn from any pose to home's is linear in its quaternion, and this is the matrix.
        inverses = rotations.inverse(torch.eye(4, device=device))
        self._homeward = rotations.multiply(home.world.tool_quaternion[0], inverses)
        self._max_change = torch.tensor(arm.max_speed, device=device) / control_hz
        most = (max_move,) * 3 + (max_turn,) * 3
        self._high = torch.tensor([*most, 1.0], device=device)
        self._low = torch.cat([-self._high[:6], self._high.new_zeros(1)])
        self._most = self._low[:6], self._high[:6]
        used = [AXES.index(axis) for axis in axes]
        self._columns = torch.tensor([*used, 6], device=device)
        self.spec = ActionSpec(
            names=(*(f"d{axis}" for axis in axes), "gripper"),
            units=(*("m" if i < 3 else "rad" for i in used), "fraction"),
            low=(*(-most[i] for i in used), 0.0),
            high=(*(most[i] for i in used), 1.0),
            space="end_effector",
            relative=True,
            frame="base",
            gripper="high_opens",
        )

    def widen(self, actions: Tensor) -> Tensor:
        """Commands [..., 7], within the limits, from the Spec's actions [..., A]."""
        commands = actions.new_zeros(*actions.shape[:-1], 7).index_copy(-1, self._columns, actions)
        return commands.clamp(self._low, self._high)

    def narrow(self, commands: Tensor) -> Tensor:
        """The Spec's actions from commands [..., 7]. Too long a motion keeps its direction."""
        move, turn = (ik.limit(commands[..., s], self._high[s]) for s in (slice(3), slice(3, 6)))
        return torch.cat([move, turn, commands[..., 6:].clamp(0, 1)], -1)[..., self._columns]

    def targets(self, now: PhysicsReading, motion: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """Joint targets [B, J] for `motion` [B, 6], and what is left of it after locks and walls.

        Axes that are not `free` (bool [B, 6]) are steered to their home values.
        """
        position = now.world.tool_position
        move = (position + motion[:, :3]).clamp(*self._reach) - position
        allowed = torch.cat([move, motion[:, 3:]], -1)
        twist = torch.where(free, allowed, self.error(now, self._home.world.tool_position))
        twist = twist.clamp(*self._most)
        return self.track(now, twist, self._max_change), twist * free

    def error(self, now: PhysicsReading, position: Tensor, turned: Tensor | None = None) -> Tensor:
        """The twist [B, 6] that takes the tool to `position`, as at home or `turned` from that."""
        turn = (now.world.tool_quaternion[..., None] * self._homeward).sum(1)
        if turned is not None:
            turn = rotations.multiply(rotations.from_rotvec(turned), turn)
        return torch.cat([position - now.world.tool_position, rotations.to_rotvec(turn)], -1)

    def track(self, now: PhysicsReading, twist: Tensor, max_change: Tensor) -> Tensor:
        """Joint angles [B, J] after one step of differential IK, within the joints' limits."""
        jacobian = ik.jacobian(now.world.tool_position, now.anchors, now.axes)
        low, high = self._joint_range
        if len(low) < 6:
            change = ik.position_first(jacobian, twist, low - now.joints, high - now.joints)
        else:
            change = ik.solve(jacobian, twist, _POSTURE_GAIN * (self._home.joints - now.joints))
        return (now.joints + ik.limit(change, max_change)).clamp(low, high)


class Delay:
    """Holds back each env's commands [B, 7] by its own time, of at most `longest` seconds.

    A delay of part of a step blends two commands, in the shares of the step that each would hold.
    """

    def __init__(self, count: int, longest: float, hz: float, device: torch.device) -> None:
        self._hz, self._ages = hz, torch.arange(1 + math.ceil(longest * hz), device=device)
        self._sent = torch.zeros(count, len(self._ages), 7, device=device)
        self._shares = torch.zeros(count, len(self._ages), 1, device=device)

    def begin(self, rows: Tensor, seconds: Tensor | None, opening: Tensor) -> None:
        """Until their first command arrives, these envs keep still, with the gripper as it is."""
        if seconds is not None:
            late = self._hz * seconds[:, None]
            self._shares[rows, :, 0] = (1 - (late - self._ages).abs()).clamp(min=0)
            self._sent[rows] = 0
            self._sent[rows, :, 6] = opening[:, None]

    def __call__(self, commands: Tensor) -> Tensor:
        """What arrives in the step in which `commands` are sent. With no latency, they do."""
        if len(self._ages) == 1:
            return commands
        self._sent = torch.cat([commands[:, None], self._sent[:, :-1]], 1)
        return (self._shares * self._sent).sum(1)


class Carry:
    """Adds what is left of one step's motion to the next, as a robot's safety node does. A blocked
    tool has no wind-up, since no more is carried over than it has just moved."""

    def __init__(self, now: PhysicsReading) -> None:
        self._position, self._turn = now.world.tool_position, now.world.tool_quaternion
        self._asked = self._position.new_zeros(len(self._position), 6)
        self._begun = torch.zeros_like(self._asked[:, :1])

    def begin(self, rows: Tensor) -> None:
        self._begun[rows] = 0

    def __call__(self, now: PhysicsReading, motion: Tensor) -> Tensor:
        """The motions [B, 6] that are asked of the tool, once in each step."""
        position, turn = now.world.tool_position.clone(), now.world.tool_quaternion.clone()
        turned = rotations.to_rotvec(rotations.multiply(turn, rotations.inverse(self._turn)))
        moved = torch.stack([position - self._position, turned], 1)
        left = self._asked.view_as(moved) - moved
        length = left.norm(dim=-1, keepdim=True).clamp(min=1e-9)
        coming = left * (moved.norm(dim=-1, keepdim=True) / length).clamp(max=1)
        self._asked = motion + torch.where(self._begun > 0, coming.flatten(1), 0.0)
        self._position, self._turn, self._begun = position, turn, torch.ones_like(self._begun)
        return self._asked
