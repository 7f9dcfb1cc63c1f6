"""Episodes to 80% with a process reward, as a fraction of those with the sparse reward.

python benchmarks/rewards.py --keep runs/rewards
python benchmarks/rewards.py --sides sparse --seeds 1 --cap 1440 algo.gamma=0.95

Every side begins from its seed's BC policy, of five demonstrations of a task with three stages. No
value function is privileged. A run stops once its success while exploring has reached the level, or
at the cap, and with --keep a higher cap continues it. The stage critic's count includes the
demonstrations that it learns from, and its stage labels are the simulator's.
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from _shared import add_seed_options, bc_checkpoint, report, rl_rows, train, train_until

from vla.files import read_json

DEMONSTRATIONS = 5
BASE = ("tasks=drawer_chain", f"imitation.demos_per_task={DEMONSTRATIONS}")
PPO = ("algo.episodes=48", "algo.iterations=250", "algo.critic.privileged=false")
GRPO = ("algo=grpo", "algo.episodes=192", "algo.iterations=200", "algo.max_refills=0")
STAGES = ("reward=stages", "algo.gamma=0.95", "algo.gae_lambda=0.7")
SIDES = {
    "progress": (*PPO, *STAGES, BASE[1]),
    "sparse": PPO,
    "stage_bonus": (*PPO, *STAGES, "reward.within=0", "reward.demonstrations=0"),
    "srpo": (*GRPO, "reward=srpo", "reward.distance=coverage"),
    "grpo": GRPO,
}
PAIRS = {"progress": "sparse", "stage_bonus": "sparse", "srpo": "grpo"}
LEVELS = (0.2, 0.4, 0.6, 0.8)
WINDOW = 192
"""Episodes, at least, over which success is taken."""
Row = dict[str, Any]


def curve(rows: list[Row]) -> dict[int, float]:
    """Success over the latest WINDOW, by the episodes so far, dropped groups among them."""
    found = {}
    for last, row in enumerate(rows):
        count = won = 0.0
        for own in reversed(rows[: last + 1]):
            count, won = count + own["episodes"], won + own["episodes"] * own["success"]
            if count >= WINDOW:
                found[row["total_episodes"]] = won / count
                break
    return found


def race(words: list[str], out: Path, level: float, cap: int) -> dict[int, float]:
    """A run that was stopped early goes on. Its metrics are read as they are written."""

    def so_far() -> dict[int, float]:
        return curve(rl_rows(out)) if (out / "metrics.jsonl").exists() else {}

    def over() -> bool:
        return any(count >= cap or success >= level for count, success in so_far().items())

    train_until(over, words, out)
    return {count: success for count, success in so_far().items() if count <= cap}


def needed(found: dict[int, float], level: float, extra: int) -> Row:
    """The episodes to `level`. If it was not reached, those that were run are a lower bound."""
    first = next((count for count, success in found.items() if success >= level), None)
    return {"episodes": (first or max(found, default=0)) + extra, "reached": bool(first)}


def ratio(shaped: list[Row], sparse: list[Row]) -> tuple[float | None, str]:
    """Of the mean episodes; and "exact", or what kind of bound it is."""
    whole = tuple(all(own["reached"] for own in side) for side in (shaped, sparse))
    if not any(whole):
        return None, "neither side reached the level"
    kind = "exact" if all(whole) else "upper bound" if whole[0] else "lower bound"
    above, below = (fmean(own["episodes"] for own in side) for side in (shaped, sparse))
    return above / below, kind


def figures(curves: dict[str, list[dict[int, float]]], level: float) -> Row:
    found = {
        side: [needed(own, level, DEMONSTRATIONS * (side == "progress")) for own in seeds]
        for side, seeds in curves.items()
    }
    ratios: Row = {}
    for side, sparse in PAIRS.items():
        if side in found and sparse in found:
            keys = f"{side}_ratio", f"{side}_ratio_is"
            ratios |= dict(zip(keys, ratio(found[side], found[sparse]), strict=True))
    return ratios | {"episodes": found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every side's RL")
    parser.add_argument("--sides", nargs="+", choices=[*SIDES], default=[*SIDES])
    parser.add_argument("--level", type=float, default=0.8)
    parser.add_argument("--cap", type=int, default=38_400, help="episodes; PPO ends at 12,000")
    add_seed_options(parser)
    options = parser.parse_args()

    curves: dict[str, list[dict[int, float]]] = {side: [] for side in options.sides}
    bases = []
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            folder = Path(options.keep or scratch, f"seed{seed}")
            base = Path(options.bases, f"seed{seed}") if options.bases else folder / "base"
            common = [f"seed={seed}", "evaluation.videos=0", "cluster.threads=1"]
            if not base.exists():
                train([*BASE, *common, "algo.iterations=0", "evaluation.episodes=200"], base)
            bases.append(read_json(base / "summary.json")["before"]["success"])
            common += [bc_checkpoint(base), "algo.optimizer=soap", "save_seconds=60"]
            common += ["evaluation.episodes=1", "validation.episodes=0"]
            for side in options.sides:
                envs = next(w for w in SIDES[side] if w.startswith("algo.episodes=")).split("=")[1]
                words = [*SIDES[side], *common, f"sim.num_envs={envs}", *options.overrides]
                curves[side].append(race(words, folder / side, options.level, options.cap))
                print(seed, side, needed(curves[side][-1], options.level, 0), flush=True)

    last = {side: [[*own.values()][-1] for own in seeds if own] for side, seeds in curves.items()}
    lower = {level: figures(curves, level) for level in LEVELS if level < options.level}
    report({**figures(curves, options.level), "bases": bases, "last": last, "lower_levels": lower})


if __name__ == "__main__":
    main()
