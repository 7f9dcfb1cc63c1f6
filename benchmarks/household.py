"""The household experiment, and what its policy touches, by a check apart from the simulator's.

python benchmarks/household.py --keep runs/household
python benchmarks/household.py --run runs/household-seed0

It rolls out the final policy on each split, and reads the objects' true positions at every step.
"""

import argparse
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from _shared import report, train

import vla
from algos.evaluation import held_out, wilson
from algos.rollout.actors import actor_for
from algos.rollout.episodes import roll_out
from sims.household.env import HouseholdConfig
from sims.household.generator import LOOSE_COUNT
from vla.files import read_json
from vla.policy import Policy


def watched(policy: Policy, sim: HouseholdConfig, episodes: int, seed: int) -> dict[str, Any]:
    """Shares of the episodes. The first object is the one to move, and the second any to avoid."""
    paths: list[list[torch.Tensor]] = [[] for _ in range(episodes)]
    touched = torch.zeros(episodes, LOOSE_COUNT, dtype=torch.bool)
    held = touched.clone()
    with sim.build(torch.get_num_threads()) as env:

        def watch(mask: torch.Tensor, episode: torch.Tensor) -> None:
            world = env.tabletop.reading.world
            held[episode[mask]] = world.touching[mask, :LOOSE_COUNT]
            touched.logical_or_(held)
            for number, position in zip(episode[mask].tolist(), world.position[mask], strict=True):
                paths[number].append(position)

        starts = held_out(env.tasks, episodes, seed)
        rollout = roll_out(env, actor_for(policy, env, explore=False), starts, watch=watch)

    counts = Counter[str]()
    for number, path in enumerate(map(torch.stack, paths)):
        moved = (path - path[0]).norm(dim=-1).amax(0)[:LOOSE_COUNT] > 0.005
        own, place = path[-1, 0], path[-1, LOOSE_COUNT]
        lies_there = (own - place)[:2].abs().max() < 0.06 and own[2] < 0.07
        counts["placed"] += bool(lies_there and not held[number, 0])
        counts["moved_second"] += bool(moved[1] or touched[number, 1])
        counts["moved_another"] += bool(moved[1:].any())
        counts["held_still"] += not rollout.outcome["actions"][number, :, :3].any()
    shares = {key: count / episodes for key, count in counts.items()}
    interval = wilson(counts["moved_second"], episodes)
    return shares | {"moved_second_interval": interval, "episodes": episodes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for the training run")
    parser.add_argument("--run", metavar="FOLDER", help="a finished run, in place of a new one")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the new run there")
    parser.add_argument(
        "--episodes", type=int, default=200, help="that are watched, for each check"
    )
    parser.add_argument("--seed", type=int, default=0, help="of their starts")
    options = parser.parse_args()

    with TemporaryDirectory() as scratch:
        run = Path(options.run or options.keep or Path(scratch, "run"))
        if not options.run:
            train(["experiment=household", *options.overrides], run)
        summary, policy = read_json(run / "summary.json"), vla.load(run)
    keys = ("success", "unseen_words", "unseen_objects", "absent")
    figures = {label: {key: summary[label][key] for key in keys} for label in ("before", "after")}
    sims = {
        "trained": HouseholdConfig(),
        "unseen_words": HouseholdConfig(split="unseen_words"),
        "unseen_objects": HouseholdConfig(split="unseen_objects"),
        "told_not_to_touch": HouseholdConfig(tasks=("avoid",)),
        "absent_unseen_object": HouseholdConfig(tasks=("absent",), split="unseen_objects"),
    }
    checks = {k: watched(policy, sim, options.episodes, options.seed) for k, sim in sims.items()}
    report({**figures, "minutes": summary["wall_seconds"] / 60, "watched": checks})


if __name__ == "__main__":
    main()
