"""Races from a BC policy to a level of validation success, in episodes. The sides share these."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from _shared import add_seed_options, bc_checkpoint, rl_rows, train, train_until

from vla.files import read_json

DEMONSTRATIONS = 5
BASE = (f"imitation.demos_per_task={DEMONSTRATIONS}", "evaluation.videos=0", "cluster.threads=1")
RL = (
    "sim.num_envs=96",
    "algo.episodes=96",
    "algo.iterations=400",
    "algo.final_lr=1",  # So a run's course does not depend on its cap.
    "validation.every=8",
    "validation.episodes=192",
    "evaluation.episodes=1",
    "save_seconds=30",
)
SPARSE = ("algo.lr=1e-3", "algo.gamma=0.98", "algo.gae_lambda=0.7")
"""PPO with the simulator's own reward and uniform starts."""
LEVELS = (0.2, 0.4, 0.6, 0.8)
Curve = dict[int, float]
"""Validation success after each count of episodes. Exercises and dropped groups count too."""


def add_options(
    parser: argparse.ArgumentParser, sides: Sequence[str], usual: Sequence[str]
) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every run")
    parser.add_argument("--sides", nargs="+", choices=sides, default=usual)
    parser.add_argument("--level", type=float, default=0.8)
    parser.add_argument("--cap", type=int, default=38_400, help="episodes after which a run stops")
    add_seed_options(parser)


def races(
    sides: Mapping[str, Sequence[str]], options: argparse.Namespace
) -> dict[str, list[Curve]]:
    """Each side's curve for each seed. With --keep, a higher level or cap continues the runs."""
    chosen = any(word.startswith(("tasks=", "experiment=")) for word in options.overrides)
    common = [*([] if chosen else ["tasks=drawer_chain"]), *BASE]
    curves: dict[str, list[Curve]] = {side: [] for side in options.sides}
    for seed, folder in _folders(options):
        base = Path(options.bases, f"seed{seed}") if options.bases else folder / "base"
        own = [*options.overrides, f"seed={seed}"]
        if not base.exists():
            train([*common, "evaluation.episodes=200", *own, "algo.iterations=0"], base)
        start = read_json(base / "summary.json")["before"]["success"]
        for side in options.sides:
            words = [*common, *RL, *sides[side], bc_checkpoint(base), *own]
            curves[side].append(
                {0: start} | _race(words, folder / side, options.level, options.cap)
            )
            print(seed, side, curves[side][-1], flush=True)
    return curves


def crossing(curve: Curve, level: float) -> int | None:
    """The episodes at which success first reaches `level`, between the validations around it."""
    if curve[0] >= level:
        return 0
    for (early, low), (late, high) in pairwise(curve.items()):
        if low < level <= high:
            return round(early + (late - early) * (level - low) / (high - low))
    return None


def ratio(
    own: Sequence[Curve], other: Sequence[Curve], level: float, extra: int = 0
) -> tuple[float | None, str]:
    """Of the mean episodes, with `extra` for each of `own`; and "exact", or what bound it is.

    A run that was stopped short counts as its last episode.
    """
    whole = [all(crossing(curve, level) is not None for curve in side) for side in (own, other)]
    above, below = (
        fmean(max(curve) if (n := crossing(curve, level)) is None else n for curve in side)
        for side in (own, other)
    )
    if not (any(whole) and below):
        return None, "unmeasured"
    kind = "exact" if all(whole) else "upper bound" if whole[0] else "lower bound"
    return (above + extra) / below, kind


def figures(
    curves: Mapping[str, Sequence[Curve]],
    baselines: Mapping[str, str],
    level: float,
    extra: Mapping[str, int],
) -> dict[str, Any]:
    """Each side's ratio to its baseline at `level`, and then the same at each lower one."""

    def at(level: float) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for side, baseline in baselines.items():
            if side in curves and baseline in curves:
                value, kind = ratio(curves[side], curves[baseline], level, extra.get(side, 0))
                found |= {f"{side}_ratio": value, f"{side}_ratio_is": kind}
        episodes = {side: [crossing(own, level) for own in curves[side]] for side in curves}
        return found | {"episodes": episodes}

    lower = {own: at(own) for own in LEVELS if own < level}
    return at(level) | {"lower_levels": lower, "curves": curves}


def _folders(options: argparse.Namespace) -> Iterator[tuple[int, Path]]:
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            yield seed, Path(options.keep or scratch, f"seed{seed}")


def _race(words: Sequence[str], out: Path, level: float, cap: int) -> Curve:
    def so_far() -> Curve:
        return {row["total_episodes"]: row["held_out"] for row in rl_rows(out) if "held_out" in row}

    train_until(lambda: any(n >= cap or x >= level for n, x in so_far().items()), words, out)
    return so_far()
