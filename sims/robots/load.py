"""An arm's file as a MuJoCo model that is ready to join the scene."""

import mujoco

from sims.robots.arm import Arm


def load(arm: Arm) -> mujoco.MjSpec:
    """Each joint and finger has a position actuator of the same name."""
    return mujoco.MjSpec.from_file(str(arm.path))


def finger_travel(arm: Arm, robot: mujoco.MjModel, prefix: str) -> tuple[list[float], list[float]]:
    """Each finger joint's position when the gripper is closed, and when it is open."""
    return [0.0] * len(arm.fingers), [robot.joint(prefix + name).range[1] for name in arm.fingers]
