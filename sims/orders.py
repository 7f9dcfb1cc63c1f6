"""`sim=orders`: tasks of four and five stages in many orders, of which some are held out.

Each puts one cube away in the drawer and another on a plate, and the longer ones stack the third on
that. An order is a way to interleave those two jobs. A stage that is done out of turn fails.
"""

from dataclasses import dataclass, field, replace
from itertools import combinations, permutations, product
from typing import Literal

from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from sims.tasks.staged import Stage, StagedTask
from sims.tasks.task import Task

Split = Literal["train", "unseen_orders"]
_CUBES, _PLATES = ("red_cube", "green_cube", "blue_cube"), ("yellow_plate", "white_plate")
_CASTS = [(*cubes, plate) for plate, cubes in product(_PLATES, permutations(_CUBES))]
_PER_ORDER = {"train": 6, "unseen_orders": 3}
"""Tasks of each order. They differ in which object plays which part, and with six each cube plays
each: the vision has to have seen every cube hidden in the drawer."""


def suite(split: Split = "train") -> list[StagedTask]:
    """Every third order is held out, from the second on: five of the fourteen."""
    orders = [places for size in (1, 2) for places in combinations(range(3 + size), size)]
    chosen = [own for n, own in enumerate(orders) if (n % 3 == 1) == (split == "unseen_orders")]
    places = (own for own in chosen for _ in range(_PER_ORDER[split]))
    return [_task(own, *_CASTS[5 * n % len(_CASTS)]) for n, own in enumerate(places)]


def _task(places: tuple[int, ...], away: str, base: str, top: str, plate: str) -> StagedTask:
    """`places` are those of the stages that are not the drawer's."""
    drawer = iter([Stage("open", "drawer"), Stage("in", away, "drawer"), Stage("closed", "drawer")])
    tower = iter([Stage("on", base, plate), Stage("on", top, base)])
    stages = tuple(next(tower if n in places else drawer) for n in range(3 + len(places)))
    return StagedTask(stages=stages, objects=(*_CUBES, *_PLATES, "drawer"), ordered=True)


@dataclass
class OrdersConfig(MujocoConfig):
    tasks: list[Task] = field(default_factory=lambda: [*suite()])
    """The tasks that are trained on."""

    def splits(self) -> dict[str, EnvConfig]:
        """Those of the held-out tasks whose stages `tasks` have, but in no such order."""
        trained = [task for task in self.tasks if isinstance(task, StagedTask)]
        orders, stages = {t.skill_key for t in trained}, {s for t in trained for s in t.stages}
        unseen: list[Task] = [
            task
            for task in suite("unseen_orders")
            if task.skill_key not in orders and stages.issuperset(task.stages)
        ]
        return {"unseen_orders": replace(self, tasks=unseen)} if unseen else {}
