"""Our tasks by name."""

from sims.tasks import pick_place
from sims.tasks.cubes import Lift, Stack
from sims.tasks.drawer import OpenDrawer
from sims.tasks.peg import InsertPeg
from sims.tasks.push import Push
from sims.tasks.task import Task


def multitask() -> list[Task]:
    """All that need no turning of the hand."""
    return [*pick_place.suite(), Lift(), Push(), Stack(), OpenDrawer()]


def everything() -> list[Task]:
    return [*multitask(), InsertPeg()]
