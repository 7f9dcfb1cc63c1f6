from dataclasses import replace
from itertools import permutations

import pytest
import torch

from algos.defaults import option, sim_defaults
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims.draws import Draws
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import PickPlace
from sims.tasks.staged import RELATIONS, Stage, StagedTask
from sims.tasks.task import Prop, Task, World
from vla.config import build, dump
from vla.data.start import Exercise, Start
from vla.errors import HoneError

CHAIN = "open drawer, in red_cube drawer, closed drawer"
SOLVABLE = [
    ("open drawer, in red_cube drawer, in blue_cube drawer, closed drawer", {}),
    ("on red_cube white_plate, on blue_cube white_plate", {"avoid": ("green_cube",)}),
    ("in red_cube tray, near blue_cube tray, lifted green_cube", {}),
    ("on red_cube blue_cube, on green_cube red_cube", {}),
    ("left_of red_cube blue_cube, right_of green_cube white_plate", {}),
    ("in_front_of red_cube blue_cube, behind green_cube yellow_plate", {}),
    ("pushed_onto puck mat, on red_cube blue_cube", {"scene": "pushing"}),
    ("open drawer, on red_cube cabinet", {"initially": (Stage("in", "red_cube", "drawer"),)}),
]


def staged(text, **settings):
    return StagedTask(stages=tuple(Stage(*own.split()) for own in text.split(",")), **settings)


def simulator(*tasks, count=8, **settings):
    return MujocoConfig(tasks=list(tasks), num_envs=count, cameras=(), **settings).build()


def demonstrated(env, **settings):
    tasks = [env.tasks[n % len(env.tasks)].name for n in range(env.num_envs)]
    starts = [Start(task, n, **settings) for n, task in enumerate(tasks)]
    return roll_out(env, ExpertActor(env), starts)


def at_rest(task, poses):
    return World.at_rest(tuple(prop.name for prop in task.props), poses)


def layouts(task, count=16):
    return task.layout(Draws((seed,) for seed in range(count)))


def moved(task, poses, name, to, offset):
    names, poses = [prop.name for prop in task.props], poses.clone()
    poses[:, names.index(name), :3] = poses[:, names.index(to), :3] + torch.tensor(offset)
    return at_rest(task, poses)


@pytest.fixture(scope="module")
def chain():
    return build(MujocoConfig, option("tasks", "drawer_chain")).tasks[0]


def test_every_relation_is_among_those_that_the_expert_is_tried_on():
    assert {s.relation for text, own in SOLVABLE for s in staged(text, **own).stages} == {
        *RELATIONS
    }


@pytest.mark.parametrize(("text", "settings"), SOLVABLE)
def test_the_expert_does_the_stages_in_order(text, settings):
    task = staged(text, ordered=True, **settings)
    outcome = demonstrated(simulator(task)).outcome
    assert outcome["success"].all()
    for stages in outcome["stages"]:
        assert stages.unique().tolist() == list(range(len(task.stages) + 1))


def test_the_expert_chains_stages_in_any_order():
    stages = ("on red_cube white_plate", "in blue_cube tray", "open drawer")
    env = simulator(*(staged(",".join(order)) for order in permutations(stages)), count=12)
    assert demonstrated(env).outcome["success"].all()


def test_the_expert_takes_over_after_random_moves(chain):
    env = simulator(replace(chain, max_steps=160), count=16)
    env.reset([Start(chain.name, n) for n in range(16)])
    generator, success = torch.Generator().manual_seed(0), torch.zeros(16, dtype=torch.bool)
    for step in range(env.max_steps):
        wild = torch.rand(16, 4, generator=generator) * torch.tensor([0.05, 0.05, 0.05, 1])
        wild[:, :3] -= 0.025
        lost = (step - 2 * torch.arange(16) - 6) // 6 == 0
        success |= env.step(torch.where(lost[:, None], wild, env.expert())[:, None]).success[:, 0]
    assert success.sum() >= 15


@pytest.mark.parametrize(("text", "settings"), SOLVABLE[:2] + SOLVABLE[3:])
def test_the_scene_after_k_stages_has_completed_just_those(text, settings):
    task = staged(text, **settings)
    first, count = layouts(task), len(task.stages)
    for k in range(count + 1):
        world = at_rest(task, task.after(first, k))
        assert task.completed(world).tolist() == [k] * len(first)
        assert task.success(world).tolist() == [k == count] * len(first)
        assert ((task.progress(world) * count + 1e-4).floor() == k).all()


def test_a_layout_depends_on_its_own_seed_alone():
    task = staged(SOLVABLE[4][0])
    assert layouts(task)[5].equal(task.layout(Draws([(5,)]))[0])


