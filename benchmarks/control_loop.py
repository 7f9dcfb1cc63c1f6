"""How well the robot's loop keeps time while it learns, and what a slow policy does to its motion.

python benchmarks/control_loop.py --keep runs/control
python benchmarks/control_loop.py --only timing --base runs/ppo-seed0

It needs ROS 2, runs in real time, and wants the machine to itself.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from _rehearsal import Watcher, simulated_run
from _shared import interval, report, train

from vla.data.store import EpisodeStore

FLOW = (
    "experiment=flow_sde",
    "policy.chunk=10",
    "sim.max_move=0.02",
    "imitation.demos_per_task=60",
    "imitation.steps=10000",
    "sim.randomization.latency=0.08",
    "algo.iterations=0",
    "evaluation.episodes=120",
    "evaluation.videos=0",
)
_SLOW, _AHEAD = "inference.delay=0.3", "inference.ahead=true"
JOINS = {
    "no_delay": (),
    "waiting": (_SLOW,),
    "abrupt": (_SLOW, _AHEAD, "inference.join=abrupt"),
    "smooth": (_SLOW, _AHEAD),
}
_STRIDE = 0.1


def timing(base: str | None, episodes: int, out: Path) -> dict[str, Any]:
    words = [f"checkpoint={base}"] * bool(base) + [f"algo.episodes={episodes}", f"out={out}"]
    with simulated_run(
        "train-real", "experiment=ros_hil", "evaluation.episodes=1", *words
    ) as running:
        summary, latency = running.summary(), 1e3 * np.array(running.watcher.interventions)
    return {key: summary[key] for key in ("ticks", "late_share", "late_p99_ms")} | {
        "takeovers": len(latency),
        "takeover_median_ms": np.median(latency),
        "takeover_p99_ms": np.quantile(latency, 0.99),
    }


def jerk(watcher: Watcher) -> float:
    """The root mean square over the episodes, in m/s^3, from the tool's positions 0.1 s apart."""
    stamps, *places = np.array(watcher.path).T
    jerks = [
        np.diff([np.interp(np.arange(span[0], span[1], _STRIDE), stamps, own) for own in places], 3)
        for span in watcher.episodes
        if len(span) == 2
    ]
    return float(np.sqrt((np.concatenate(jerks, 1) ** 2).sum(0).mean()) / _STRIDE**3)


def asked_jerk(folder: Path) -> float:
    """The same of the commanded motions, which ignores any pauses between steps."""
    store = EpisodeStore(folder)
    changes = [np.diff(store.read(n, ()).actions[:, :3], 2, 0) for n in range(len(store))]
    return float(np.sqrt((np.concatenate(changes) ** 2).sum(1).mean()) * store.spec.control_hz**3)


def joins(flow: Path, episodes: int, folder: Path) -> dict[str, Any]:
    found = {}
    for name, words in JOINS.items():
        common = (f"checkpoint={flow}", f"episodes={episodes}", f"out={folder / name}")
        with simulated_run(
            "evaluate", "robot=sim", "operator=scripted", *common, *words
        ) as running:
            summary, watcher = running.summary(), running.watcher
        found[name] = interval(summary) | {"late_share": summary["late_share"]}
        found[name] |= {"jerk": jerk(watcher), "seconds": np.mean(np.diff(watcher.episodes))}
        found[name]["asked_jerk"] = asked_jerk(folder / name)
        print(name, found[name], flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["timing", "joins"])
    parser.add_argument("--episodes", type=int, default=36, help="for RL, and for each join")
    parser.add_argument("--base", metavar="CHECKPOINT", help="to start off-policy RL from")
    parser.add_argument("--flow", metavar="RUN", help="a flow policy with chunks of 8 or more")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs there; it must be new")
    options, figures = parser.parse_args(), dict[str, Any]()
    if options.keep and Path(options.keep).exists():
        parser.error(f"{options.keep} exists, and a resumed run cannot be timed")
    with TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch)
        if options.only != "joins":
            figures |= timing(options.base, options.episodes, folder / "timing")
        if options.only != "timing":
            if not options.flow:
                train(FLOW, folder / "flow")
            figures |= joins(Path(options.flow or folder / "flow"), options.episodes, folder)
    report(figures)


if __name__ == "__main__":
    main()
