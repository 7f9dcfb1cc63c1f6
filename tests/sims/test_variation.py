"""Domain randomisation and the held-out shifts, in the real simulator."""

from dataclasses import fields

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from algos.shifts import Shifts
from sims import rotations
from sims.control import Delay
from sims.draws import Draws
from sims.initial_state import DISTRACTORS
from sims.mujoco.env import MujocoConfig
from sims.tasks import suites
from sims.tasks.drawer import OpenDrawer
from sims.tasks.pick_place import CUBES, PickPlace
from sims.variation import Randomization, draw_variation
from tests.toys import point_policy
from vla.data.start import Start
from vla.errors import HoneError

ALL = Randomization(0.4, 0.4, 0.08, 1.0, 0.02, 0.03, 3.0, 1.4, 0.15, gain=1.5)
FELT = ("mass", "friction", "latency", "gain")
STARTS = held_out([PickPlace()], 6, 0)


def built(count=6, tasks=None, **settings):
    return MujocoConfig(tasks or [PickPlace()], num_envs=count, **settings).build()


def first_frame_and_last_poses(env, starts=STARTS):
    env.reset(starts)
    frame = env.observe().images["front"]
    for _ in range(10):
        env.step(env.expert()[:, None])
    return frame, env.reading.world.position


@pytest.fixture(scope="module")
def nominal():
    with built() as env:
        return first_frame_and_last_poses(env)


@pytest.mark.parametrize("name", sorted(ALL.varied()))
def test_each_setting_changes_the_images_or_the_motion_and_not_both(nominal, name):
    with built(randomization=Randomization(**{name: getattr(ALL, name)})) as env:
        varied = first_frame_and_last_poses(env)
    seen, felt = ((a != b).flatten(1).any(1) for a, b in zip(varied, nominal, strict=True))
    assert (felt if name in FELT else seen).sum() >= 5
    assert not (seen if name in FELT else felt).any()


def test_every_other_setting_is_tried_and_the_least_latency_is_a_floor():
    assert {field.name for field in fields(Randomization)} - ALL.varied() == {"least_latency"}
    config = Randomization(latency=0.15, least_latency=0.1)
    latency = draw_variation(config, None, Draws((n,) for n in range(200)), 1, 1).latency
    assert 0.1 <= latency.min() < 0.105
    assert 0.145 < latency.max() <= 0.15


def test_a_start_has_the_same_world_in_any_env_and_after_any_other():
    with built(randomization=ALL) as env:
        forwards = first_frame_and_last_poses(env)
        backwards = first_frame_and_last_poses(env, STARTS[::-1])
    assert_close([part.flip(0) for part in backwards], list(forwards), atol=1e-6, rtol=0)


def test_a_cube_slides_as_far_as_its_own_friction_and_falls_as_any_mass_does():
    """Thrown at v along the table, it stops after v squared / 2 mu g."""
    config = Randomization(mass=10, friction=2)
    layout = ((0.4, -0.3, 0.02, 1, 0, 0, 0), *((0.0, 1 + i, 0.3, 1, 0, 0, 0) for i in range(4)))
    task = PickPlace()
    task.props = tuple(type(p)(**vars(p) | {"friction": 0.25}) for p in task.props)
    with built(tasks=[task], randomization=config, cameras=()) as env:
        env.reset([Start(task.name, seed, layout=layout) for seed in range(6)])
        batch = env.physics._batch
        friction = torch.tensor(batch.expand("geom_friction")[:, -5, 0]).float()
        batch.qvel[:, 9] = 0.8
        env.step(torch.zeros(6, 1, 4))
        heights = env.reading.world.position[:, 1, 2]
        env.step(torch.zeros(6, 8, 4))
        slid = env.reading.world.position[:, 0, 0] - 0.4
    assert friction.max() > 1.5 * friction.min()
    assert_close(slid, 0.8**2 / (2 * 9.81 * friction), rtol=0.1, atol=0)
    assert_close(heights, torch.full((6,), 0.3 - 9.81 * 0.1 * 0.11 / 2), atol=1e-4, rtol=0)


def test_labels_follow_the_cameras():
    config = Randomization(camera_move=0.1, camera_turn=0.15)
    with built(24, randomization=config) as env:
        scenes = env.scenes(held_out(env.tasks, 24, 0))
    pixels = scenes.pixels["front"][:, 0, 0]
    inside = (pixels.abs() < 1).all(-1)
    column, row = ((pixels[inside] + 1) * 32).long().T
    seen = scenes.images["front"][inside][torch.arange(len(row)), row, column].float()
    red = torch.cosine_similarity(seen, torch.tensor(CUBES["red"].color), dim=-1) > 0.98
    assert red.sum() > 0.6 * len(red) > 10  # The hand hides some.


