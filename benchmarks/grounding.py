"""How well the default policy's vision locates objects in new scenes, after each optimiser.

python benchmarks/grounding.py
"""

import argparse
import random
from collections.abc import Sequence

import torch
from _shared import report

from algos.cluster.local import ClusterConfig
from algos.optim import seeded, unfrozen
from algos.supervised.grounding import GroundingConfig, grounding_learner, render_scenes
from algos.supervised.trainer import fit
from sims.mujoco.env import MujocoConfig
from vla.modular import ModularConfig
from vla.observation import LabelledScenes
from vla.policy import Grounder

SIDES = {
    "soap": GroundingConfig(optimizer="soap"),
    "adam": GroundingConfig(optimizer="adam"),
    "adam_on_soaps_budget": GroundingConfig(1000, 24, optimizer="adam"),
}
_SCENES = 600


@torch.no_grad()
def error_mm(grounder: Grounder, scenes: LabelledScenes, paraphrases: list[Sequence[str]]) -> float:
    """The mean over every task in every scene. Its words are drawn from its `paraphrases`."""
    errors, tasks = [], torch.arange(len(paraphrases))
    for turn, rows in enumerate(torch.arange(len(scenes.state)).split(10)):
        sentences = [random.Random(turn).choice(own) for own in paraphrases]
        errors.append(grounder.errors(scenes.select(rows, tasks, rows.device), sentences)[1])
    return 1000 * float(torch.cat(errors).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    seed, figures = parser.parse_args().seed, {}
    with MujocoConfig().build(ClusterConfig().claim()[0]) as env:
        new = render_scenes(env, _SCENES, seed + 1)
        for name, config in SIDES.items():
            with seeded(seed):
                grounder = ModularConfig().build(env.spec).grounder()
            assert grounder
            with unfrozen(grounder):
                for _ in fit(grounding_learner(grounder, env, config, seed)):
                    pass
            scenes = grounder.prepare(new)
            figures[name] = {
                "error_mm": error_mm(grounder, scenes, [task.wordings() for task in env.tasks]),
                "unseen_wordings_mm": error_mm(
                    grounder, scenes, [task.unseen_wordings() for task in env.tasks]
                ),
            }
    report(figures)


if __name__ == "__main__":
    main()
