"""What an off-policy experiment reaches, and how soon, in episodes and robot minutes.

python benchmarks/practice.py experiment=residual --keep runs/residual
python benchmarks/practice.py experiment=hil --bases runs/residual
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from _shared import add_seed_options, first_at, report, rl_rows, seed_base, train

_COSTS = ("episodes", "robot_minutes", "operator_steps", "demonstrations", "command_seconds")


def measure(arguments: list[str], out: Path) -> dict[str, Any]:
    summary, rows = train(arguments, out), rl_rows(out)
    curve = {row["step"]: row["held_out"] for row in rows if "held_out" in row}
    return {
        **{label: summary[label]["success"] for label in ("before", "after")},
        **{key: summary[key] for key in _COSTS},
        "last": rows[-1]["held_out"],
        "taken_over_at_end": rows[-1]["taken_over"],
        "episodes_to_90": first_at(curve, 0.9),
        "curve": curve,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="+", metavar="key=value", help="for train-sim")
    add_seed_options(parser)
    options = parser.parse_args()

    runs = []
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            base = seed_base(options.bases, seed)
            out = Path(options.keep or scratch) / f"seed{seed}"
            runs.append({"seed": seed} | measure([*options.overrides, *base, f"seed={seed}"], out))
    shared = [step for step in runs[0]["curve"] if all(step in run["curve"] for run in runs)]
    curve = {step: fmean(run["curve"][step] for run in runs) for step in shared}
    means = {
        key: fmean(run[key] for run in runs)
        for key in ("before", "after", "last", "taken_over_at_end")
    }
    report({**means, "episodes_to_90": first_at(curve, 0.9), "curve": curve, "runs": runs})


if __name__ == "__main__":
    main()
