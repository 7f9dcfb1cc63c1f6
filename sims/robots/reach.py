"""Where an arm can point down at the table, and a home pose there."""

import itertools

import mujoco
import numpy as np

from sims.robots.arm import PATCH, Patch, Point
from sims.robots.shapes import Floats
from vla.errors import HoneError

_GRASP_HEIGHT, _HOME_HEIGHT = 0.03, 0.2
_STEP = 0.005
_SLANTED = 1.15
"""How much farther an arm is asked to reach if its controller lets the hand slant."""
_MARGIN = 0.05
"""Radians that a pose keeps from the joints' limits."""


class ReachSolver:
    """Poses of the first `count` joints of `model` in which the z axis of `tool` points down."""

    def __init__(self, model: mujoco.MjModel, count: int, tool: str, patch: Patch | None) -> None:
        self._model, self._data, self._count = model, mujoco.MjData(model), count
        self._tool = self._data.body(tool)
        self._low, self._high = (model.jnt_range[:count] + np.array([_MARGIN, -_MARGIN])).T
        self._middle = (self._low + self._high) / 2
        self._pose(self._middle)
        self._pivot = self._data.xanchor[0, :2].copy()
        links = np.diff([*self._data.xanchor[1:count], self._tool.xpos], axis=0)
        self._length = float(np.linalg.norm(links, axis=1).sum())
        ahead = np.mean(patch, 0) - self._pivot if patch else np.array([1.0, 0.0])
        self._ahead = ahead / max(float(np.linalg.norm(ahead)), 1e-9)
        self._radius, self._posture, self._down = self._best_posture()

    def patch(self) -> Patch:
        """The Panda's if the arm reaches all of it, or else the largest one straight ahead."""
        near, far = self._span(-_STEP), self._span(_STEP)
        near = max(near, min(0.35 * far, 0.3))  # Room for the arm's own base.
        (x0, y0), (x1, y1) = np.array(PATCH) - self._pivot
        if near <= x0 and np.hypot(x1, max(-y0, y1)) <= far:
            return PATCH
        far *= _SLANTED if self._count < 6 else 1
        end = min((near + np.sqrt(near**2 + 8 * far**2)) / 4, near + x1 - x0)
        side = min(np.sqrt(max(far**2 - end**2, 0)), (y1 - y0) / 2)
        corners = self._pivot + np.array([(near, -side), (end, side)])
        (x0, y0), (x1, y1) = corners.round(3).tolist()
        return (x0, y0), (x1, y1)

    def require(self, patch: Patch) -> None:
        """Raise unless the tool gets to each corner of `patch`, if need be at a slant."""
        for x, y in itertools.product(*zip(*patch, strict=True)):
            goal = np.array([x, y, _GRASP_HEIGHT])
            self._solve(self._posture, goal, self._down, upright=0.02 if self._count < 6 else 0.2)
            if np.linalg.norm(self._tool.xpos - goal) > 0.01 or self._tool.xmat[8] > -0.85:
                raise HoneError(
                    f"The arm cannot point down at ({x:.3g}, {y:.3g}), a corner of its patch. It "
                    f"does from {self._span(-_STEP):.2f} to {self._span(_STEP):.2f} m from its "
                    "first joint. Change sim.arm.patch, base or base_yaw."
                )

    def home(self, patch: Patch) -> Floats:
        """As high over the middle of `patch` as it points down, up to the Panda's height."""
        best = self._posture
        for height in np.arange(_GRASP_HEIGHT, _HOME_HEIGHT + _STEP, 2 * _STEP):
            joints = self._solve(best, np.array([*np.mean(patch, 0), height]), self._down)
            if joints is None:
                break
            best = joints
        return best

    def _best_posture(self) -> tuple[float, Floats, Floats]:
        """Among IK solutions at half reach, the one with its elbow up and joints most centred."""
        draws = np.random.default_rng(0).uniform(-1, 1, (16, self._count))
        seeds = self._middle + draws * np.minimum(self._high - self._middle, np.pi) * 0.7
        for radius in self._length * np.array([0.5, 0.35, 0.65]):
            found = []
            # The fingers close along the table's y, with either of them on the left.
            for seed, down in itertools.product(seeds, np.eye(4)[1:3]):
                if (joints := self._solve(seed, self._at(radius), down)) is not None:
                    heights = self._data.xanchor[1 : self._count, 2] / self._length
                    strain = np.square((joints - self._middle) / (self._high - self._middle))
                    found.append((round(10 * heights.mean() - strain.sum(), 2), joints, down))
            if found:
                _, joints, down = max(found, key=lambda one: one[0])
                return radius, joints, down
        raise HoneError(
            "The arm cannot point its fingers down at the table in front of it. Check "
            "sim.arm.joints, base, base_yaw and pointing."
        )

    def _span(self, step: float) -> float:
        """How far from the first joint's axis it can still point down, going by `step`."""
        radius, joints = self._radius, self._posture
        while radius + step > 0:
            if (moved := self._solve(joints, self._at(radius + step), self._down)) is None:
                break
            radius, joints = radius + step, moved
        return radius

    def _at(self, radius: float) -> Floats:
        return np.array([*(self._pivot + radius * self._ahead), _GRASP_HEIGHT])

    def _solve(
        self, joints: Floats, goal: Floats, down: Floats, upright: float = 0.2
    ) -> Floats | None:
        """None if the nearest pose misses. A radian of tilt weighs as much as `upright` metres."""
        jacobian, turn, error = np.zeros((6, self._model.nv)), np.zeros(4), np.zeros(6)
        weights = np.repeat([1.0, upright], 3)
        for _ in range(60):
            self._pose(joints)
            mujoco.mju_mulQuat(turn, down, self._tool.xquat * (1, -1, -1, -1))
            mujoco.mju_quat2Vel(error[3:], turn, 1)
            error[:3] = goal - self._tool.xpos
            if (np.abs(error) < np.repeat([2e-4, 2e-3], 3)).all():
                return joints
            mujoco.mj_jacBody(self._model, self._data, jacobian[:3], jacobian[3:], self._tool.id)
            jac, miss = weights[:, None] * jacobian[:, : self._count], weights * error
            damping = (1e-5 + 0.5 * miss @ miss) * np.eye(self._count)
            change = np.linalg.solve(jac.T @ jac + damping, jac.T @ miss)
            if self._count > 6:  # Spare freedom goes to centring the joints.
                spare = np.linalg.svd(jac).Vh[6:]
                change += 0.2 * spare.T @ spare @ (self._middle - joints)
            joints = (joints + change).clip(self._low, self._high)
        return None

    def _pose(self, joints: Floats) -> None:
        self._data.qpos[: self._count] = joints
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)


def box(patch: Patch, home: Floats) -> tuple[Point, Point]:
    """Where the tool may go: around `patch` and above its place at `home`, as for the Panda."""
    low, high = np.array(patch)
    margin = (high - low) * (0.08 / 0.28, 0.1 / 0.44)  # The Panda's, over its patch's sides.
    (x0, y0), (x1, y1) = (low - margin).tolist(), (high + margin).tolist()
    return (x0, y0, 0.012), (x1, y1, float(home[2]) + 0.12)
