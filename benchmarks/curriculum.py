"""Start pickers side by side: the same BC policy, and the same number of episodes of RL.

python benchmarks/curriculum.py runs/multitask-seed0
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from _shared import bc_checkpoint, report, train

PICKERS = {
    "uniform": (),
    "curriculum": ("starts.curriculum=true",),
    "along_demonstrations": ("starts.along_demonstrations=0.3", "imitation.demos_per_task=5"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", nargs="?", help="of experiment=multitask; by default, a new one")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for train-sim")
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()

    figures = {}
    with TemporaryDirectory() as scratch:
        if not (run := arguments.run):
            train(["experiment=multitask", "algo.iterations=0"], run := Path(scratch) / "bc")
        common = (
            bc_checkpoint(run),
            f"algo.iterations={arguments.iterations}",
            "algo.episodes=160",
            "evaluation.videos=0",
            *arguments.overrides,
        )
        for name, settings in PICKERS.items():
            results = [
                train([*common, *settings, f"seed={seed}"], Path(scratch, f"{name}{seed}"))["after"]
                for seed in arguments.seeds
            ]
            figures[name] = {
                "success": [result["success"] for result in results],
                "tasks": {
                    task: fmean(result["tasks"][task]["success"] for result in results)
                    for task in results[0]["tasks"]
                },
            }
    report(figures)


if __name__ == "__main__":
    main()
