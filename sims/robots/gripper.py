"""How a published model's gripper moves, measured from its shapes.

Whatever its mechanism, it is reduced to one freedom: every joint of it moves in proportion from
a closed position to an open one.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from sims.robots import shapes
from sims.robots.arm import Arm
from sims.robots.shapes import Floats
from sims.robots.source import ArmSource
from vla.errors import HoneError

_OPENING = 0.08
"""What a single jaw opens to (m) unless told. It can swing much farther, to no purpose."""
_TIP = 0.012
"""How much of a finger's end counts as its tip (m)."""
_GRASP = 0.009
"""How far short of the fingers' ends the tool lies (m), as on the Panda."""


@dataclass(frozen=True)
class GripperGeometry:
    """Points and directions are in the hand's frame."""

    joints: list[int]
    closed: Floats
    opened: Floats
    opening: float
    """Metres between the open fingertips."""
    centre: Floats
    """Where a grasped object should be."""
    axes: Floats
    """The columns x, y and z: the fingers close along y and point along z."""
    one_jaw: bool
    """The other finger is a part of the hand."""


def measure(
    source: ArmSource, arm: Arm, hand: int, wrist: int, drivers: Sequence[int]
) -> GripperGeometry:
    """`wrist` is the arm's last joint, and `drivers` are the joints that `arm.fingers` names."""
    model, probe = source.model, _Probe(source, hand)
    anchor, z = probe.axis(wrist)
    middle = probe.cloud(probe.moved_by(drivers), {}).mean(0) - anchor
    z = _unit(np.array(arm.pointing) if arm.pointing else z * np.sign(middle @ z))
    if not arm.pointing and middle @ z < 0.3 * np.linalg.norm(middle):
        raise HoneError(
            f"The fingers of {source.name} do not point along the axis of its last joint, "
            f"{model.joint(wrist).name!r}. Check sim.arm.fingers, or give sim.arm.pointing."
        )

    def outermost_last(joint: int) -> list[float]:
        if not model.jnt_limited[joint] and not (arm.closed and arm.opened):
            name = model.joint(joint).name
            raise HoneError(f"Finger {name!r} has no range. Give sim.arm.closed and opened.")
        geoms = probe.moved_by([joint])

        def off_axis(position: float) -> float:
            centre = probe.cloud(geoms, {joint: position}).mean(0)
            return float(np.linalg.norm(np.cross(centre - anchor, z)))

        return sorted(model.jnt_range[joint], key=off_axis)

    ends = np.array([outermost_last(joint) for joint in drivers]).T
    joints, closed, opened = _coupled(
        source, probe.joints, drivers, arm.closed or ends[0], arm.opened or ends[1]
    )

    def cloud(share: float) -> Floats:
        positions = closed + share * (opened - closed)
        return probe.cloud(probe.geoms, dict(zip(joints, positions, strict=True)))

    # The fingertips are the shut gripper's farthest points. They part when it begins to open.
    shut = cloud(0)
    end = (shut @ z).max()
    tips = shut @ z > end - _TIP
    shift = (cloud(0.25) - shut)[tips]
    shift -= np.outer(shift @ z, z)
    moving = np.linalg.norm(shift, axis=1) > 1e-5
    first = shift @ shift[np.linalg.norm(shift, axis=1).argmax()] > 1e-10
    if first.all() or not first.any():
        raise HoneError(
            f"The joints {list(arm.fingers)} of {source.name} do not part two fingertips. "
            f"Check sim.arm.fingers, closed and opened. Its joints are {source.names('joint')}."
        )
    y, one_jaw = _unit(shift[first].mean(0)), not moving[~first].any()

    shares = np.linspace(0, 1, 21)
    sides = np.array(
        [(c[first].min(), c[~first].max()) for c in (cloud(s)[tips] @ y for s in shares)]
    )
    gaps = np.maximum.accumulate(sides[:, 0] - sides[:, 1])
    if gaps[-1] < 0.005 or (arm.opening and not arm.opened and arm.opening > gaps[-1] + 0.002):
        raise HoneError(
            f"The fingers of {source.name} open by only {gaps[-1]:.3f} m. "
            "Check sim.arm.opening, fingers, closed and opened."
        )
    wanted = arm.opening or (_OPENING if one_jaw else np.inf)
    opening = (arm.opening or gaps[-1]) if arm.opened else min(wanted, gaps[-1])
    least = 0.0 if arm.closed else np.interp(0, gaps, shares)
    most = 1.0 if arm.opened else np.interp(opening, gaps, shares)

    # A single jaw pushes an object up to the fixed finger, which must first come down beside it.
    across = sides[0, 1] + 0.4 * opening if one_jaw else sides[-1].mean()
    x = np.cross(y, z)
    along = (shut[tips] @ x).min() / 2 + (shut[tips] @ x).max() / 2
    axes, travel = np.stack([x, y, z], 1), opened - closed
    centre = axes @ (along, across, end - _GRASP)
    closed, opened = closed + least * travel, closed + most * travel
    return GripperGeometry(joints, closed, opened, float(opening), centre, axes, one_jaw)


