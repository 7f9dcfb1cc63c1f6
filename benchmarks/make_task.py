"""Whether make-task reads sentences as they were meant, and trains policies that do as they say.

python benchmarks/make_task.py [--train] [--keep FOLDER] [llm.KEY=VALUE ...]

A sentence is `correct` if its task's success check agrees with an independent one on 98% of
states, of which half are successes and half near misses. With --train, every fourth sentence, or
the next that is correct, goes to a policy by one command, and the independent check judges that.
"""

import argparse
import json
import resource
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from _make_task_checks import State, is_success, states
from _make_task_sentences import CASES, REFUSALS, Case
from _shared import ROOT, hone, overall, report
from torch import Tensor

import vla
from algos.evaluation import held_out, tally
from algos.jobs.make_task import MakeTaskConfig, make_task
from algos.rollout.actors import Actor
from algos.rollout.episodes import roll_out
from algos.task_making.task_file import TaskFile
from algos.tracking.progress import say
from scripts import settings
from sims.tabletop import TabletopEnv
from sims.tasks.staged import StagedTask
from sims.tasks.task import World
from vla.config import build
from vla.errors import HoneError, UnreachableError
from vla.language.model import LanguageModel

STATES, AGREEMENT, EPISODES = 400, 0.98, 200
SCENES = {"twin": str(ROOT / "tests" / "stored" / "v1" / "twin")}


def as_world(found: Sequence[State], table: float) -> World:
    names = tuple(found[0].position)

    def each(value: Any) -> Tensor:
        return torch.tensor(np.array([[value(state, name) for name in names] for state in found]))

    half, zero = each(lambda s, name: s.yaw[name] / 2).float(), torch.zeros(len(found), len(names))
    return World(
        names,
        tool_position=torch.tensor([0.5, 0.0, 0.3]).expand(len(found), -1),
        tool_quaternion=torch.eye(4)[1].expand(len(found), -1),
        gripper_width=torch.full((len(found),), 0.04),
        position=each(lambda s, name: s.position[name]).float() + torch.tensor([0, 0, table]),
        quaternion=torch.stack([half.cos(), zero, zero, half.sin()], -1),
        velocity=0.05 * each(lambda s, name: name in s.moving)[..., None] * torch.eye(6)[0],
        touching=each(lambda s, name: name in s.touched),
    )


def as_state(world: World, row: int, table: float) -> State:
    names, (w, x, y, z) = world.props, world.quaternion[row].T
    yaws = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)).tolist()
    moving = world.velocity[row, :, :3].norm(dim=-1) > 0.02
    return State(
        dict(zip(names, world.position[row].double().numpy() - [0, 0, table], strict=True)),
        dict(zip(names, yaws, strict=True)),
        *(
            {n for n, on in zip(names, own, strict=True) if on}
            for own in (world.touching[row], moving)
        ),
    )


def agreement(case: Case, task: StagedTask, seed: int) -> float:
    found = states(case, STATES, seed)
    world = as_world([state for state, _ in found], task.table)
    wanted = torch.tensor([kind == "success" for _, kind in found])
    return ((task.success(world) & ~task.failure(world)) == wanted).double().mean().item()


def made(config: MakeTaskConfig, model: LanguageModel) -> StagedTask | str:
    """The task, or the reason why it was refused."""
    try:
        make_task(config, model)
    except UnreachableError:
        raise
    except HoneError as error:
        return str(error)
    return TaskFile.read(config.file).task()