@pytest.mark.parametrize(
    ("seconds", "arrivals"),
    [(0.0, [1, 2, 3]), (0.1, [0, 1, 2]), (0.025, [0.75, 1.75, 2.75]), (0.15, [0, 0.5, 1.5])],
)
def test_commands_arrive_as_late_as_the_latency(seconds, arrivals):
    delay = Delay(1, 0.2, 10, torch.device("cpu"))
    delay(torch.full((1, 7), 99.0))  # Of an earlier episode.
    delay.begin(torch.tensor([0]), torch.tensor([seconds]), torch.zeros(1))
    got = [delay(torch.full((1, 7), float(sent)))[0, 0].item() for sent in (1, 2, 3)]
    assert got == pytest.approx(arrivals)


@given(st.integers(0, 2**62), st.sampled_from([Randomization(), ALL, Randomization(1, 0.6)]))
def test_a_shift_lies_beyond_all_that_training_draws(seed, config):
    axes = {"camera": ("camera_move", "camera_turn"), "light": ("light_turn",)}
    for shift, names in axes.items():
        usual, held = (draw_variation(config, s, Draws([(seed,)]), 5, 2) for s in (None, shift))
        for name in names:
            most = getattr(config, name)
            assert getattr(usual, name).norm(dim=-1).max() <= most + 1e-6
            assert getattr(held, name).norm(dim=-1).min() >= max(most, 0.02) - 1e-6
        assert_close(held.mass, usual.mass)
    assert (usual.mass.exp() <= config.mass + 1e-5).all()


def test_the_layout_shift_puts_something_named_where_training_never_does():
    tasks = suites.everything()[5:]
    with built(24, tasks, shift="layout", cameras=()) as env:
        env.reset(starts := held_out(tasks, 24, 0))
        for row in range(24):
            task = tasks[row % len(tasks)]
            named, (low, high) = (
                task.targets(env.reading.world)[row, :, :2],
                torch.tensor(task.region),
            )
            assert ((named < low) | (named > high)).any()
        assert roll_out(env, ExpertActor(env), starts).outcome["success"].sum() >= 22


def test_no_shifted_cabinet_stands_where_training_has_one():
    with built(200, [OpenDrawer()], shift="layout", cameras=()) as env:
        env.reset(held_out(env.tasks, 200, 0))
        x, y, _ = env.reading.world.position[:, 1].T
        knob = env.reading.world.position[:, 0, 1]
    assert ((x < 0.341) | (y.abs() > 0.22) | (knob.abs() > 0.24)).all()


def test_a_task_that_ignores_its_region_has_every_shift_but_layout(capsys):
    class Fixed(PickPlace):
        def layout(self, draws):
            return PickPlace().layout(Draws([(0,)] * len(draws)))

    config = MujocoConfig([Fixed(max_steps=2)], num_envs=1, cameras=())
    with config.build() as env:
        results = Shifts(config, env, 1).evaluate(point_policy(spec=env.spec), 1, 0)
    assert list(results) == ["distractors", "camera", "light", "wording"]
    assert "The layout shift is left out" in capsys.readouterr().err
    with pytest.raises(HoneError, match="one at a time"):
        Shifts(config.shifted()["light"], env, 1)


def test_distractors_join_the_same_layout_and_keep_clear_of_it():
    with built(cameras=()) as plain, built(shift="distractors", cameras=()) as env:
        plain.reset(STARTS)
        env.reset(STARTS)
        own, extra = env.reading.world.position.split([5, len(DISTRACTORS)], 1)
        assert torch.equal(own, plain.reading.world.position)
    assert torch.cdist(own[..., :2], extra[..., :2]).min() >= 0.075
    assert (extra[..., 0] - 0.5).abs().max() < 0.2


def test_a_vector_turns_as_its_quaternion_says():
    quarter = rotations.from_yaw(torch.tensor(torch.pi / 2))
    assert_close(rotations.rotate(quarter, torch.tensor([1.0, 0, 2])), torch.tensor([0.0, 1, 2]))


def test_a_policy_that_fails_is_not_taken_for_a_shift_that_is_left_out(monkeypatch, capsys):
    def dead(*_):
        raise HoneError("The server has gone.")

    monkeypatch.setattr("algos.shifts.evaluate", dead)
    config = MujocoConfig([PickPlace()], num_envs=1, cameras=())
    with config.build() as env, pytest.raises(HoneError, match="has gone"):
        Shifts(config, env, 1).evaluate(point_policy(spec=env.spec), 1, 0)
    assert "left out" not in capsys.readouterr().err
