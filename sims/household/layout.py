"""Where the objects of a household scene lie, and what each spatial relation means."""

import math
import random
from collections.abc import Callable, Sequence

from sims.robots.arm import PATCH
from vla.referring import Relation

Pose = tuple[float, float, float]
"""x and y in metres, and the yaw in radians."""
_LOOSE, _PLACE = (0.046, 0.05), (0.07, 0.075)
"""Metres kept free along x and y around a loose object's centre, and around a place's."""
_YAWS = 0.4, 0.15
"""The most by which each is turned from facing the front. The hand does not turn."""
_CLEARLY = 0.04
"""Metres by which a relation holds, so that no instruction is ambiguous."""


def arranged(
    rng: random.Random,
    loose: int,
    places: int,
    conditions: Sequence[Callable[[Sequence[Pose]], bool]],
) -> tuple[Pose, ...]:
    """Poses of the loose objects and then of the places, which meet all `conditions`."""
    while True:
        taken: list[tuple[Pose, tuple[float, float]]] = []
        for half, yaw in [(_PLACE, _YAWS[1])] * places + [(_LOOSE, _YAWS[0])] * loose:
            for _ in range(30):
                x, y = map(rng.uniform, *PATCH)
                if all(
                    abs(x - p[0]) > half[0] + own[0] or abs(y - p[1]) > half[1] + own[1]
                    for p, own in taken
                ):
                    taken.append(((x, y, rng.uniform(-yaw, yaw)), half))
                    break
        poses = [pose for pose, _ in taken]
        # Handing the same spots out in other orders is far cheaper than finding new ones.
        for _ in range(20 * (len(poses) == loose + places)):
            order = (*rng.sample(poses[places:], loose), *rng.sample(poses[:places], places))
            if all(condition(order) for condition in conditions):
                return order


def fits(relation: Relation, poses: Sequence[Pose], landmark: Pose | None = None) -> bool:
    """Whether the first of `poses` clearly has the relation, and no other has."""
    own, *others = (_degree(relation, pose, landmark or (0, 0, 0)) for pose in poses)
    if landmark and relation not in ("near", "far"):
        return own > _CLEARLY and max(others) < -_CLEARLY
    return own > max(others) + _CLEARLY and (relation != "near" or own > -0.15)


def _degree(relation: Relation, pose: Pose, origin: Pose) -> float:
    x, y = pose[0] - origin[0], pose[1] - origin[1]
    far = math.hypot(x, y)
    return {"left": -y, "right": y, "front": x, "back": -x, "near": -far, "far": far}[relation]
