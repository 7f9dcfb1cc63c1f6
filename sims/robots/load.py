"""An arm's file as a MuJoCo model that is ready to join the scene."""

from dataclasses import dataclass

import mujoco
import numpy as np

from sims.robots import reach, servos
from sims.robots.arm import Arm, Patch, Point
from sims.robots.gripper import GripperGeometry, measure
from sims.robots.rebuild import rebuild
from sims.robots.shapes import Floats, points, quaternion
from sims.robots.source import ArmSource, read
from vla.errors import HoneError, suggest

_TOOL = "hone_tool"
_LEAST_JOINTS = 5


@dataclass(frozen=True)
class LoadedArm:
    spec: mujoco.MjSpec
    """Each joint and finger has a position actuator of the same name."""
    arm: Arm
    """It describes `spec`, with nothing left to derive from a `file`."""


def load(arm: Arm) -> LoadedArm:
    if arm.file is not None:
        return _adapt(arm)
    if arm.path.suffix.lower() in (".urdf", ".xacro"):
        raise HoneError(f"sim.arm.mjcf takes only MJCF. Give sim.arm.file={arm.mjcf} instead.")
    try:
        spec = mujoco.MjSpec.from_file(str(arm.path))
    except ValueError as error:
        raise HoneError(
            f"The arm {arm.mjcf!r} does not compile: {error}\nCheck sim.arm.mjcf."
        ) from error
    _require_parts(spec, arm)
    return LoadedArm(spec, arm)


def _require_parts(spec: mujoco.MjSpec, arm: Arm) -> None:
    """Raise unless a model that was written for Hone has all that `arm` names."""
    parts = {"body": spec.bodies, "joint": spec.joints, "actuator": spec.actuators}
    named = [("hand", "body", arm.hand), ("tool", "body", arm.tool)]
    for key, names in (("joints", arm.joints), ("fingers", arm.fingers)):
        named += [(key, kind, name) for name in names for kind in ("joint", "actuator")]
    for key, kind, name in named:
        if name not in (known := [part.name for part in parts[kind] if part.name]):
            raise HoneError(
                f"sim.arm.{key}: {arm.mjcf} has no {kind} {name!r}. {suggest(name, known)}"
            )


def _adapt(arm: Arm) -> LoadedArm:
    source = read(arm.path, arm.packages)
    hand, joints, drivers = _parts(source, arm)
    names = [source.model.joint(joint).name for joint in joints]
    gripper = measure(source, arm, hand, joints[-1], drivers)
    spec = rebuild(source, arm, hand, joints, gripper)
    servos.drive_arm(spec, source, arm, joints)
    servos.drive_gripper(spec, source, arm, gripper)
    hand_name = source.model.body(hand).name
    tool = spec.body(hand_name).add_body(
        name=_TOOL, pos=_tool_point(source, arm, hand, gripper), quat=quaternion(gripper.axes)
    )
    try:
        model = spec.compile()
    except ValueError as error:
        raise HoneError(f"The arm in {source.name} does not compile: {error}") from error

    solver = reach.ReachSolver(model, len(joints), _TOOL, arm.patch)
    solver.require(patch := arm.patch or solver.patch())
    data = mujoco.MjData(model)
    data.qpos[: len(joints)] = home = _given_home(model, arm, names) or solver.home(patch).tolist()
    mujoco.mj_kinematics(model, data)
    if data.body(_TOOL).xmat[0] < 0:  # As on the Panda, the tool's x axis is forward at home.
        tool.quat = quaternion(gripper.axes * (-1, -1, 1))
    _add_wrist_camera(spec, source, arm)
    low, high = _reach_box(arm, patch, data.body(_TOOL).xpos)
    adapted = Arm(
        mjcf=str(arm.file),
        joints=tuple(names),
        fingers=tuple(source.model.joint(joint).name for joint in gripper.joints),
        hand=hand_name,
        tool=_TOOL,
        home=tuple(home),
        max_speed=tuple(servos.speeds(source, arm, names)),
        reach_low=low,
        reach_high=high,
        patch=patch,
        closed=tuple(gripper.closed.tolist()),
        opened=tuple(gripper.opened.tolist()),
        opening=gripper.opening,
    )
    return LoadedArm(spec, adapted)


def _parts(source: ArmSource, arm: Arm) -> tuple[int, list[int], list[int]]:
    """The ids of the hand, of the arm's joints from the base outwards, and of `arm.fingers`."""
    model, kinds = source.model, mujoco.mjtJoint
    drivers = [source.find("joint", name, "fingers") for name in arm.fingers]
    if arm.hand:
        hand = source.find("body", arm.hand, "hand")
    else:
        hand = int(model.body_weldid[model.body_parentid[model.jnt_bodyid[min(drivers)]]])
    for name, body in zip(arm.fingers, model.jnt_bodyid[drivers], strict=True):
        if hand not in source.lineage(body)[:-1]:
            raise HoneError(
                f"The joint {name!r} of {source.name} is not on the hand, {model.body(hand).name!r}"
                f". Check sim.arm.fingers and hand. Its joints are {source.names('joint')}."
            )
    above = np.isin(model.jnt_bodyid, source.lineage(hand)) & (model.jnt_type != kinds.mjJNT_FREE)
    chain = {model.joint(joint).name: int(joint) for joint in np.flatnonzero(above)}
    joints = [source.find("joint", name, "joints") for name in arm.joints] or list(chain.values())
    if joints != [joint for joint in chain.values() if joint in joints]:
        raise HoneError(f"sim.arm.joints must be among {list(chain)}, and in that order.")
    if other := [model.joint(j).name for j in joints if model.jnt_type[j] != kinds.mjJNT_HINGE]:
        raise HoneError(
            f"An arm's joints must be hinges, and {other} of {source.name} are not. List the rest "
            f"of {list(chain)} in sim.arm.joints, and these are held still."
        )
    if len(joints) < _LEAST_JOINTS:
        raise HoneError(
            f"An arm needs {_LEAST_JOINTS} joints or more before its fingers, and this has "
            f"{len(joints)}. Check sim.arm.fingers and joints among {source.names('joint')}."
        )
    return hand, joints, drivers


