"""Episodes to 80% with a reward critic, as a fraction of those with the sparse reward.

python benchmarks/rewards.py --keep runs/rewards
python benchmarks/rewards.py --only srpo --seeds 0 algo.episodes=96

Both sides of a pair begin from one BC policy with the same settings, and neither has a privileged
value function. Each is stopped once its success while exploring has reached the level.
"""

import argparse
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from _shared import ROOT, add_seed_options, bc_checkpoint, report, rl_rows, train

from scripts.arguments import overridden
from vla.files import read_json

PAIRS = {
    "progress": (("algo=ppo", "algo.critic.privileged=false"), "reward=progress"),
    "srpo": (("algo=grpo",), "reward=srpo"),
}
WINDOW = 480
"""Episodes, at least, over which success is taken."""


def reached(rows: list[dict[str, Any]], level: float) -> int | None:
    """The episodes, dropped groups among them, after which success was first at `level`."""
    for last, row in enumerate(rows):
        count = won = 0.0
        for own in reversed(rows[: last + 1]):
            count, won = count + own["episodes"], won + own["episodes"] * own["success"]
            if count >= WINDOW:
                break
        if count >= WINDOW and won / count >= level:
            return row["total_episodes"]
    return None


def race(words: list[str], out: Path, level: float) -> int | None:
    """A run that was stopped early goes on. Its metrics are read as they are written."""

    def so_far() -> int | None:
        return reached(rl_rows(out), level) if (out / "metrics.jsonl").exists() else None

    if not so_far():
        command = [
            sys.executable,
            str(ROOT / "scripts" / "train_sim.py"),
            *overridden(words),
            f"out={out}",
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not so_far():
                time.sleep(1)
            if process.poll():
                sys.exit(process.returncode)
            process.send_signal(signal.SIGTERM)
    return so_far()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for both sides")
    parser.add_argument("--only", nargs="+", choices=[*PAIRS], default=[*PAIRS])
    parser.add_argument("--level", type=float, default=0.8)
    add_seed_options(parser)
    options = parser.parse_args()

    runs = []
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            folder = Path(options.keep or scratch, f"seed{seed}")
            base = Path(options.bases, f"seed{seed}") if options.bases else folder / "base"
            common = [f"seed={seed}", "evaluation.videos=0"]
            if not base.exists():
                train([*common, "algo.iterations=0", "imitation.demos_per_task=2"], base)
            run = {"seed": seed, "start": read_json(base / "summary.json")["before"]["success"]}
            for name in options.only:
                algo, reward = PAIRS[name]
                words = [*algo, bc_checkpoint(base), *common, "evaluation.episodes=6"]
                for side, own in ((f"{name}_sparse", []), (name, [reward])):
                    run[side] = race(
                        [*words, *own, *options.overrides], folder / side, options.level
                    )
            if (summary := folder / "progress" / "critic" / "summary.json").exists():
                run["critic_episodes"] = sum(read_json(summary)["episodes"].values())
            runs.append(run)
            print(run, flush=True)

    def ratio(name: str) -> float | None:
        shaped, sparse = ([run[side] for run in runs] for side in (name, f"{name}_sparse"))
        return None if None in shaped + sparse else fmean(shaped) / fmean(sparse)

    report({**{f"{name}_ratio": ratio(name) for name in options.only}, "runs": runs})


if __name__ == "__main__":
    main()
