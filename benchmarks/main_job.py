"""Success before and after RL, with the time and memory of the whole `train-sim` command.

python benchmarks/main_job.py
python benchmarks/main_job.py experiment=grpo --seeds 0 --keep runs/grpo
python benchmarks/main_job.py --against ../older-checkout
python benchmarks/main_job.py --busy 2 --seeds 0

With --against or --busy, each of the first three seeds is followed by a second run, and the ratios
are of the medians.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

from _shared import ROOT, overall, report, train

_COSTS = ("episodes", "env_steps", "command_seconds", "cpu_seconds", "peak_gb", "seconds")
_PAIRS = 3
Row = dict[str, Any]


@contextmanager
def busy(count: int) -> Iterator[None]:
    """That many other processes, which each want a whole core."""
    with ExitStack() as stack:
        for _ in range(count):
            other = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", "while True: pass"])
            )
            stack.callback(other.kill)
        yield


def run(words: Sequence[str], seed: int, out: Path, checkout: Path = ROOT) -> Row:
    summary = train([*words, f"seed={seed}"], out, checkout=checkout)
    evaluations = {label: overall(summary[label]) for label in ("before", "after")}
    print(f"{out.name}: {summary['after']['success']:.1%} in {summary['command_seconds']:.0f} s")
    return {"seed": seed, **evaluations, **{key: summary[key] for key in _COSTS}}


def ratio(others: Sequence[Row], runs: Sequence[Row], key: str) -> float:
    return float(median(own[key] for own in others) / median(own[key] for own in runs[:_PAIRS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for train-sim")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs, as FOLDER/seedN")
    parser.add_argument("--against", metavar="CHECKOUT", type=lambda path: Path(path).resolve())
    parser.add_argument("--busy", type=int, default=0, help="processes that share the cores")
    options = parser.parse_args()
    if options.against and not (options.against / "scripts" / "train_sim.py").is_file():
        parser.error(f"{options.against} is not a checkout of Hone.")

    runs: list[Row] = []
    older, crowded = list[Row](), list[Row]()
    with TemporaryDirectory() as scratch:
        folder, words = Path(options.keep or scratch).absolute(), options.overrides
        for number, seed in enumerate(options.seeds):
            runs.append(run(words, seed, folder / f"seed{seed}"))
            if options.against and number < _PAIRS:
                older.append(run(words, seed, folder / f"against{seed}", options.against))
            if options.busy and number < _PAIRS:
                with busy(options.busy):
                    crowded.append(run(words, seed, folder / f"busy{seed}"))
    after = [own["after"]["success"] for own in runs]
    figures = {
        "before_max": max(own["before"]["success"] for own in runs),
        "after_mean": fmean(after),
        "after_min": min(after),
        "seconds_max": max(own["command_seconds"] for own in runs),
        "peak_gb_max": max(own["peak_gb"] for own in runs),
        "runs": runs,
    }
    if older:
        figures |= {"speedup": ratio(older, runs, "command_seconds"), "against": older}
    if crowded:
        figures["busy_slowdown"] = ratio(crowded, runs, "command_seconds")
        figures |= {"busy_cpu_ratio": ratio(crowded, runs, "cpu_seconds"), "busy": crowded}
    report(figures)


if __name__ == "__main__":
    main()
