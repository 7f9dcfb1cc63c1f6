import importlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from algos.evaluation import held_out
from algos.optim import seeded, unfrozen
from algos.planning.instructions import TaggingObjective, subtasks_of_tasks, vocabulary
from algos.planning.rewards import PlannerReward, TurnRewards
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import Keep, roll_out
from algos.supervised.trainer import FitConfig, SupervisedLearner, fit
from sims.orders import OrdersConfig, suite
from sims.subtasks import SubtaskConfig
from tests.commands import ROOT
from tests.episodes import made_up
from vla.planning.tagger import SubtaskTagger


def plan_of(task):
    return [stage.instruction for stage in task.stages]


def test_turns_earn_for_new_subgoals_and_success_and_lose_for_the_wrong_subtask():
    """Turns of two steps. The first stage is undone in the third turn, and done again."""
    episode = replace(
        made_up(0, 10),
        subtasks=((0, "b"), (2, "a"), (6, "b")),
        extras={"stage": np.array([0, 0, 0, 1, 1, 0, 0, 1, 1, 1])},
    )
    reward = PlannerReward(TurnRewards(), {episode.task: ["a", "b"]}, 2)
    won, lost = reward([episode, replace(episode, success=False)])
    assert won.rewards.tolist() == [-0.5, 0, 1, 0, 0, 0, 0, 0, 0, 4]
    assert lost.rewards.tolist() == [-0.5, 0, 1, 0, 0, 0, 0, 0, 0, 0]


def test_held_out_orders_are_never_trained_on_though_their_stages_are():
    sim = OrdersConfig()
    unseen = sim.splits()["unseen_orders"].tasks
    assert [task.name for task in unseen] == [task.name for task in suite("unseen_orders")]
    orders = [{task.skill_key for task in tasks} for tasks in (sim.tasks, unseen)]
    assert (*map(len, orders), len(orders[0] | orders[1])) == (9, 5, 14)
    assert all(len(task.stages) >= 4 and task.ordered for task in (*sim.tasks, *unseen))
    leaky = OrdersConfig([*sim.tasks, unseen[0]]).splits()["unseen_orders"]
    assert {task.skill_key for task in leaky.tasks} == orders[1] - {unseen[0].skill_key}


def test_the_policy_is_told_each_stage_in_turn_and_earns_for_it():
    task = suite()[-1]
    with SubtaskConfig(OrdersConfig([task], num_envs=2, image_size=16)).build() as env:
        rollout = roll_out(env, ExpertActor(env), held_out(env.tasks, 2, 0), Keep(frames="all"))
    for episode in rollout.episodes():
        told = np.array([*map(plan_of(task).index, episode.instructions_at(range(len(episode))))])
        behind = told < episode.extras["stage"].clip(max=4)
        assert (np.diff(told) >= 0).all()
        assert (told <= episode.extras["stage"]).all()
        # Only while the open hand rises from a cube that it has put down.
        assert {task.stages[n].relation for n in told[behind]} == {"in", "on"}
        assert episode.actions[behind] == pytest.approx(np.tile([0, 0, 0.03, 1], (behind.sum(), 1)))
        assert (episode.success, episode.rewards.sum()) == (True, 6)


def test_the_vision_is_grounded_on_a_tower_beside_each_hidden_cube():
    closing = [
        t for t in SubtaskConfig(OrdersConfig()).tasks if t.own_stages[0].relation == "closed"
    ]
    hidden = {s.object for t in closing if t.only == 4 for s in t.stages if s.relation == "in"}
    assert hidden == {"red_cube", "green_cube", "blue_cube"}


@pytest.mark.long
def test_the_tagger_reads_orders_that_it_never_trained_on():
    tasks = suite()
    subtasks = subtasks_of_tasks(tasks)
    with seeded(0):
        tagger = SubtaskTagger(vocabulary(tasks), subtasks, 48)
    with unfrozen(tagger):
        objective = TaggingObjective(tagger, tasks)
        list(fit(SupervisedLearner(objective, FitConfig(250, 24, 5e-3), 0, soap=True)))
    for task in suite("unseen_orders"):
        assert [subtasks[n] for n in tagger.plan(task.instruction)] == plan_of(task)


def test_the_benchmarks_check_passes_the_expert_only_for_its_own_order(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    succeeded = importlib.import_module("long_horizon").succeeded
    task, worlds = suite("unseen_orders")[-1], []
    with OrdersConfig([task], num_envs=1).build() as env:
        starts = held_out(env.tasks, 1, 0)
        roll_out(env, ExpertActor(env), starts, watch=lambda *_: worlds.append(env.reading.world))

    def judged(clauses, steps=None):
        at, touched = (
            torch.stack([getattr(world, name)[0] for world in worlds[:steps]], 1).numpy()
            for name in ("position", "touching")
        )
        named = (dict(zip(worlds[0].props, own, strict=True)) for own in (at, touched))
        return succeeded(", then ".join(clauses), *named)

    plan = plan_of(task)
    assert judged(plan)
    assert not judged(plan, -8)
    assert not judged([*plan[:2], plan[3], plan[2], plan[4]])
    plates = ("white", "yellow") if "white" in plan[3] else ("yellow", "white")
    assert not judged([*plan[:3], plan[3].replace(*plates)])
    other = task.stages[4].object.replace("_", " ")
    assert not judged([plan[0], f"put the {other} in the drawer", plan[2]])
