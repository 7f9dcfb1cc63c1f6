"""Position servos for a published model, which stay steady at physics steps of up to 10 ms."""

from collections.abc import Sequence

import mujoco
import numpy as np

from sims.robots.arm import Arm
from sims.robots.gripper import GripperGeometry
from sims.robots.shapes import Floats
from sims.robots.source import ArmSource
from vla.errors import HoneError

# A saturated servo is integrated explicitly, and chatters unless its rotor is heavy enough for its
# torque and gains. These are the proportions of panda.xml.
_ARMATURE_PER_TORQUE = 0.007
_KP_PER_ARMATURE, _KV_PER_ARMATURE = 6000.0, 160.0
_GRIP = {"force": 20.0, "kp": 1000.0, "damping": 50.0, "mass": 0.25}
"""The gripper's servo, as measured at the gap between the fingertips, in SI units."""
_SPEED = 2.5
"""rad/s, for a joint whose top speed nobody states."""


def each(values: Sequence[float], names: Sequence[str], key: str) -> Floats:
    """A value of `sim.arm.<key>` for each joint. If it is not given, they are 0."""
    if len(values) not in (0, 1, len(names)):
        raise HoneError(f"sim.arm.{key} needs one number, or one for each of {list(names)}.")
    return np.zeros(len(names)) + (values or 0)


def speeds(source: ArmSource, arm: Arm, names: Sequence[str]) -> list[float]:
    given = each(arm.max_speed, names, "max_speed").tolist()
    return [own or source.speeds.get(n) or _SPEED for own, n in zip(given, names, strict=True)]


def drive_arm(spec: mujoco.MjSpec, source: ArmSource, arm: Arm, joints: Sequence[int]) -> None:
    """A setting wins over the file's figure, and that over a derived one."""
    names = [source.model.joint(joint).name for joint in joints]
    given = np.stack([each(getattr(arm, key), names, key) for key in ("torque", "kp", "kv")], 1)
    for joint, name, (torque, kp, kv) in zip(joints, names, given, strict=True):
        own_torque, own_kp, own_kv = _published(source.model, joint)
        if not (torque := torque or own_torque):
            raise HoneError(
                f"{source.name} has no torque limit for {name!r}. Give sim.arm.torque, in N m: "
                f"one number, or one for each of {names}."
            )
        rotor = spec.joint(name)
        needed = _ARMATURE_PER_TORQUE * torque, kp / _KP_PER_ARMATURE, kv / _KV_PER_ARMATURE
        rotor.armature = max(rotor.armature, *needed)
        kp = kp or min(own_kp or np.inf, _KP_PER_ARMATURE * rotor.armature)
        usual_kv = own_kv or kp * _KV_PER_ARMATURE / _KP_PER_ARMATURE
        kv = kv or min(usual_kv, _KV_PER_ARMATURE * rotor.armature)
        _add(spec, name, torque, kp, kv)


def drive_gripper(
    spec: mujoco.MjSpec, source: ArmSource, arm: Arm, gripper: GripperGeometry
) -> None:
    """The joints share the work of one motor, and are tied to the first."""
    model, count = source.model, len(gripper.joints)
    travel = gripper.opened - gripper.closed
    levers = gripper.opening / np.abs(travel)
    limits = [_published(model, joint)[0] for joint in gripper.joints] / levers
    force = arm.grip_force or min(_GRIP["force"], limits.sum() or np.inf)
    scale = force / _GRIP["force"] / count
    names = [model.joint(joint).name for joint in gripper.joints]
    start = gripper.closed - model.qpos0[model.jnt_qposadr[gripper.joints]]
    for i, (name, lever) in enumerate(zip(names, levers, strict=True)):
        joint = spec.joint(name)
        joint.range = sorted((gripper.closed[i], gripper.opened[i]))
        joint.armature, joint.frictionloss = _GRIP["mass"] * scale * lever**2, 0
        joint.damping[0] = _GRIP["damping"] * scale * lever**2
        _add(spec, name, force * lever / count, _GRIP["kp"] * scale * lever**2, 0)
        if i:
            tie = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=names[0])
            ratio = travel[i] / travel[0]
            tie.data[:5] = (start[i] - ratio * start[0], ratio, 0, 0, 0)
            tie.solimp[:3] = (0.98, 0.995, 0.001)


def _published(model: mujoco.MjModel, joint: int) -> tuple[float, float, float]:
    """The file's torque limit, kp and kv for a joint, each 0 where it has none."""
    limits = [model.jnt_actfrcrange[joint, 1] * model.jnt_actfrclimited[joint]]
    kp = kv = 0.0
    on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    for index in np.flatnonzero(on_joints & (model.actuator_trnid[:, 0] == joint)):
        motor = model.actuator(index)
        gear = abs(motor.gear[0])
        limits.append(gear * motor.forcerange[1] * motor.forcelimited[0])
        if motor.biastype[0] == mujoco.mjtBias.mjBIAS_AFFINE:
            kp, kv = kp - gear**2 * motor.biasprm[1], kv - gear**2 * motor.biasprm[2]
        elif motor.biastype[0] == mujoco.mjtBias.mjBIAS_NONE:
            limits.append(gear * motor.gainprm[0] * motor.ctrlrange[1] * motor.ctrllimited[0])
    return min((limit for limit in limits if limit > 0), default=0.0), kp, kv


def _add(spec: mujoco.MjSpec, name: str, limit: float, kp: float, kv: float) -> None:
    servo = spec.add_actuator(
        name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-limit, limit)
    )
    servo.set_to_position(kp=kp, kv=kv)