@pytest.mark.parametrize(
    ("text", "offset", "holds"),
    [
        ("left_of red_cube blue_cube", (0.0, -0.08, 0.0), True),
        ("left_of red_cube blue_cube", (0.0, 0.08, 0.0), False),
        ("left_of red_cube blue_cube", (0.07, -0.06, 0.0), False),
        ("left_of red_cube blue_cube", (0.0, -0.14, 0.0), False),
        ("right_of red_cube blue_cube", (0.0, 0.08, 0.0), True),
        ("in_front_of red_cube blue_cube", (0.08, 0.0, 0.0), True),
        ("behind red_cube blue_cube", (-0.08, 0.0, 0.0), True),
        ("near red_cube blue_cube", (0.06, 0.06, 0.0), True),
        ("near red_cube blue_cube", (0.0, 0.0, 0.04), False),
        ("on red_cube blue_cube", (0.01, 0.0, 0.04), True),
        ("on red_cube blue_cube", (0.03, 0.0, 0.04), False),
        ("on red_cube blue_cube", (0.0, 0.0, 0.06), False),
        ("on red_cube cabinet", (0.0, 0.0, 0.074), True),
        ("on red_cube cabinet", (0.0, 0.0, 0.025), False),
        ("in red_cube tray", (0.02, 0.0, 0.022), True),
        ("in red_cube tray", (0.0, 0.0, 0.046), False),
    ],
)
def test_relations_mean_what_they_say(text, offset, holds):
    task = staged(text)
    world = moved(task, layouts(task, 4), "red_cube", task.stages[0].target, offset)
    assert task.success(world).tolist() == [holds] * 4


def test_success_needs_the_objects_at_rest_and_let_go(chain):
    poses = chain.after(layouts(chain, 2), 3)
    riding, held = at_rest(chain, poses), at_rest(chain, poses)
    riding.velocity[:, 0, 0], held.touching[:, 0] = 0.05, True
    assert chain.completed(riding).tolist() == [3, 3]
    assert not chain.success(riding).any()
    assert not chain.success(held).any()


def test_a_subtask_starts_with_the_earlier_stages_done(chain):
    parts = [chain.subtask(k) for k in range(3)]
    assert [part.instruction for part in parts] == [stage.instruction for stage in chain.stages]
    for k, part in enumerate(parts):
        assert chain.completed(at_rest(chain, layouts(part))).unique().tolist() == [k]
    outcome = demonstrated(simulator(*parts, count=9)).outcome
    assert outcome["success"].all()
    assert not outcome["stages"][:, 0].any()


def test_episodes_have_the_stage_before_each_action_and_other_tasks_none(chain):
    for episode in demonstrated(simulator(chain, count=2)).episodes():
        stage = episode.extras["stage"]
        assert (len(stage), stage[0]) == (len(episode), 0)
        texts = chain.subtask_instructions(stage.tolist())
        assert list(dict.fromkeys(texts)) == list(chain.stage_instructions)
    assert not demonstrated(simulator(PickPlace(), count=1)).episodes()[0].extras


def test_the_dense_reward_sums_to_the_change_in_progress(chain):
    env = simulator(chain, dense_reward=2.0)
    env.reset([Start(chain.name, n) for n in range(8)])
    before = chain.progress(env.reading.world)
    rollout = demonstrated(env)
    assert rollout.returns == pytest.approx(1 + 2 * (1 - before), abs=1e-5)
    rewards = rollout.outcome["rewards"]
    assert (rewards > 0).sum() > 3 * (rewards < 0).sum()
    assert demonstrated(simulator(chain)).returns.tolist() == [1] * 8
    with pytest.raises(HoneError, match="needs a staged task"):
        MujocoConfig(dense_reward=1)


@pytest.mark.parametrize(
    "task",
    [
        staged("on red_cube white_plate", avoid=("blue_cube",)),
        staged("on red_cube white_plate, on blue_cube yellow_plate", ordered=True),
    ],
)
def test_a_failure_ends_the_episode_and_gives_back_the_dense_reward(task):
    env, wrong = simulator(task, count=4, dense_reward=1.0), staged("on blue_cube yellow_plate")
    env.reset([Start(task.name, n) for n in range(4)])
    before, steps = task.progress(env.reading.world), []
    for _ in range(40):
        steps.append(env.step(env.controller.narrow(wrong.expert(env.reading.world))[:, None]))
    assert sum(step.terminated[:, 0] for step in steps).tolist() == [1] * 4
    assert not any(step.success.any() or step.truncated.any() for step in steps)
    assert not steps[-1].ran.any()
    assert sum(step.reward[:, 0] for step in steps) == pytest.approx(-before, abs=1e-5)


@pytest.mark.parametrize(("first", "last"), [(0, 2), (1, 3), (2, 3)])
def test_an_exercise_starts_and_ends_where_it_says(chain, first, last):
    env = simulator(chain, count=4)
    outcome = demonstrated(env, exercise=Exercise(first, last, False, True, 0.5)).outcome
    assert outcome["success"].all()
    assert outcome["stages"][:, [0, -1]].tolist() == [[first, last]] * 4
    assert outcome["rewards"].sum(1).tolist() == [last - first] * 4
    world = env.reading.world
    assert (world.positions(*chain.distractors).norm(dim=-1) > 2).all()
    assert demonstrated(env).returns.tolist() == [1] * 4


