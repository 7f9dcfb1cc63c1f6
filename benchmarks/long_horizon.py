"""Long tasks in held-out orders: a planner before and after its RL, and a flat policy.

python benchmarks/long_horizon.py [--keep FOLDER] [--planned RUN] [--flat RUN] [KEY=VALUE ...]

The flat policy is the general one, which is given the whole instruction: the compact policy's
vision cannot find the objects of so long a sentence. It has the same demonstrations, the gradient
steps of the planner and its policy together, a dense reward for progress, and all their rollouts as
RL episodes, unless its validation return stops rising first.

Success is judged here, from the simulator's true state and the instruction's own words, by geometry
that shares nothing with the tasks' generated check.
"""

import argparse
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml
from _shared import overall, report, train
from numpy.typing import NDArray
from torch import Tensor

import vla
from algos.cluster.local import ClusterConfig
from algos.evaluation import held_out, tally
from algos.rollout.actors import Actor
from algos.rollout.episodes import roll_out
from sims.orders import OrdersConfig, suite
from sims.tabletop import TabletopEnv
from vla.policy import Policy

Array = NDArray[Any]
CUBE, PLATE_RADIUS, PLATE_TOP = 0.04, 0.06, 0.01
SHUT, TRAVEL = 0.12, 0.13
"""The knob is this far from the middle of a closed cabinet, and can come this much further."""
_PUT = re.compile(r"put the (\w+ cube) (?:on|in) the (drawer|\w+ \w+)")


def achieved(clause: str, at: dict[str, Array], touched: dict[str, Array]) -> Array:
    """bool [T]: whether the scene is as `clause` asks, given each object's positions [T, 3]."""
    axis = (at["drawer"] - at["cabinet"])[:, :2]
    out = np.linalg.norm(axis, axis=1) - SHUT
    if clause in ("open the drawer", "close the drawer"):
        return np.asarray(out > 0.8 * TRAVEL if clause.startswith("open") else out < 0.012)
    found = _PUT.fullmatch(clause)
    assert found, clause
    cube, target = (name.replace(" ", "_") for name in found.groups())
    apart, height = (at[cube] - at[target])[:, :2], at[cube][:, 2]
    if target == "drawer":  # Between its walls, behind the knob, and on its floor.
        x, y = (axis / (out + SHUT)[:, None]).T
        behind, aside = -apart[:, 0] * x - apart[:, 1] * y, apart[:, 0] * y - apart[:, 1] * x
        there = (behind > 0.045) & (behind < 0.18) & (abs(aside) < 0.06)
        there &= (height > CUBE / 2 + 0.002) & (height < CUBE / 2 + 0.015)
    elif target.endswith("plate"):
        there = np.linalg.norm(apart, axis=1) < PLATE_RADIUS - CUBE / 2 + 0.002
        there &= abs(height - PLATE_TOP - CUBE / 2) < 0.004
    else:
        there = np.linalg.norm(apart, axis=1) < 0.7 * CUBE
        there &= abs(height - at[target][:, 2] - CUBE) < 0.004
    return np.asarray(there & ~touched[cube])


def succeeded(instruction: str, at: dict[str, Array], touched: dict[str, Array]) -> bool:
    """Each clause first came true after the one before, and the scene ends as they all ask.

    The drawer starts closed, so closing it counts only once it has been opened.
    """
    times: dict[str, int] = {}
    for clause in instruction.split(", then "):
        holds = achieved(clause, at, touched)
        if clause == "close the drawer":
            holds[: times["open the drawer"]] = False
        if not (holds.any() if clause == "open the drawer" else holds[-1]):
            return False
        times[clause] = int(holds.argmax())
    return bool((np.diff([*times.values()]) > 0).all())


def judge(env: TabletopEnv, policy: Policy, episodes: int, seed: int) -> dict[str, Any]:
    """On the starts of a run's own evaluation, with how often the task's own label agrees."""
    starts = held_out(env.tasks, episodes, seed)
    seen: list[list[tuple[Array, Array]]] = [[] for _ in starts]

    def watch(mask: Tensor, episode: Tensor) -> None:
        world = env.reading.world
        rows = zip(world.position[mask].numpy(), world.touching[mask].numpy(), strict=True)
        for number, row in zip(episode[mask].tolist(), rows, strict=True):
            seen[number].append(row)

    rollout = roll_out(env, Actor(policy, env, explore=False), starts, watch=watch)
    names, wins = env.reading.world.props, []
    for instruction, steps in zip(rollout.instructions, seen, strict=True):
        at, touched = (
            dict(zip(names, np.stack(column, 1), strict=True))
            for column in zip(*steps, strict=True)
        )
        wins.append(succeeded(instruction, at, touched))
    labels = rollout.outcome["success"].numpy()
    return overall(tally([start.task for start in starts], wins)) | {
        "own_check": float(labels.mean()),
        "agreement": float((labels == wins).mean()),
        "stages_completed": float(rollout.outcome["stages"].amax(1).float().mean()),
    }


def flat_arguments(planned: Path) -> list[str]:
    """The same tasks and demonstrations as that run's, and the budgets of both its parts."""
    config = yaml.safe_load((planned / "config.yaml").read_text())
    planner, algo = config["planner"], config["algo"]
    episodes = sum(own["iterations"] * own["episodes"] for own in (algo, planner["algo"]))
    episodes += planner["imitation"]["episodes"]
    more = {"grounding": planner["tagging"]["steps"], "imitation": planner["imitation"]["steps"]}
    settings = {f"{stage}.steps": config[stage]["steps"] + more[stage] for stage in more}
    for key in ("grounding.scenes", "imitation.demos_per_task", "imitation.batch_size"):
        stage, name = key.split(".")
        settings[key] = config[stage][name]
    settings |= {"algo.episodes": algo["episodes"], "algo.iterations": episodes // algo["episodes"]}
    settings |= {"algo.gamma": algo["gamma"], "seed": config["seed"], "policy": "general"}
    settings |= {"sim": "orders", "sim.num_envs": config["sim"]["num_envs"], "sim.dense_reward": 5}
    settings |= {
        "evaluation.episodes": 135,
        "cluster.threads": config["cluster"]["threads"] or "null",
    }
    settings |= {"validation.every": 4, "validation.patience": 2}
    return [f"{key}={value}" for key, value in settings.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs that are trained")
    parser.add_argument("--planned", metavar="RUN", help="a run of experiment=long_horizon")
    parser.add_argument("--flat", metavar="RUN", help="a flat policy's run")
    parser.add_argument("--episodes", type=int, default=405)
    parser.add_argument("overrides", nargs="*", help="for the planner's run")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        folder = Path(options.keep or temporary)
        planned, flat = Path(options.planned or folder / "planned"), options.flat or folder / "flat"
        if not options.planned:
            train(["experiment=long_horizon", *options.overrides], planned)
        if not options.flat:
            train(flat_arguments(planned), flat)
        seed = yaml.safe_load((planned / "config.yaml").read_text())["seed"]
        files = {
            "planner": planned,
            "planner_before_rl": planned / "checkpoints" / "imitation.safetensors",
            "flat": flat,
        }
        sim = OrdersConfig([*suite("unseen_orders")], num_envs=135)
        with sim.build(ClusterConfig().claim()[0]) as env:
            report({k: judge(env, vla.load(v), options.episodes, seed) for k, v in files.items()})


if __name__ == "__main__":
    main()
