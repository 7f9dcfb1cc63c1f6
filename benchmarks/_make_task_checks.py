"""Success checks in plain geometry, and states to try them on. Nothing here is from `sims.tasks`.

The limits of near, beside, lifted, open and closed are those that the manual states. Successes
keep about 1 cm within them, and near misses about 1 cm outside.
"""

import math
import random
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from _make_task_sentences import Case
from numpy.typing import NDArray

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Body:
    radius: float
    """Half its long side, from above."""
    bottom: float
    """How far its origin is above what it stands on."""
    top: float
    """How far what stands on it, or in it, is above its origin."""
    loose: bool = True


_CUBE, _PLATE = Body(0.02, 0.02, 0.02), Body(0.06, 0.005, 0.005, False)
_CUBES = dict.fromkeys(("red_cube", "green_cube", "blue_cube"), _CUBE)
BODIES = {
    "tabletop": _CUBES
    | dict.fromkeys(("yellow_plate", "white_plate"), _PLATE)
    | {
        "tray": Body(0.06, 0.002, 0.002, False),
        "cabinet": Body(0.075, 0.001, 0.054, False),
        "drawer": Body(0.064, 0.027, -0.021, False),
    },
    "pushing": _CUBES | {"puck": Body(0.045, 0.015, 0.015), "mat": Body(0.07, 5e-4, -5e-4, False)},
    "twin": {
        "block": Body(0.0225, 0.0209, 0.0209),
        "jar": Body(0.0219, 0.0255, 0.0255),
        "coaster": Body(0.0554, 0.0055, 0.0055, False),
    },
}
_SHUT, _TRAVEL, _KNOB_TO_FLOOR = 0.12, 0.13, 0.114
_BEARINGS = {"in_front_of": 0, "right_of": 90, "behind": 180, "left_of": 270}
"""Degrees from the robot's x axis, as someone who faces the robot names them."""
_MISSES = ("wrong object", "wrong place", "swapped", "just outside", "undone", "held", "touched")


@dataclass
class State:
    """Heights are from the table. Everything is upright."""

    position: dict[str, Vector]
    yaw: dict[str, float]
    touched: set[str] = field(default_factory=set)
    moving: set[str] = field(default_factory=set)

    def ahead(self, name: str) -> Vector:
        return np.array([math.cos(self.yaw[name]), math.sin(self.yaw[name]), 0])

    def middle(self, name: str) -> Vector:
        """A drawer's origin is its knob."""
        return self.position[name] - _KNOB_TO_FLOOR * self.ahead(name) * (name == "drawer")


def is_success(case: Case, state: State) -> bool:
    if set(case.avoid.split()) & (state.touched | state.moving):
        return False
    return all(_holds(BODIES[case.scene], state, *stage) for stage in _lasting(case))


def states(case: Case, count: int, seed: int) -> list[tuple[State, str]]:
    """Half are a "success". The others have the name of their kind of near miss."""
    rng, found = random.Random(seed), list[tuple[State, str]]()
    while len(found) < count:
        kind = rng.choice(_MISSES) if len(found) % 2 else "success"
        state = _state(case, kind, rng)
        if state and is_success(case, state) == (kind == "success"):
            found.append((state, kind))
    return found


def _lasting(case: Case) -> list[list[str]]:
    """Each object's last stage, with the drawer's first."""
    last = {stage[0]: stage for stage in case.stages}
    return sorted(last.values(), key=lambda stage: stage[0] != "drawer")


def _holds(bodies: dict[str, Body], state: State, a: str, relation: str, b: str = "") -> bool:
    height = state.position[a][2] - bodies[a].bottom
    if relation == "lifted":
        return bool(height > 0.1 and a in state.touched)
    if a in state.touched | state.moving:
        return False
    if relation in ("open", "closed"):
        out = math.dist(state.position[a][:2], state.position["cabinet"][:2]) - _SHUT
        return out > 0.85 * _TRAVEL if relation == "open" else out < 0.01
    x, y, _ = state.middle(a) - state.middle(b)
    if relation in ("on", "in", "pushed_onto"):
        rests = abs(height - state.position[b][2] - bodies[b].top) < 0.004
        cos, sin, _ = state.ahead(b)
        square = max(abs(x * cos + y * sin), abs(y * cos - x * sin))
        apart = square if relation == "in" or "cube" in b else math.hypot(x, y)
        return bool(rests and apart < (0.035 if relation == "pushed_onto" else bodies[b].radius))
    gap, on_table = math.hypot(x, y) - bodies[a].radius - bodies[b].radius, height < 0.003
    if relation == "near":
        return bool(on_table and gap < 0.07)
    off = (math.degrees(math.atan2(y, x)) - _BEARINGS[relation] + 180) % 360 - 180
    return bool(on_table and gap < 0.09 and abs(off) < 45)


