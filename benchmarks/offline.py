"""Offline RL beside imitation, on a run's episodes that have been exported and imported again.

python benchmarks/offline.py --keep runs/offline
python benchmarks/offline.py --keep runs/offline --methods recap iql calql --seeds 0
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from _shared import add_seed_options, bc_checkpoint, hone, report, seed_base

_ONLINE = (4, 6, 10)
"""Iterations of PPO after which the policy that went online is evaluated. Each is a run."""
_QUIET = ("evaluation.episodes=300", "evaluation.videos=0", "validation.episodes=0")


def measure(folder: Path, seed: int, base: list[str], methods: list[str]) -> dict[str, float]:
    """A run that has finished already is not run again."""
    common = (f"seed={seed}", *_QUIET)
    recorded, exported, data = folder / "played", folder / "x.hdf5", folder / "imported"
    hone("train-sim", *base, "algo.iterations=4", "record=lossless", *common, f"out={recorded}")
    if not data.exists():
        hone("export-dataset", f"src={recorded}", "overwrite=true", f"out={exported}")
        hone("import-dataset", f"src={exported}", f"out={data}")
    given = ("experiment=offline", bc_checkpoint(recorded), f"src={data}", *common)
    offline = hone("train-offline", *given, f"out={folder / 'offline'}")
    figures = {"imitation": offline["before"]["success"], "offline": offline["after"]["success"]}
    for method in ("successes", *methods):
        # It has no second stage, so it gets the steps of both.
        longer = ["imitation.steps=8000"] * (method == "successes")
        summary = hone("train-offline", *given, f"algo={method}", *longer, f"out={folder / method}")
        figures[method] = summary["after"]["success"]
    for count in _ONLINE:
        words = (f"checkpoint={folder / 'offline'}", f"algo.iterations={count}", *common)
        summary = hone("train-sim", *words, f"out={folder}/online{count}")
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
            base = seed_base(options.bases, seed)
            folder = Path(options.keep or scratch, f"seed{seed}")
            runs.append(measure(folder, seed, base, options.methods))
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    report({**means, "runs": dict(zip(options.seeds, runs, strict=True))})


if __name__ == "__main__":
    main()
