"""The scripted experts' success on each kind of task, on any engine of ours.

python benchmarks/experts.py
python benchmarks/experts.py sim=warp --episodes 100
python benchmarks/experts.py randomization=standard sim.shift=layout --tasks push drawer
"""

import argparse
import sys

from _shared import report

from algos.evaluation import describe, held_out, tally
from algos.jobs.evaluate import EvaluateConfig
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from scripts import settings
from vla.config import build

KINDS = ("pick_place", "lift", "push", "stack", "drawer", "peg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as for evaluate")
    parser.add_argument("--tasks", nargs="+", default=KINDS)
    parser.add_argument("--episodes", type=int, default=600)
    arguments = parser.parse_args()

    figures = {}
    for kind in arguments.tasks:
        line = settings.parse("evaluate", [f"tasks={kind}", *arguments.overrides])
        config = build(EvaluateConfig, settings.compose(EvaluateConfig, line))
        with config.sim.build(config.cluster.claim()[0]) as env:
            starts = held_out(env.tasks, arguments.episodes, config.seed)
            outcome = roll_out(env, ExpertActor(env), starts).outcome
        result = tally([kind] * len(starts), outcome["success"].tolist())["tasks"][kind]
        figures[kind] = {**result, "steps": outcome["length"].float().mean().item()}
        print(f"{kind}: {describe(result)}", file=sys.stderr)
    report(figures)


if __name__ == "__main__":
    main()