def _state(case: Case, kind: str, rng: random.Random) -> State | None:
    """None if this kind does not apply to the stage that was drawn, or two objects overlap."""
    bodies, stages = BODIES[case.scene], _lasting(case)
    state, avoided = _scattered(bodies, rng), case.avoid.split()
    spoiled = -1 if kind in ("success", "touched") else rng.randrange(len(stages))
    if ["in", "drawer"] in [stage[1:] for stage in stages] and stages[0][0] != "drawer":
        _arrange(bodies, state, rng, "drawer", "open")
    for k, stage in enumerate(stages):
        if not (done := _spoil(bodies, stage, kind, rng) if k == spoiled else stage):
            return None
        if k != spoiled or kind != "undone":
            _arrange(bodies, state, rng, *done, outside=k == spoiled and kind == "just outside")
        elif stage[1] == "closed":
            _arrange(bodies, state, rng, "drawer", "open")
        if k == spoiled and kind == "held":
            state.touched ^= {stage[0]}
    if kind == "touched" and avoided:
        rng.choice([state.touched, state.moving]).add(rng.choice(avoided))
    named = {*avoided, *case.may_avoid.split(), *(word for own in stages for word in own)}
    if kind == "success" and (others := sorted(bodies.keys() - named)) and rng.random() < 0.3:
        state.touched.add(rng.choice(others))
    for a, b in combinations([name for name in bodies if bodies[name].loose], 2):
        x, y, z = state.position[a] - state.position[b]
        if abs(z) < 0.03 and math.hypot(x, y) < bodies[a].radius + bodies[b].radius:
            return None
    return state


def _spoil(bodies: dict[str, Body], stage: list[str], kind: str, rng: random.Random) -> list[str]:
    a, relation, *b = stage
    others = [name for name in bodies if name not in (*stage, "drawer")]
    if kind == "wrong object":
        loose = [name for name in others if bodies[name].loose]
        return [rng.choice(loose), relation, *b] if loose and a != "drawer" else []
    if kind == "wrong place" and b and rng.random() < 0.5:
        return [a, relation, rng.choice(others)]
    if kind == "wrong place":
        return [a, rng.choice(["on", *_BEARINGS]), *b] if b and b != ["drawer"] else []
    if kind == "swapped":
        return [b[0], relation, a] if b and bodies[b[0]].loose else []
    return stage


def _scattered(bodies: dict[str, Body], rng: random.Random) -> State:
    """So far apart that no relation holds by chance."""
    cells = rng.sample([(x, y) for x in range(3) for y in range(-1, 2)], len(bodies))
    position = {
        name: np.array([*(0.6 * c + rng.uniform(-0.05, 0.05) for c in cell), bodies[name].bottom])
        for name, cell in zip(bodies, cells, strict=True)
    }
    state = State(position, {name: rng.uniform(-math.pi, math.pi) for name in bodies})
    if "drawer" in bodies:
        state.yaw["drawer"] = state.yaw["cabinet"] = rng.uniform(-0.25, 0.25)
        _arrange(bodies, state, rng, "drawer", "closed")
    return state


def _arrange(
    bodies: dict[str, Body],
    state: State,
    rng: random.Random,
    a: str,
    relation: str,
    b: str = "",
    *,
    outside: bool = False,
) -> None:
    def between(within: tuple[float, float], beyond: tuple[float, float]) -> float:
        return rng.uniform(*(beyond if outside else within))

    if relation == "lifted":
        state.position[a][2] += between((0.11, 0.2), (0.02, 0.09))
        state.touched.add(a)
        return
    if relation in ("open", "closed"):
        ranges = {"open": ((0.12, 0.13), (0.06, 0.1)), "closed": ((0, 0.005), (0.02, 0.05))}
        slid = (_SHUT + between(*ranges[relation])) * state.ahead("cabinet")
        state.position[a][:2] = (state.position["cabinet"] + slid)[:2]
        return
    touch, angle, height = bodies[a].radius + bodies[b].radius, rng.uniform(0, 360), 0.0
    if relation == "pushed_onto":
        apart = between((0, 0.025), (0.04, 0.08))
    elif relation in ("on", "in"):  # Wholly on it, or else on the table by its edge.
        most = max(bodies[b].radius - bodies[a].radius - 0.004, 0.012)
        apart = between((0, most), (touch + 0.005, touch + 0.03))
        height = 0.0 if outside else state.position[b][2] + bodies[b].top
    elif relation == "near":
        apart = touch + between((0.005, 0.06), (0.08, 0.12))
    elif outside and rng.random() < 0.5:
        angle = _BEARINGS[relation] + rng.choice([-1, 1]) * rng.uniform(52, 70)
        apart = touch + rng.uniform(0.005, 0.08)
    else:
        angle = _BEARINGS[relation] + rng.uniform(-38, 38)
        apart = touch + between((0.005, 0.08), (0.1, 0.14))
    x, y, _ = state.middle(b)
    x, y = x + apart * math.cos(math.radians(angle)), y + apart * math.sin(math.radians(angle))
    state.position[a] = np.array([x, y, height + bodies[a].bottom])