def read_all(arguments: Sequence[str], folder: Path) -> dict[str, Any]:
    data = settings.compose(MakeTaskConfig, settings.parse("make_task", arguments))

    def config(sentence: str, scene: str, name: object) -> MakeTaskConfig:
        own = {"sentence": sentence, "scene": SCENES.get(scene, scene)}
        return build(MakeTaskConfig, data | own | {"out": str(folder / f"{name}.yaml")})

    model, rows = config("any", "tabletop", 0).llm.build(), []
    for number, case in enumerate(CASES):
        task = made(config(case.sentence, case.scene, number), model)
        row: dict[str, Any] = {"sentence": case.sentence, "agreement": 0.0, "refusal": task}
        if isinstance(task, StagedTask):
            stages = [list(filter(None, (s.object, s.relation, s.target))) for s in task.stages]
            row |= {"agreement": agreement(case, task, number), "refusal": None}
            row |= {"stages": stages, "avoid": task.avoid, "same_stages": stages == case.stages}
        say(json.dumps(row))
        rows.append(row)
    accepted = [
        sentence
        for number, (sentence, scene) in enumerate(REFUSALS)
        if not isinstance(made(config(sentence, scene, f"bad{number}"), model), str)
    ]
    correct = [row["agreement"] >= AGREEMENT for row in rows]
    return {
        "correct": sum(correct) / len(rows),
        "same_stages": sum(row.get("same_stages", False) for row in rows) / len(rows),
        "wrong_refusals": sum(bool(row["refusal"]) for row in rows),
        "misread": sum(not (ok or row["refusal"]) for ok, row in zip(correct, rows, strict=True)),
        "wrong_acceptances": len(accepted),
        "to_refuse": len(REFUSALS),
        "accepted": accepted,
        "sentences": rows,
    }


def judged(case: Case, file: Path, run: str) -> dict[str, Any]:
    """By each episode's last state. What is to be avoided may never be touched, nor moved 5 mm."""
    stated, last, spoiled = TaskFile.read(file), dict[int, State](), set[int]()
    first, table, avoided = dict[int, State](), stated.task().table, case.avoid.split()
    with stated.config().with_envs(EPISODES).build(1) as env:
        assert isinstance(env, TabletopEnv)

        def watch(mask: Tensor, episode: Tensor) -> None:
            for row, n in zip(mask.nonzero()[:, 0].tolist(), episode[mask].tolist(), strict=True):
                now = last[n] = as_state(env.reading.world, row, table)
                was = first.setdefault(n, now).position
                moved = (np.linalg.norm((now.position[a] - was[a])[:2]) for a in avoided)
                if now.touched & set(avoided) or max(moved, default=0.0) > 0.005:
                    spoiled.add(n)

        actor = Actor(vla.load(run), env, explore=False)
        roll_out(env, actor, held_out(env.tasks, EPISODES, 0), watch=watch)
    verdicts = [n not in spoiled and is_success(case, last[n]) for n in range(EPISODES)]
    return overall(tally([""] * EPISODES, verdicts))


def train(number: int, arguments: Sequence[str], folder: Path) -> dict[str, Any]:
    case, file, run = CASES[number], folder / f"{number}.yaml", str(folder / f"run{number}")
    place = f"scene={SCENES.get(case.scene, case.scene)}", f"out={file}", f"train.out={run}"
    began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    summary = hone("make-task", case.sentence, *place, "train=true", *arguments)["training"]
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began
    row = {"sentence": case.sentence, "stages": len(case.stages), **judged(case, file, run)}
    row |= {"own_check": summary["after"]["success"], "before_rl": summary["before"]["success"]}
    say(json.dumps(row := row | {"cpu_seconds": seconds}))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--train", action="store_true", help="train ten of the tasks too")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the tasks and runs, and resume")
    parser.add_argument("arguments", nargs="*", help="of make-task")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        folder = Path(options.keep or temporary).absolute()
        if not (kept := folder / "reading.json").exists():
            kept.write_text(json.dumps(read_all(options.arguments, folder)))
        figures = json.loads(kept.read_text())
        if options.train:
            good = [
                n for n, row in enumerate(figures["sentences"]) if row["agreement"] >= AGREEMENT
            ]
            firsts = (next((n for n in good if n >= k), None) for k in range(0, len(CASES), 4))
            chosen = [n for n in dict.fromkeys(firsts) if n is not None]
            policies = figures["policies"] = [train(n, options.arguments, folder) for n in chosen]
            figures["policies_at_90"] = sum(row["success"] >= 0.9 for row in policies)
    report(figures)


if __name__ == "__main__":
    main()
