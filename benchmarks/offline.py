"""Offline RL beside imitation, on a run's episodes that have been exported and imported again.

python benchmarks/offline.py --keep runs/offline
python benchmarks/offline.py --keep runs/offline --methods recap iql calql --seeds 0
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from _shared import ROOT, add_seed_options, imitator, report

_ONLINE = (4, 6, 10)
"""Iterations of PPO after which the policy that went online is judged. Each is a run."""
_QUIET = ("evaluation.episodes=300", "evaluation.videos=0")


def hone(command: str, *arguments: object, out: Path) -> dict[str, Any]:
    """A run that has finished already is not run again."""
    script = ROOT / "scripts" / f"{command.replace('-', '_')}.py"
    words = [sys.executable, str(script), *map(str, arguments), f"out={out}"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def measure(folder: Path, seed: int, base: list[str], methods: list[str]) -> dict[str, float]:
    common, data = (f"seed={seed}", *_QUIET), folder / "imported"
    hone("train-sim", *base, "algo.iterations=4", "record=lossless", *common, out=folder / "played")
    if not data.exists():
        hone("export-dataset", f"src={folder / 'played'}", "overwrite=true", out=folder / "x.hdf5")
        hone("import-dataset", f"src={folder / 'x.hdf5'}", out=data)
    given = ("experiment=offline", imitator(folder / "played"), f"src={data}", *common)
    offline = hone("train-offline", *given, out=folder / "offline")
    figures = {"imitation": offline["before"]["success"], "offline": offline["after"]["success"]}
    for method in ("successes", *methods):
        # It has no second stage, so it gets the steps of both.
        longer = ["imitation.steps=8000"] * (method == "successes")
        summary = hone("train-offline", *given, f"algo={method}", *longer, out=folder / method)
        figures[method] = summary["after"]["success"]
    for count in _ONLINE:
        words = (f"checkpoint={folder / 'offline'}", f"algo.iterations={count}", *common)
        summary = hone("train-sim", *words, out=folder / f"online{count}")
        figures[f"online_{count}"] = summary["after"]["success"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=[], help="further values of algo=")
    add_seed_options(parser)
    options = parser.parse_args()

    runs = []
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            base = [imitator(Path(options.bases, f"seed{seed}"))] if options.bases else []
            folder = Path(options.keep or scratch, f"seed{seed}")
            runs.append(measure(folder, seed, base, options.methods))
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    report({**means, "runs": dict(zip(options.seeds, runs, strict=True))})


if __name__ == "__main__":
    main()
