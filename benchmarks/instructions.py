"""Whether a policy reads its instruction: new paraphrases, and requests to move another cube.

python benchmarks/instructions.py [RUN]
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import torch
from _shared import overall, report, trained
from torch import Tensor

import vla
from algos.cluster.local import ClusterConfig
from algos.evaluation import Evaluation, evaluate, held_out, tally
from algos.rollout.actors import Actor
from algos.rollout.episodes import roll_out
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopEnv
from sims.tasks.pick_place import CUBES, PickPlace
from vla.policy import Policy

UNSEEN = (
    "transfer the {cube} cube to the {plate} plate",
    "deposit the {cube} block on the {plate} dish",
    "stack the {cube} cube atop the {plate} plate",
    "relocate the {cube} brick so that it rests on the {plate} saucer",
    "fetch the {cube} one and lay it on the {plate} platter",
    "would you kindly stick the {cube} cube onto the {plate} plate?",
    "the {plate} plate is where the {cube} cube belongs",
    "onto the {plate} tray goes the {cube} piece",
    "make sure the {cube} object ends up on the {plate} circle",
    "grasp the {cube}-coloured cube and release it above the {plate}-coloured plate",
    "Load The {plate} Plate With The {cube} Cube!",
    "{cube} cube -> {plate} plate",
)
"""No task trains on any of these sentence patterns."""
MOVED = 0.02
"""A cube that ends further than this (m) from where it began has been moved."""


def reworded(
    env: TabletopEnv, policy: Policy, tasks: Sequence[PickPlace], episodes: int
) -> tuple[Evaluation, dict[str, float]]:
    """Success with the patterns taking turns, and the rate for each pattern."""
    words = {t.name: [p.format(cube=t.cube, plate=t.plate) for p in UNSEEN] for t in tasks}
    assert not any(set(words[task.name]) & set(task.wordings()) for task in tasks)
    starts = held_out(tasks, episodes, 0, words)
    rollout = roll_out(env, Actor(policy, env, explore=False), starts)
    patterns = [UNSEEN[words[start.task].index(str(start.instruction))] for start in starts]
    result = tally(patterns, rollout.outcome["success"].tolist())
    return result, {pattern: own["success"] for pattern, own in result.pop("tasks").items()}


def redirected(
    env: TabletopEnv, policy: Policy, tasks: Sequence[PickPlace], episodes: int
) -> dict[str, object]:
    """The simulator runs one task, and the policy is told the one with another cube."""
    starts, pairs = held_out(tasks, episodes, 0), []
    for number, start in enumerate(starts):
        own = tasks[number % len(tasks)]
        others = [task for task in tasks if task.plate == own.plate and task is not own]
        told = others[number // len(tasks) % len(others)]
        starts[number] = replace(start, instruction=told.instruction)
        pairs.append((tasks.index(own), tasks.index(told)))
    first = torch.full((episodes, len(tasks), 3), torch.nan)
    last, done = first.clone(), torch.zeros(episodes, len(tasks), dtype=torch.bool)

    def watch(mask: Tensor, episode: Tensor) -> None:
        world, rows = env.reading.world, episode[mask]
        last[rows] = world.position[mask][:, [world.index(CUBES[task.cube]) for task in tasks]]
        first[rows] = torch.where(first[rows].isnan(), last[rows], first[rows])
        done[rows] |= torch.stack([task.success(world) for task in tasks], 1)[mask]

    roll_out(env, Actor(policy, env, explore=False), starts, watch=watch)
    moved = (last - first).norm(dim=-1) > MOVED
    own_task, told_task = torch.tensor(pairs).T
    every = torch.arange(episodes)
    outcomes = {
        "told_cube_placed": done[every, told_task],
        "own_cube_placed": done[every, own_task],
        "own_cube_moved": moved[every, own_task],
    }
    return {name: overall(tally([""] * episodes, v.tolist())) for name, v in outcomes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", nargs="?", help="of the default suite; without it, one is trained")
    parser.add_argument("--episodes", type=int, default=720)
    arguments = parser.parse_args()
    with trained(arguments.run) as run, MujocoConfig().build(ClusterConfig().claim()[0]) as env:
        policy, episodes = vla.load(run), arguments.episodes
        tasks = [task for task in env.tasks if isinstance(task, PickPlace)]
        unseen, by_pattern = reworded(env, policy, tasks, episodes)
        report(
            {
                "own_words": overall(evaluate(env, policy, episodes)),
                "unseen_words": unseen,
                **redirected(env, policy, tasks, episodes),
                "by_pattern": by_pattern,
            }
        )


if __name__ == "__main__":
    main()