def _tool_point(source: ArmSource, arm: Arm, hand: int, gripper: GripperGeometry) -> Floats:
    """In the hand's frame."""
    model, bodies, sites = source.model, source.names("body"), source.names("site")
    name = arm.tool or ("tool" if "tool" in (*bodies, *sites) else "")
    if not name:
        if any(arm.tool_offset):
            raise HoneError("sim.arm.tool_offset needs sim.arm.tool, the frame that it is in.")
        return gripper.centre
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    if name in sites:
        frame, body = data.site(name), model.site(name).bodyid[0]
    elif name in bodies:
        frame, body = data.body(name), bodies.index(name)
    else:
        raise source.lacks("body or site", name, "tool", [*filter(None, sites), *bodies[1:]])
    if model.body_weldid[body] != model.body_weldid[hand]:
        raise HoneError(
            f"sim.arm.tool: {name!r} is not fixed to the hand. Name a frame that is, such as "
            f"{bodies[hand]!r}, or leave it out."
        )
    point = frame.xpos + frame.xmat.reshape(3, 3) @ arm.tool_offset
    return (point - data.body(hand).xpos) @ data.body(hand).xmat.reshape(3, 3)


def _given_home(model: mujoco.MjModel, arm: Arm, names: list[str]) -> list[float]:
    if arm.home and len(arm.home) != len(names):
        raise HoneError(f"sim.arm.home needs an angle for each of {names}, or leave it out.")
    for name, angle, (low, high) in zip(names, arm.home, model.jnt_range, strict=False):
        if not low <= angle <= high:
            raise HoneError(
                f"sim.arm.home has {name!r} at {angle}, outside its {low:.3f} to {high:.3f} rad."
            )
    return list(arm.home)


def _reach_box(arm: Arm, patch: Patch, home: Floats) -> tuple[Point, Point]:
    low, high = reach.box(patch, home)
    low = arm.reach_low if any(arm.reach_low) else low
    high = arm.reach_high if any(arm.reach_high) else high
    if (home < low).any() or (home > high).any():
        raise HoneError(
            f"At home the tool is at {home.round(3)}, outside the box from {np.round(low, 3)} to "
            f"{np.round(high, 3)}. Change sim.arm.home, or reach_low and reach_high."
        )
    return low, high


def _add_wrist_camera(spec: mujoco.MjSpec, source: ArmSource, arm: Arm) -> None:
    """The arm's other cameras keep their names, unless the scene needs those."""
    settings, own = arm.camera, {camera.name: camera for camera in spec.cameras}
    if settings.name and settings.name not in own:
        raise HoneError(
            f"sim.arm.camera.name: the arm in {source.name} carries no camera {settings.name!r}. "
            + suggest(settings.name, own)
        )
    chosen = own.get(settings.name or ("wrist" if settings == type(settings)() else None))
    for name, camera in own.items():
        if name in ("wrist", "front", "viewer"):
            camera.name = f"own_{name}"
    if chosen is not None:
        chosen.name = "wrist"
        return
    position = np.array(settings.position or _clear_of_hand(spec))
    back = position - settings.target
    right = np.cross((1.0, 0.0, 0.0), back)  # The tool's x axis is up in the image.
    if np.linalg.norm(right) < 1e-6:
        raise HoneError("sim.arm.camera.target must lie ahead of its position, along the tool's z.")
    axes = np.stack([right, np.cross(back, right), back], 1)
    turn = quaternion(axes / np.linalg.norm(axes, axis=0))
    spec.body(_TOOL).add_camera(name="wrist", pos=position, quat=turn, fovy=settings.fovy)


def _clear_of_hand(spec: mujoco.MjSpec) -> Point:
    """Where the Panda has its camera, or farther forward if the hand would be in the way."""
    model = spec.compile()
    data, forward, back = mujoco.MjData(model), 0.06, -0.053
    mujoco.mj_kinematics(model, data)
    tool = data.body(_TOOL)
    on_hand = model.body_weldid[model.geom_bodyid] == model.body_weldid[tool.id]
    for geom in np.flatnonzero(on_hand).tolist():
        own = points(model, geom) @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]
        x, _, z = ((own - tool.xpos) @ tool.xmat.reshape(3, 3)).T
        forward = np.max(x[z > back - 0.01] + 0.015, initial=forward)
    return float(forward), 0.0, back