def _coupled(
    source: ArmSource,
    candidates: Sequence[int],
    drivers: Sequence[int],
    closed: Sequence[float],
    opened: Sequence[float],
) -> tuple[list[int], Floats, Floats]:
    """The drivers, then the joints that follow them, with their closed and open positions."""
    model = source.model
    others = [joint for joint in candidates if joint not in drivers]
    ends = np.array([_settle(model, others, drivers, end) for end in (closed, opened)])
    moves = {j: np.ptp(ends[:, model.jnt_qposadr[j]]) > 2e-3 for j in candidates}
    if still := [model.joint(j).name for j in drivers if not moves[j]]:
        raise HoneError(f"Finger {still[0]!r} does not move. Check sim.arm.closed and opened.")
    linkage = (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT).any()
    if (loose := [model.joint(j).name for j in others if not moves[j]]) and not linkage:
        raise HoneError(
            f"Nothing in {source.name} couples {loose} to the fingers. List every joint of the "
            "gripper in sim.arm.fingers."
        )
    joints = [*drivers, *(joint for joint in others if moves[joint])]
    first, last = ends[:, model.jnt_qposadr[joints]]
    return joints, first, last


def _settle(
    model: mujoco.MjModel, free: Sequence[int], drivers: Sequence[int], goal: Sequence[float]
) -> Floats:
    """qpos once `drivers` are at `goal`, and mimic joints and linkages have moved `free` along."""
    model = copy.copy(model)
    off = mujoco.mjtDisableBit
    model.opt.disableflags = sum(
        int(getattr(off, f"mjDSBL_{what}"))
        for what in ("CONTACT", "GRAVITY", "ACTUATION", "FRICTIONLOSS", "DAMPER")
    )
    model.opt.timestep = 0.002
    mimics = model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT]
    model.jnt_limited[mimics] = False  # Published ranges of mimic joints often have the wrong sign.
    held = ~np.isin(model.dof_jntid, free)
    model.dof_armature[held] = 1e6
    data, at = mujoco.MjData(model), model.jnt_qposadr[drivers]
    for share in np.linspace(0, 2, 500).clip(max=1):
        data.qpos[at], data.qvel[held] = model.qpos0[at] + share * (goal - model.qpos0[at]), 0
        mujoco.mj_step(model, data)
    data.qpos[at] = goal
    return data.qpos.copy()


class _Probe:
    """The colliding shapes of the hand and all below it, in the hand's frame."""

    def __init__(self, source: ArmSource, hand: int) -> None:
        self._source, self._hand = source, hand
        self._model = model = source.model
        self._data = mujoco.MjData(model)
        below = [body for body in range(model.nbody) if hand in source.lineage(body)]
        self.joints = [j for j, body in enumerate(model.jnt_bodyid) if body in below[1:]]
        on_hand = np.flatnonzero(np.isin(model.geom_bodyid, below)).tolist()
        self.geoms = [geom for geom in on_hand if shapes.collides(model, geom)]
        self._points = {geom: shapes.points(model, geom) for geom in self.geoms}

    def moved_by(self, joints: Sequence[int]) -> list[int]:
        model, lineage = self._model, self._source.lineage
        bodies = set(model.jnt_bodyid[joints])
        geoms = [g for g in self.geoms if bodies & set(lineage(model.geom_bodyid[g]))]
        if not geoms:
            raise HoneError(
                f"Finger {model.joint(joints[0]).name!r} of {self._source.name} has no shape "
                "that MuJoCo reads. Give it a collision shape, or check sim.arm.fingers."
            )
        return geoms

    def cloud(self, geoms: Iterable[int], positions: dict[int, float]) -> Floats:
        """[N, 3], with some joints at `positions`."""
        data, hand = self._pose(positions), self._data.body(self._hand)
        world = [
            self._points[g] @ data.geom_xmat[g].reshape(3, 3).T + data.geom_xpos[g] for g in geoms
        ]
        return (np.vstack(world) - hand.xpos) @ hand.xmat.reshape(3, 3)

    def axis(self, joint: int) -> tuple[Floats, Floats]:
        """A point on a joint's axis, and its direction."""
        data, hand = self._pose({}), self._data.body(self._hand)
        rotation = hand.xmat.reshape(3, 3)
        return (data.xanchor[joint] - hand.xpos) @ rotation, data.xaxis[joint] @ rotation

    def _pose(self, positions: dict[int, float]) -> mujoco.MjData:
        self._data.qpos = self._model.qpos0
        self._data.qpos[self._model.jnt_qposadr[list(positions)]] = list(positions.values())
        mujoco.mj_kinematics(self._model, self._data)
        return self._data


def _unit(vector: Floats) -> Floats:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)
