"""A stage, the table of relations, and the reasons why a list of stages cannot be a task."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from sims.robots.arm import Patch
from sims.tasks import paraphrases, placing_conditions, sliding_conditions
from sims.tasks.conditions import OPENED, Condition, Lifted
from sims.tasks.outlines import outline
from sims.tasks.placing_conditions import Near, On, Placed
from sims.tasks.sliding_conditions import Open, PushedOnto, Slid
from sims.tasks.task import Prop
from vla.errors import HoneError, suggest

RELATIONS: dict[str, type[Condition]] = {
    "on": placing_conditions.On,
    "in": placing_conditions.In,
    "near": placing_conditions.Near,
    "left_of": placing_conditions.LeftOf,
    "right_of": placing_conditions.RightOf,
    "in_front_of": placing_conditions.InFrontOf,
    "behind": placing_conditions.Behind,
    "lifted": Lifted,
    "pushed_onto": sliding_conditions.PushedOnto,
    "open": sliding_conditions.Open,
    "closed": sliding_conditions.Closed,
}
_WIDEST = 0.035
"""The largest half-width, in metres, that the gripper closes around."""


@dataclass(frozen=True)
class Stage:
    relation: str
    """on, in, near, left_of, right_of, in_front_of, behind, lifted, pushed_onto, open or closed."""
    object: str
    """The name of what is moved."""
    target: str | None = None
    """The name of what it goes to. Lifted, open and closed have none."""

    def __post_init__(self) -> None:
        if self.relation not in RELATIONS:
            raise HoneError(
                f"There is no relation {self.relation!r}. {suggest(self.relation, RELATIONS)}"
            )
        if RELATIONS[self.relation].has_target and not self.target:
            raise HoneError(f"{self.object} {self.relation} what? Give the stage a target.")
        if self.target is not None and not RELATIONS[self.relation].has_target:
            raise HoneError(f"{self.relation} has no target. Leave out {self.target!r}.")

    @property
    def name(self) -> str:
        return "_".join(f"{self.object} {self.relation} {self.target or ''}".split())

    @property
    def instruction(self) -> str:
        return self.phrases()[0]

    def phrases(self) -> list[str]:
        """Its instruction, and the other bare ways to say it."""
        a, b = (name.replace("_", " ") for name in (self.object, self.target or ""))
        return [phrase.format(a=a, b=b) for phrase in RELATIONS[self.relation].phrases]

    def wordings(self) -> list[str]:
        return paraphrases.asked(("{own}",), own=self.phrases())


def find(name: str, props: Sequence[Prop]) -> Prop:
    for prop in props:
        if prop.name == name:
            return prop
    names = [prop.name for prop in props]
    raise HoneError(f"The scene has no {name!r}. {suggest(name, names)}")


def bind(
    stages: Sequence[Stage], props: tuple[Prop, ...], table: float, region: Patch
) -> list[Condition]:
    """Each stage as a condition on these props. Objects that share a target get a place each."""
    bound: list[Condition] = []
    for stage in stages:
        a, kind = find(stage.object, props), RELATIONS[stage.relation]
        housing = a.slides.within if a.slides else a.name
        b, others = find(stage.target or housing, props), tuple(p for p in props if p != a)
        bound.append(kind(a, b, table, kind.usual_distance, others, region, overhang=0.02))
    for target in props:
        sharing = [k for k, own in enumerate(bound) if isinstance(own, On) and own.b == target]
        widths = [outline(bound[k].a).length for k in sharing]
        pitch = 2 * max(widths, default=0) + (0.014 if target.slides else 0.01)
        for rank, k in enumerate(sharing):
            bound[k] = replace(bound[k], slot=((len(sharing) - 1) / 2 - rank) * pitch)
    return list(map(_shared, bound))


@lru_cache(maxsize=4096)
def _shared(condition: Condition) -> Condition:
    """One object for equal conditions, so that `World.once` serves all the tasks that have it."""
    return condition


def starts_open(stages: Sequence[Stage], drawer: str) -> bool:
    """A drawer starts shut, unless it is to be closed before it is ever opened."""
    return next((stage.relation for stage in stages if stage.object == drawer), "") == "closed"


def undone_by(stages: Sequence[Stage]) -> list[float]:
    """For each stage, the index of the first later one that moves its object, or infinity."""
    return [
        next((j for j in range(k + 1, len(stages)) if stages[j].object == own.object), math.inf)
        for k, own in enumerate(stages)
    ]


def check(
    stages: Sequence[Stage],
    bound: Sequence[Condition],
    first: int,
    avoid: Collection[str],
    containers: Collection[str],
) -> None:
    """Raise with the reason if a stage cannot be done, or judged. The `first` few are given."""
    for k, (stage, own) in enumerate(zip(stages, bound, strict=True)):
        reason = _unsuited(own, stage.relation, containers) or _misplaced(stages, bound, k, first)
        if not reason and k >= first:
            # Putting something near it is no touch, but on it or in it is.
            touched = (own.a.name, *([] if isinstance(own, Near | Slid) else [own.b.name]))
            if names := [name for name in touched if name in avoid]:
                reason = f"{names[0]} is also to be avoided. Take it out of avoid"
        if reason:
            raise HoneError(f"Cannot {stage.instruction}: {reason}.")


def _unsuited(own: Condition, relation: str, containers: Collection[str]) -> str | None:
    """Why these objects can never be in this relation."""
    a, b = own.a.name, own.b.name
    moved, target = outline(own.a), outline(own.b)
    if isinstance(own, Slid):
        return None if own.a.slides else f"{a} does not open or close"
    if own.a.mass is None or own.a.slides:
        return f"{a} cannot be moved" + (", only opened and closed" if own.a.slides else "")
    if own.has_target and a == b:
        return "an object cannot be its own target"
    if isinstance(own, PushedOnto):
        return f"{b} is not flat on the table. Use on" if own.b.solid else None
    if moved.width > _WIDEST:
        return f"{a} is too wide for the gripper. It can only be pushed onto a mat"
    if own.b.slides and relation != "in":
        return f"{b} slides, and objects only go in it. Name {own.b.slides.within} instead"
    if relation == "in" and not (target.depth or b in containers):
        return f"{b} is no container. Use on or, if it is hollow, list it in containers"
    if relation == "in" and moved.width >= target.width:
        return f"{a} does not fit in {b}"
    if own.b.slides and 2 * moved.half[2] > (target.depth or 0) + 0.006:
        return f"{a} is too tall for {b}"
    if isinstance(own, On) and own.slot:
        room = OPENED * own.b.slides.travel / 2 - moved.length if own.b.slides else own.leeway[0]
        if abs(own.slot) > room - 0.005:
            return f"{b} has no room for so many objects"
    return None


def _misplaced(
    stages: Sequence[Stage], bound: Sequence[Condition], k: int, first: int
) -> str | None:
    """Why stage `k` cannot come where it does."""
    stage, own, ends = stages[k], bound[k], undone_by(stages)
    standing = [j for j in range(k) if ends[j] >= k]
    if stage in [stages[j] for j in standing]:
        return "an earlier stage has done that. Leave one out"
    if isinstance(own, Lifted) and (k < len(stages) - 1 or k < first):
        return "the hand would have to let go, so only the last stage may lift. Leave it out"
    for j in standing:
        if (
            isinstance(own, PushedOnto)
            and bound[j].b == own.b
            and isinstance(bound[j], On | PushedOnto)
        ):
            return f"{bound[j].a.name} is in the way on {own.b.name}"
        depends = bound[j].has_target and bound[j].b == own.a and not isinstance(own, Slid)
        if depends and (j >= first or isinstance(bound[j], On)):
            return f"that would undo '{stages[j].instruction}'. Change their order"
    for drawer in _drawers(bound, k) if k >= first else ():
        moves = [earlier.relation == "open" for earlier in stages[:k] if earlier.object == drawer]
        if not (moves[-1] if moves else starts_open(stages, drawer)):
            return f"{drawer} is closed then. Open it in an earlier stage, or under initially"
    if k >= first and ends[k] < len(stages):
        between = range(k + 1, int(ends[k]))
        if not (isinstance(own, Open) and any(own.a.name in _drawers(bound, j) for j in between)):
            return (
                f"'{stages[int(ends[k])].instruction}' undoes it, and then nothing shows that it "
                "was done. Leave it out"
            )
    return None


def _drawers(bound: Sequence[Condition], k: int) -> list[str]:
    """The drawers that stage `k` takes its object from, or puts it in."""
    own = bound[k]
    moves = [earlier for earlier in bound[: k + 1] if earlier.a == own.a][-2:]
    return [move.b.name for move in moves if isinstance(move, Placed) and move.b.slides]
