"""The built-in scenes of staged tasks."""

from sims.tasks.pick_place import CUBES, PLATES
from sims.tasks.push import MAT, PUCK
from sims.tasks.task import Part, Prop, Slide

_WOOD = (0.85, 0.72, 0.52)
TRAY = Prop(
    "tray",
    "box",
    (0.057, 0.057, 0.002),
    (0.0, 0.55, 0.55),
    mass=None,
    clearance=0.097,
    parts=(
        *(Part("box", (0.002, 0.057, 0.012), (x, 0.0, 0.014)) for x in (-0.055, 0.055)),
        *(Part("box", (0.057, 0.002, 0.012), (0.0, y, 0.014)) for y in (-0.055, 0.055)),
    ),
)
CABINET = Prop(
    "cabinet",
    "box",
    (0.075, 0.07, 0.001),
    (0.2, 0.3, 0.32),
    mass=None,
    clearance=0.095,
    parts=(
        Part("box", (0.075, 0.07, 0.002), (0.0, 0.0, 0.052)),
        Part("box", (0.002, 0.07, 0.025), (-0.073, 0.0, 0.025)),
        *(Part("box", (0.075, 0.002, 0.025), (0.0, y, 0.025)) for y in (-0.068, 0.068)),
    ),
)
DRAWER = Prop(
    "drawer",
    "cylinder",  # The knob. The rest lies behind it.
    (0.014, 0.014),
    (0.9, 0.1, 0.7),
    mass=0.25,
    clearance=0.075,
    parts=(
        Part("box", (0.018, 0.004, 0.004), (-0.02, 0.0, 0.0), _WOOD),
        Part("box", (0.003, 0.066, 0.018), (-0.041, 0.0, -0.005), _WOOD),
        Part("box", (0.07, 0.064, 0.002), (-0.114, 0.0, -0.023), _WOOD),
        Part("box", (0.002, 0.064, 0.013), (-0.182, 0.0, -0.008), _WOOD),
        *(Part("box", (0.07, 0.002, 0.013), (-0.114, y, -0.008), _WOOD) for y in (-0.062, 0.062)),
    ),
    slides=Slide("cabinet", shut=(0.12, 0.0, 0.026), travel=0.13),
)
"""Larger than that of `OpenDrawer`: it takes two cubes, from above."""

SCENES = {
    "tabletop": (*CUBES.values(), *PLATES.values(), TRAY, DRAWER, CABINET),
    "pushing": (PUCK, MAT, *CUBES.values()),
}
