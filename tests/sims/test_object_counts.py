"""Tasks that name different numbers of objects share a run."""

from dataclasses import dataclass

import pytest
import torch
from torch.testing import assert_close

from algos.optim import unfrozen
from algos.supervised.grounding import GroundingConfig, grounding_learner
from sims.mujoco.env import MujocoConfig
from sims.tasks.cubes import Lift
from sims.tasks.pick_place import CUBES, PickPlace
from vla.backbones.compact import CompactConfig
from vla.data.start import Start
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.observation import ABSENT


@dataclass
class Names(Lift):
    count: int = 1

    @property
    def name(self):
        return f"names_{self.count}"

    def targets(self, world):
        return world.positions(*list(CUBES.values())[::-1][: self.count])

    def headings(self, world):
        return torch.ones(len(world.position), self.count)


def build(*tasks, **settings):
    return MujocoConfig(list(tasks), num_envs=6, image_size=32, **settings).build()


def starts(env):
    return [Start(env.tasks[seed % len(env.tasks)].name, seed) for seed in range(env.num_envs)]


@pytest.fixture(scope="module")
def mixed():
    with build(Names(count=1), Names(count=2), Names(count=3)) as env:
        yield env


@pytest.mark.parametrize("count", [1, 2])
def test_the_privileged_state_is_a_tasks_own_with_zeros_for_the_rest(mixed, count):
    same = [Start(f"names_{count}", seed) for seed in range(6)]
    with build(Names(count=count), cameras=()) as alone:
        alone.reset(same)
        own = alone.privileged()
    mixed.reset(same)
    padded = mixed.privileged()
    # Two scales, each of three gaps from the tool and two between the objects.
    gaps, kept = padded[:, :30].unflatten(1, (2, 5, 3)), [*range(count), *range(3, 2 + count)]
    assert_close(torch.cat([gaps[:, :, kept].flatten(1), padded[:, 30:]], 1), own)
    assert not gaps[:, :, [k for k in range(5) if k not in kept]].any()


def test_what_a_task_does_not_name_is_labelled_absent_and_out_of_view(mixed):
    scenes = mixed.scenes(starts(mixed))
    named = torch.ones(3, 3).tril().bool()
    assert ((scenes.offsets.norm(dim=-1) < ABSENT) == named).all()
    assert (scenes.pixels["front"][:, ~named].abs() > 1).all()
    assert (scenes.headings == named).all()


@pytest.mark.parametrize("things", [3, 4])
def test_the_compact_policy_is_trained_on_the_last_object_again_for_each_spare_query(mixed, things):
    scenes = mixed.scenes(starts(mixed))
    locator = ModularConfig(CompactConfig(things=things)).build(mixed.spec).grounder()
    taught = locator.prepare(scenes)
    for task, slots in enumerate([[0, 0, 0, 0], [0, 1, 1, 1], [0, 1, 2, 2]]):
        assert_close(taught.offsets[:, task], scenes.offsets[:, task, slots[:things]])
        assert_close(
            taught.pixels["wrist"][:, task], scenes.pixels["wrist"][:, task, slots[:things]]
        )


@pytest.mark.parametrize("tasks", [[Names()], [Names(), PickPlace()]], ids=["one", "one and two"])
def test_the_default_policy_is_grounded_with_no_count_given(tasks):
    with build(*tasks) as env:
        grounder = ModularConfig().build(env.spec).grounder()
        with unfrozen(grounder):
            learner = grounding_learner(grounder, env, GroundingConfig(40, 12, scenes=12), 0)
            errors = [learner.update(step)["error_mm"] for step in range(40)]
    assert errors[-1] < 0.8 * errors[0] < 500


def test_more_objects_than_the_policy_looks_for_name_the_key(mixed):
    grounder = ModularConfig().build(mixed.spec).grounder()
    with pytest.raises(HoneError, match=r"Set policy.backbone.things=3"):
        grounding_learner(grounder, mixed, GroundingConfig(scenes=6), 0)


def test_targets_of_the_wrong_shape_are_explained():
    class Flat(Lift):
        def targets(self, world):
            return world.position[:, 0]

    with pytest.raises(HoneError, match=r"must be \[envs, objects, 3\], not \[6, 3\]"):
        build(Flat(), cameras=())
