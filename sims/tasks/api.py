"""All that a tabletop task is written with."""

from sims.draws import Draws
from sims.tasks.handling import (
    Grasp,
    at_rest,
    command,
    grasp,
    inside,
    put_on,
    put_on_still,
    released,
    upright,
)
from sims.tasks.props import Part, Prop, Slide
from sims.tasks.task import Still, Task, World, scatter

__all__ = [
    "Draws",
    "Grasp",
    "Part",
    "Prop",
    "Slide",
    "Still",
    "Task",
    "World",
    "at_rest",
    "command",
    "grasp",
    "inside",
    "put_on",
    "put_on_still",
    "released",
    "scatter",
    "upright",
]
