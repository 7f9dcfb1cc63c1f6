"""Episodes to 80% with chosen exercises, as a fraction of those with uniform starts.

python benchmarks/curriculum.py --keep runs/curriculum
python benchmarks/curriculum.py experiment=multitask --only uniform curriculum along --level 0.9

Every start picker begins from the same BC policy, and all its episodes count, exercises too.
Success is that of the whole task, on the validation starts, which only measure.
"""

import argparse
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from _shared import add_seed_options, bc_checkpoint, report, rl_rows, train, train_until

from vla.files import read_json

PICKERS = {
    "uniform": (),
    "model": ("starts.exercises.chooser=model",),
    "rule": ("starts.exercises.chooser=rule",),
    "curriculum": ("starts.curriculum=true",),
    "along": ("starts.along_demonstrations=0.3",),
}
COMMON = (
    "sim.num_envs=96",
    "evaluation.episodes=192",
    "evaluation.videos=0",
    "imitation.demos_per_task=20",
)
RL = ("algo.episodes=96", "algo.iterations=100", "algo.optimizer=soap", "validation.every=8")


def curve(run: Path) -> dict[int, float]:
    """Validation success after each count of episodes."""
    rows = rl_rows(run) if (run / "metrics.jsonl").exists() else []
    return {row["total_episodes"]: row["held_out"] for row in rows if "held_out" in row}


def crossing(points: dict[int, float], level: float) -> int | None:
    """The episodes at which success first reaches `level`, between the validations around it."""
    for (early, low), (late, high) in pairwise(points.items()):
        if low < level <= high:
            return round(early + (late - early) * (level - low) / (high - low))
    return None


def train_to(level: float, most: int, words: list[str], out: Path) -> dict[int, float]:
    """The curve of a run that is stopped at `level`, or after `most` episodes."""

    def is_there() -> bool:
        return any(rate >= level or count >= most for count, rate in curve(out).items())

    train_until(is_there, words, out)
    return curve(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every run")
    parser.add_argument("--only", nargs="+", choices=[*PICKERS], default=[*PICKERS][:3])
    parser.add_argument("--level", type=float, default=0.8)
    parser.add_argument("--most", type=int, default=9600, help="episodes after which a run stops")
    add_seed_options(parser)
    options = parser.parse_args()
    chosen = any(word.startswith(("tasks=", "experiment=")) for word in options.overrides)
    common = [*([] if chosen else ["tasks=drawer_chain"]), *COMMON]

    runs = []
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            folder = Path(options.keep or scratch, f"seed{seed}")
            base = Path(options.bases, f"seed{seed}") if options.bases else folder / "base"
            if not base.exists():
                train([*common, *options.overrides, f"seed={seed}", "algo.iterations=0"], base)
            start = read_json(base / "summary.json")["before"]["success"]
            words = [*common, *RL, bc_checkpoint(base), f"seed={seed}", *options.overrides]
            run = {"seed": seed, "start": start, "curves": {}}
            for name in options.only:
                own = [*words, *PICKERS[name]]
                found = train_to(options.level, options.most, own, folder / name)
                run["curves"][name] = {0: start, **found}
                run[name] = crossing(run["curves"][name], options.level)
            runs.append(run)
            print(run, flush=True)

    def ratio(name: str) -> float | None:
        """A uniform run that was stopped short counts as its last episode, which gives a bound."""
        own = [run[name] for run in runs]
        uniform = [run["uniform"] or max(run["curves"]["uniform"]) for run in runs]
        return None if None in own else fmean(own) / fmean(uniform)

    figures = {}
    if "uniform" in options.only:
        figures = {f"{name}_ratio": ratio(name) for name in options.only if name != "uniform"}
        figures["ratios_are_upper_bounds"] = not all(run["uniform"] for run in runs)
    report({**figures, "runs": runs})


if __name__ == "__main__":
    main()
