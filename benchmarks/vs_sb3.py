"""Hone's RL phase against Stable-Baselines3's PPO: steps a second, and the time to 90% success.

Both start from a run's imitation checkpoint. A short trial finds SB3's fastest vector env, and then
the sides take turns. They share the simulator and the policy, and each has its own tuning.
After each iteration the clock stops for an evaluation on 48 held-out starts, or on 300 if 90% is
within reach. SB3 stores observations, so it runs the vision in every epoch; `sb3_cached` does not.

    python benchmarks/vs_sb3.py [RUN] [--runs N] [--no-cached] [--envs N] [--cap SECONDS]
"""

from _shared import report, trained

from scripts.cli import share_cores

share_cores()  # As the command does before it imports torch. It holds for both sides.

# ruff: noqa: E402
import argparse
import math
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import stable_baselines3
from _sb3_envs import sentences
from _sb3_ppo import DECISIONS
from _sb3_race import Setup, Shared, run_hone, run_sb3, try_sb3

from algos.cluster.local import usable_cores
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from vla import checkpoint
from vla.backbones.compact import CompactConfig
from vla.backbones.text import sentence_encoder
from vla.config import build
from vla.errors import HoneError
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig

BATCHES = (64, 128, 256)
"""The numbers of batched envs that are tried. More would leave each under 4 steps an iteration."""


def fastest(shared: Shared, setups: Sequence[Setup]) -> dict[Setup, float]:
    """The rate of each, and that of the fastest again with one torch thread."""
    rates: dict[Setup, float] = {}

    def measure(setup: Setup) -> None:
        if setup not in rates:
            rates[setup] = try_sb3(shared, setup)
            print(f"Trial: {rates[setup]:7,.0f} steps/s  {setup}", flush=True)

    for setup in setups:
        measure(setup)
    measure(replace(max(rates, key=rates.__getitem__), threads=1))
    return rates


def choose(shared: Shared, options: argparse.Namespace) -> tuple[list[Setup], dict[str, float]]:
    """SB3's best setup, then its best with the vision in the env, and every rate of the trial."""
    cores, ways = shared.cores, (False, True) if options.cached else (False,)
    if options.envs:
        return [Setup("batched", options.envs, cores, cached) for cached in ways], {}
    multiprocessing.set_forkserver_preload(["stable_baselines3"])  # Its workers start sooner.
    single = [Setup("DummyVecEnv", 8, cores)]
    single += [Setup("SubprocVecEnv", each * cores, cores) for each in (1, 4, 8)]
    rates = fastest(shared, single)
    best = []
    for cached in ways:
        batched = [Setup("batched", envs, cores, cached) for envs in BATCHES]
        rates |= fastest(shared, batched)
        best.append(max((s for s in rates if s.cached == cached), key=rates.__getitem__))
    return best, {str(setup): rate for setup, rate in rates.items()}


def summary(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Medians. A run that never reached 90% counts as the slowest; if most did not, it is None."""
    seconds = median(run["seconds_to_90"] or math.inf for run in runs)
    return {
        "steps_per_second": median(run["steps_per_second"] for run in runs),
        "seconds_to_90": seconds if math.isfinite(seconds) else None,
        "runs": list(runs),
    }


def compare(shared: Shared, options: argparse.Namespace) -> dict[str, Any]:
    setups, trial = choose(shared, options)
    named = dict(zip(("sb3", "sb3_cached"), setups, strict=False))
    sides: dict[str, Callable[[int], dict[str, Any]]] = {"hone": partial(run_hone, shared)}
    sides |= {name: partial(run_sb3, shared, setup) for name, setup in named.items()}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in sides}
    for seed in range(options.runs):
        for name, side in sides.items():
            runs[name].append(run := side(seed))
            print(
                f"Seed {seed}: {run['steps_per_second']:7,.0f} steps/s, {run['success']:.1%} after "
                f"{run['seconds']:.1f} s and {run['steps']:,} steps  {name}",
                flush=True,
            )
    figures = {name: summary(own) for name, own in runs.items()}
    hone, ratios = figures["hone"], {}
    for name, setup in named.items():
        other, suffix = figures[name], name.removeprefix("sb3")
        other["setup"] = str(setup)
        times = other["seconds_to_90"], hone["seconds_to_90"]
        ratios[f"speedup{suffix}"] = hone["steps_per_second"] / other["steps_per_second"]
        ratios[f"speedup_to_90{suffix}"] = times[0] / times[1] if all(times) else None
    return ratios | figures | {"trial": trial, "sb3_version": stable_baselines3.__version__}


def measure(run: Path, options: argparse.Namespace) -> dict[str, Any]:
    weights = run / checkpoint.FOLDER / "imitation.safetensors"
    saved = checkpoint.read(weights, tensors=False)
    config, sim = saved.config, build(EnvConfig, saved.notes["sim"])  # type: ignore[type-abstract]
    if not (
        isinstance(sim, MujocoConfig)
        and isinstance(config, ModularConfig)
        and isinstance(config.backbone, CompactConfig)
        and isinstance(config.head, GaussianConfig)
        and config.head.temperature == 1
    ):
        raise HoneError(f"{run} is not of the default simulator and policy. Give a run that is.")
    with sim.build(options.cores) as eval_env:
        # A process reads each sentence once. Left to the runs, the first would pay for them all.
        sentence_encoder(config.backbone.text_model)(sentences(eval_env))
        shared = Shared(weights, sim, eval_env, options.cores, options.episodes, options.cap)
        return compare(shared, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("run", nargs="?", help="of the default suite; without it, one is trained")
    add("--runs", type=int, default=3, help="of each side")
    add("--no-cached", dest="cached", action="store_false", help="omit SB3 with vision in the env")
    add("--envs", type=int, help="give SB3 this many batched envs, and skip the trial")
    add("--cap", type=float, default=90, help="seconds of training after which a run gives up")
    add("--episodes", type=int, default=300, help="held-out starts that decide 90%%")
    add("--cores", type=int, default=usable_cores())
    options = parser.parse_args()
    if min(options.runs, options.episodes, options.cores) < 1:
        parser.error("--runs, --episodes and --cores must be at least 1")
    if options.envs is not None and (options.envs < 1 or DECISIONS % options.envs):
        parser.error(f"--envs must divide the {DECISIONS} decisions of an iteration")
    try:
        with trained(options.run) as run:
            report(measure(run, options))
    except HoneError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
