"""Bad props are refused in words, and the helpers for success mean what they say."""

import math
from dataclasses import replace

import pytest
import torch

from sims import rotations
from sims.mujoco.env import MujocoConfig
from sims.tasks.api import Part, Prop, Slide, World, inside, released, upright
from sims.tasks.cubes import Lift
from vla.config import build, dump
from vla.errors import HoneError

CUBE = Prop("cube", "box", (0.02, 0.02, 0.02), (1, 0, 0), 0.05, 0.04)
TUB = Prop("tub", "cylinder", (0.08, 0.02), (0, 0, 1), None, 0.09)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": "cilinder"}, "Did you mean 'cylinder'"),
        ({"shape": "mesh"}, "Prop.from_mesh"),
        ({"size": (0.02, -0.02, 0.02)}, "three half-lengths .* above 0"),
        ({"size": (0.02, math.nan, 0.02)}, "three half-lengths"),
        ({"size": (0.02, 0.02)}, "three half-lengths"),
        ({"size": 0.02}, "three half-lengths"),
        ({"size": (20, 20, 20)}, "divide millimetres by 1000"),
        ({"mass": -1}, "above 0"),
        ({"mass": 0}, "mass=None"),
        ({"mass": "0.1"}, "kilograms"),
        ({"mass": 50}, "mass=0.05"),
        ({"color": (255, 0, 0)}, "from 0 to 1"),
        ({"color": "red"}, "from 0 to 1"),
        ({"clearance": -0.1}, "clearance"),
        ({"friction": -1}, "friction"),
        ({"solid": False}, "fall through"),
        ({"name": "world"}, "Rename"),
        ({"parts": Part("box", (0.01,) * 3, (0, 0, 0))}, "tuple of Part"),
        ({"parts": (Part("box", (0.01, 0, 0.01), (0, 0, 0)),)}, "a part's size"),
        ({"parts": (Part("box", (0.01,) * 3, (0, 0)),)}, "a part's offset"),
        ({"slides": Slide("tub", (0, 0, 0), -0.1)}, "slides.travel"),
    ],
)
def test_a_bad_prop_is_refused_by_name(change, message):
    with pytest.raises(HoneError, match=f"Prop '(cube|world)': .*{message}"):
        replace(CUBE, **change)


@pytest.mark.parametrize(
    ("props", "message"),
    [
        ((CUBE, CUBE), "two props called 'cube'"),
        (CUBE, "tuple of Prop"),
        ((CUBE,), "no prop 'blue_cube'"),
    ],
)
def test_a_bad_list_of_props_is_refused(props, message):
    task = Lift()
    task.props = props
    with pytest.raises(HoneError, match=message):
        MujocoConfig([task], num_envs=1, cameras=()).build()


def test_a_prop_can_be_stored_in_a_config():
    assert build(Prop, dump(CUBE, Prop)) == CUBE


def test_success_helpers():
    cases = {
        "in the tub": (0.03, 0.025, 0, True),
        "beside it": (0.1, 0.02, 0, False),
        "on its rim": (0.05, 0.06, 0, False),
        "tilted in it": (0.0, 0.03, 0.5, True),
    }
    x, z, tilt, within = map(torch.tensor, zip(*cases.values(), strict=True))
    position, turn = torch.zeros(2, 4, 2, 3)
    position[:, 0, 0], position[:, 0, 2], position[:, 1, 2], turn[:, 0, 0] = x, z, 0.02, tilt
    velocity, touching = torch.zeros(4, 2, 6), torch.zeros(4, 2, dtype=torch.bool)
    velocity[1, 0, 0], touching[2, 0] = 0.1, True
    quaternion = rotations.from_rotvec(turn)
    world = World(("cube", "tub"), None, None, None, position, quaternion, velocity, touching)
    assert inside(world, CUBE, TUB).equal(within)
    assert upright(world, CUBE).tolist() == [True, True, True, False]
    assert released(world, CUBE).tolist() == [True, False, False, True]
