"""A robot's controllers as an ActionSpec in SI units, and the way back to ManiSkill's commands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from vla.errors import HoneError
from vla.spec import ActionSpec

_GRIPPERS = {
    "Fetch": "opens",
    "FloatingPandaGripper": "opens",
    "Panda": "opens",
    "XArm6Robotiq": "closes",
}
"""What a high command does to the gripper of each class of robot, and of its subclasses."""


@dataclass(frozen=True)
class _Dimension:
    name: str
    unit: str
    low: float
    high: float
    commands: tuple[float, float]
    """What ManiSkill must be told for `low`, and for `high`."""


class ActionMapping:
    """The robots take turns, each with its controllers in order. A gripper is moved to the end."""

    def __init__(
        self, agent: Any, gripper: str | None, device: torch.device, *, binary: bool = False
    ) -> None:
        several = hasattr(agent, "agents_dict")
        robots = agent.agents_dict if several else {"": agent}
        self._sizes = {key: robot.single_action_space.shape[0] for key, robot in robots.items()}
        dimensions: list[_Dimension] = []
        turns, grippers, arms = [], [], []
        for key, robot in robots.items():
            known = (_GRIPPERS.get(cls.__name__) for cls in type(robot).__mro__)
            sense = gripper or next(filter(None, known), None)
            for part, controller in controllers(robot):
                own = _dimensions(controller)
                delta = getattr(controller.config, "use_delta", False)
                if sense and part.startswith("gripper") and len(own) == 1 and not delta:
                    grippers.append(len(dimensions))
                    commands = own[0].commands[:: 1 if sense == "opens" else -1]
                    own = [_Dimension("gripper", "fraction", 0.0, 1.0, (commands[0], commands[1]))]
                elif own:
                    arms.append(controller)
                if _scales_turns(controller):
                    turns.append(len(dimensions) + 3)
                dimensions += [replace(d, name=f"{key}/{d.name}") for d in own] if key else own
        if gripper and not grippers:
            raise HoneError(
                "sim.gripper is set, but in this control mode the robot has no controller named "
                "gripper that takes one absolute position. Leave it out."
            )
        if binary and not grippers:
            raise HoneError(
                "sim.binary_gripper is set, but Hone knows of no gripper on this robot. Say what "
                "a high command does to it with sim.gripper, or leave that out."
            )

        order = sorted(range(len(dimensions)), key=lambda column: column in grippers[-1:])
        dimensions = [dimensions[column] for column in order]
        self._back = torch.tensor(order, device=device).argsort()
        self._binary = [order.index(column) for column in grippers if binary]
        self._turns = [slice(order.index(first), order.index(first) + 3) for first in turns]
        table = torch.tensor(
            [(d.low, d.high, *d.commands) for d in dimensions], dtype=torch.float64
        )
        low, high, at_low, at_high = table.T
        scale = (at_high - at_low) / (high - low)
        self._low, self._high, self._scale, self._shift = (
            row.float().to(device) for row in (low, high, scale, at_low - scale * low)
        )
        config = arms[0].config if arms else None
        self.spec = ActionSpec(
            names=tuple(d.name for d in dimensions),
            units=tuple(d.unit for d in dimensions),
            low=tuple(d.low for d in dimensions),
            high=tuple(d.high for d in dimensions),
            space="end_effector" if hasattr(config, "ee_link") else "joint",
            relative=getattr(config, "use_delta", False),
            frame=_frame(config),
            gripper="high_opens" if grippers else "none",
            grippers=tuple(map(order.index, grippers)),
        )

    def limit(self, actions: Tensor) -> Tensor:
        """What will really be done of `actions` [B, A]. A turn is limited by its length."""
        actions = actions.clamp(self._low, self._high)
        for turn in self._turns:
            length = (actions[:, turn] / self._high[turn]).norm(dim=-1, keepdim=True)
            actions[:, turn] /= length.clamp(min=1)
        for column in self._binary:
            actions[:, column] = actions[:, column] > 0.5
        return actions

    def commands(self, actions: Tensor) -> Tensor | dict[str, Tensor]:
        """What ManiSkill's `step` takes."""
        commands = (actions * self._scale + self._shift)[:, self._back]
        parts = dict(zip(self._sizes, commands.split(list(self._sizes.values()), 1), strict=True))
        return parts.get("", parts)


def controllers(agent: Any) -> Iterator[tuple[str, Any]]:
    """Each single controller of one robot or of several, with its name."""
    for robot in getattr(agent, "agents", [agent]):
        yield from getattr(robot.controller, "controllers", {"": robot.controller}).items()


def joint_unit(joint: Any) -> str:
    return "m" if joint.type[0] == "prismatic" else "rad"


def _dimensions(controller: Any) -> list[_Dimension]:
    told = controller.single_action_space
    real = getattr(controller, "_original_single_action_space", told)
    labels = _labels(controller)
    if len(labels) != len(real.low):  # A controller of the user's own, whose meaning is unknown.
        labels = [(f"{controller.joints[0].name}_{i}", "unknown") for i in range(len(real.low))]
    bounds = zip(*(map(_tidy, b) for b in (real.low, real.high, told.low, told.high)), strict=True)
    dimensions = [
        _Dimension(name, unit, low, high, (at_low, at_high))
        for (name, unit), (low, high, at_low, at_high) in zip(labels, bounds, strict=True)
    ]
    if _scales_turns(controller):
        # It multiplies a command by the lower bound, so a positive command is a negative turn.
        dimensions[3:] = [
            replace(d, high=abs(d.low), low=-abs(d.low), commands=(1, -1) if d.low < 0 else (-1, 1))
            for d in dimensions[3:]
        ]
    return dimensions


def _labels(controller: Any) -> list[tuple[str, str]]:
    """The name and the unit of each dimension."""
    config, joints = controller.config, controller.joints
    kinds = {cls.__name__ for cls in type(controller).__mro__}
    change = "d" if getattr(config, "use_delta", False) else ""
    if "PDEEPosController" in kinds:
        turns = [(f"{change}r{axis}", "rad") for axis in "xyz" if "PDEEPoseController" in kinds]
        return [*((change + axis, "m") for axis in "xyz"), *turns]
    if "PDBaseForwardVelController" in kinds:
        return [("base_forward", "m/s"), ("base_turn", "rad/s")]
    if "PDJointPosMimicController" in kinds:
        joints = [joints[index] for index in controller.control_joint_indices.tolist()]
    places = [(f"{change}{change and '_'}{joint.name}", joint_unit(joint)) for joint in joints]
    speeds = [(f"{joint.name}_velocity", f"{joint_unit(joint)}/s") for joint in joints]
    if "PDJointPosVelController" in kinds:
        return places + speeds
    if "PDJointPosController" in kinds:
        return places
    return speeds if "PDJointVelController" in kinds else []


def _scales_turns(controller: Any) -> bool:
    return hasattr(controller.config, "rot_lower") and controller.config.normalize_action


def _frame(config: Any) -> str:
    frame = "joint"
    if hasattr(config, "ee_link"):
        own = ["body_translation" in config.frame, "body_aligned" in config.frame]
        frame = "base" if not any(own) else "tool" if all(own) else config.frame
    return f"{frame}, from the last target" if getattr(config, "use_target", False) else frame


def _tidy(bound: float) -> float:
    """Without float32's last digits, and one full turn for a joint that has no limit."""
    return float(f"{bound:.7g}") if abs(bound) < 1e6 else math.copysign(math.tau, bound)
