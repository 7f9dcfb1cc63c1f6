"""The placements against each other on two cores, and against what their roles' times predict.

    python benchmarks/placement.py RUN             # speed: three alternating stretches of each
    python benchmarks/placement.py RUN --success   # one whole run of each

RL begins from RUN's BC policy. For a task whose model costs about as much as its simulation:

    hone train-sim policy.backbone.channels=56 algo.iterations=0 out=runs/wide
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from _model import Costs, step_seconds
from _network import Host, network
from _shared import bc_checkpoint, interval, report, rl_rows

BASELINE = "disaggregated"
PLACEMENTS = (BASELINE, "hybrid", "async", "collocated")
_STRETCH = ("algo.iterations=5", "algo.critic.warmup=1", "evaluation.episodes=1")
_SIMULATION = ("physics", "rendering", "handling", "reward")


def train(host: Host, *arguments: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Each RL iteration's metrics, and the summary."""
    with TemporaryDirectory() as folder:
        common = (f"cluster.address={host.ray_address}", "evaluation.videos=0", f"out={folder}")
        process = host.train([*arguments, *common], stdout=subprocess.PIPE)
        summary = process.communicate()[0]
        if process.returncode:
            raise SystemExit(process.returncode)
        return rl_rows(Path(folder)), json.loads(summary.splitlines()[-1])


def per_step(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Seconds for an env step, in all and by role. The first iteration only warms up."""
    steps = sum(row["env_steps"] for row in rows[1:])

    def spent(*parts: str) -> float:
        return sum(row[f"seconds/{part}"] for row in rows[1:] for part in parts) / steps

    return {
        "all": (rows[-1]["seconds"] - rows[0]["seconds"]) / steps,
        "simulation": spent(*_SIMULATION),
        "inference": spent("inference"),
        "update": spent("update"),
    }


def speeds(host: Host, run: str, placements: list[str], rounds: int) -> dict[str, Any]:
    timed: dict[str, list[dict[str, float]]] = {name: [] for name in placements}
    for _ in range(rounds):
        for name, own in timed.items():
            own.append(per_step(train(host, bc_checkpoint(run), f"cluster={name}", *_STRETCH)[0]))
            print(name, {role: round(1e6 * s) for role, s in own[-1].items()}, "µs", flush=True)
    usual = {n: {k: median(one[k] for one in own) for k in own[0]} for n, own in timed.items()}
    base = usual[BASELINE]  # There, each role runs while the others wait.
    costs = Costs(base["simulation"], base["inference"], base["update"])
    figures: dict[str, Any] = {"role_microseconds": {k: 1e6 * s for k, s in vars(costs).items()}}
    for name, times in usual.items():
        expected = step_seconds(name, costs, simulators=2 if name == "collocated" else 1)
        speedup, predicted = base["all"] / times["all"], step_seconds(BASELINE, costs) / expected
        figures[name] = {
            "steps_per_second": 1 / times["all"],
            "predicted_steps_per_second": 1 / expected,
            "speedup": speedup,
            "predicted_speedup": predicted,
            "share": speedup / predicted,
        }
    best = max({"hybrid", "async"} & {*usual}, key=lambda name: figures[name]["speedup"])
    return {"best": best, **{key: figures[best][key] for key in ("speedup", "share")}, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", help="a run folder of the default suite")
    parser.add_argument("--success", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without", nargs="*", choices=PLACEMENTS[1:], default=[])
    options = parser.parse_args()
    placements = [name for name in PLACEMENTS if name not in options.without]
    if {"hybrid", "async"} <= {*options.without}:
        parser.error("Keep hybrid or async.")
    with network() as (host,):
        host.start_ray(host, cores=2)
        if not options.success:
            return report(speeds(host, options.run, placements, options.rounds))
        ends = {n: train(host, bc_checkpoint(options.run), f"cluster={n}")[1] for n in placements}
        report({name: interval(end["after"]) for name, end in ends.items()})


if __name__ == "__main__":
    main()
