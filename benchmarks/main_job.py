"""Success before and after RL, with the time and memory of the whole `train-sim` command.

python benchmarks/main_job.py
python benchmarks/main_job.py experiment=grpo --seeds 0 --keep runs/grpo
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from _shared import overall, report, train

_COSTS = ("episodes", "env_steps", "command_seconds", "peak_gb", "busy_cores", "seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for train-sim")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs, as FOLDER/seedN")
    arguments = parser.parse_args()

    runs = []
    with TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            out = Path(arguments.keep or scratch) / f"seed{seed}"
            summary = train([*arguments.overrides, f"seed={seed}"], out)
            evaluations = {label: overall(summary[label]) for label in ("before", "after")}
            runs.append({"seed": seed, **evaluations, **{key: summary[key] for key in _COSTS}})
    after = [run["after"]["success"] for run in runs]
    report(
        {
            "before_max": max(run["before"]["success"] for run in runs),
            "after_mean": fmean(after),
            "after_min": min(after),
            "seconds_max": max(run["command_seconds"] for run in runs),
            "peak_gb_max": max(run["peak_gb"] for run in runs),
            "runs": runs,
        }
    )


if __name__ == "__main__":
    main()