def test_an_exercises_scene_is_easier_as_asked(chain):
    def targets(**settings):
        poses = chain.exercise_layout(Draws((n,) for n in range(32)), Exercise(0, 1, **settings))
        return chain.targets(at_rest(chain, poses))

    usual = targets()
    assert targets(close_together=True).var(1).sum() < 0.8 * usual.var(1).sum()
    assert (targets(head_start=0.5) - usual)[:, 0].norm(dim=-1) == pytest.approx(0.065, abs=1e-5)


def test_stills_show_every_stage(chain):
    still = chain.still(Draws((n,) for n in range(256)))
    assert chain.completed(at_rest(chain, still.poses)).unique().tolist() == [0, 1, 2, 3]


def test_props_of_ones_own_on_a_raised_table():
    jar = Prop("jar", "cylinder", (0.02, 0.02, 0.03), (1, 0, 0), 0.1, 0.045)
    bin_ = Prop("bin", "box", (0.06, 0.06, 0.02), (0, 1, 0), None, 0.09)
    task = staged("in jar bin", scene_props=(jar, bin_), containers=("bin",), table=0.1)
    assert layouts(task)[0, :, 2].tolist() == pytest.approx([0.13, 0.12])
    assert task.success(at_rest(task, task.after(layouts(task), 1))).all()
    assert build(Task, dump(task, Task)) == task


@pytest.mark.parametrize(
    "text", ["on it mat", "near it mat", "left_of it mat", "pushed_onto it mat"]
)
@pytest.mark.parametrize(("shape", "counts"), [("cylinder", False), ("box", True)])
def test_an_object_that_has_toppled_is_not_in_place_unless_it_is_a_cube(text, shape, counts):
    it = Prop("it", shape, (0.02, 0.02, 0.02), (1, 0, 0), 0.1, 0.045)
    mat = Prop("mat", "cylinder", (0.06, 5e-4), (0, 1, 0), None, 0.065, solid=False)
    task = staged(text, scene_props=(it, mat))
    poses = task.after(layouts(task), 1)
    assert task.success(at_rest(task, poses)).all()
    poses[:, 0, 3:] = torch.tensor([0.5**0.5, 0.5**0.5, 0, 0])
    assert task.success(at_rest(task, poses)).tolist() == [counts] * len(poses)


def test_the_compact_policy_looks_for_all_that_the_stages_name(chain):
    assert [prop.name for prop in chain.named] == ["drawer", "cabinet", "red_cube"]
    defaults = sim_defaults({"sim": option("tasks", "drawer_chain")})
    backbone = defaults["policy"]["backbone"]
    assert defaults["imitation"]["demos_per_task"] == 100
    assert (backbone["things"], backbone["all_pairs"]) == (3, True)
    assert sim_defaults({}).keys() == {"algo"}


@pytest.mark.parametrize(
    ("text", "settings", "reason"),
    [
        ("on red_cub tray", {}, "no 'red_cub'. Did you mean 'red_cube'"),
        ("under red_cube tray", {}, "no relation 'under'"),
        ("on red_cube", {}, "Give the stage a target"),
        ("lifted red_cube tray", {}, "has no target"),
        ("lifted white_plate", {}, "white_plate cannot be moved"),
        ("lifted puck", {"scene": "pushing"}, "too wide"),
        ("open tray", {}, "does not open"),
        ("on red_cube red_cube", {}, "its own target"),
        ("in red_cube white_plate", {}, "no container"),
        ("in red_cube drawer", {}, "drawer is closed then"),
        ("closed drawer, in red_cube drawer", {}, "drawer is closed then"),
        ("pushed_onto red_cube white_plate", {}, "not flat"),
        ("lifted red_cube", {"avoid": ("red_cube",)}, "also to be avoided"),
        ("lifted red_cube, on red_cube tray", {}, "only the last stage may lift"),
        ("open drawer, closed drawer", {}, "nothing shows that it was done"),
        ("on red_cube tray, on red_cube white_plate", {}, "nothing shows"),
        ("on red_cube blue_cube, in blue_cube tray", {}, "would undo"),
        ("on red_cube blue_cube, on green_cube blue_cube", {}, "no room"),
        ("lifted red_cube", {"objects": ("blue_cube",)}, "no 'red_cube'"),
        ("lifted red_cube", {"scene": "kitchen"}, "no scene 'kitchen'"),
        ("lifted red_cube", {"only": 1}, "only must be from 0 to 0"),
    ],
)
def test_a_task_that_cannot_be_is_refused_with_the_reason(text, settings, reason):
    with pytest.raises(HoneError, match=reason):
        staged(text, **settings)


def test_a_task_with_no_room_is_refused_when_its_simulator_is_built():
    with pytest.raises(HoneError, match="leaves room for every stage"):
        simulator(staged("behind red_cube cabinet", objects=("red_cube", "drawer")))
