"""Inject faults while the simulated robot trains, and time how soon the arm holds."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from _rehearsal import SimulatedRun, Watcher, simulated_run

from real.safety.status import Status
from sims.mujoco.env import MujocoConfig
from vla import checkpoint
from vla.data.store import EpisodeStore
from vla.modular import ModularConfig

_STAYS = 0.06
"""Seconds over which a hold's commands are checked."""


def under_way(watcher: Watcher, control: str = "policy") -> None:
    def moving() -> bool:
        in_episode = (
            watcher.run_status.get("phase") == "practice" and watcher.run_status["doing"] == ""
        )
        busy = in_episode and watcher.status.control == control
        return busy and not watcher.still_since(time.monotonic() - 0.04)

    watcher.until(moving)


def hold(
    watcher: Watcher, inject_fault: Callable[[], object], sign: str, control: str = "policy"
) -> dict[str, Any]:
    """From `harm` until the safety node says that nobody has control, for a reason with `sign`."""

    def held(status: Status) -> bool:
        why = " ".join([status.reason, status.spoiled, *status.holds])
        return bool(status.guard) and status.control == "nobody" and sign in why

    under_way(watcher, control)
    began = time.monotonic()
    inject_fault()
    at = watcher.until(lambda: held(watcher.status), 10)
    watcher.wait(_STAYS)
    found = {"hold_ms": 1e3 * (at - began), "still": watcher.still_since(at + 0.01)}
    watcher.drill("mend")
    return found


def send_nan(watcher: Watcher) -> None:
    actor, size = watcher.status.step.partition("/")[0], len(watcher.status.executed)
    watcher.act(f"{actor}/nan", [nan] * size)


def unplug(watcher: Watcher) -> dict[str, Any]:
    """Take over is pressed too, or the operator might let go before the cable comes out."""
    under_way(watcher, "operator")
    watcher.ask("take_over")
    return hold(watcher, partial(watcher.drill, "unplug"), "in an intervention", "operator")


def kill_safety(running: SimulatedRun) -> dict[str, Any]:
    """Nothing is left to say that it holds, so this is the time until the tool itself is still."""
    watcher, safety = running.watcher, running.watcher.status.guard
    under_way(watcher)
    began, watcher.path = time.time(), watcher.path[-1:]
    running.nodes.processes["safety"].kill()
    watcher.wait(0.5)
    path = np.array(watcher.path)
    moving = path[np.abs(path[:, 1:] - path[-1, 1:]).max(1) > 1e-3, 0]
    seconds = float(moving.max(initial=began) - began)
    watcher.until(lambda: watcher.status.guard not in ("", safety))
    return {"hold_ms": 1e3 * seconds, "still": bool(began + seconds < path[-1, 0] - 0.15)}


def goes_on(running: SimulatedRun, victim: Callable[[], int | None]) -> dict[str, Any]:
    """Whether the robot stays armed, without a hold, until the process is back."""
    watcher, holds = running.watcher, set[str]()
    watcher.until(victim)
    under_way(watcher)
    psutil.Process(dead := victim()).kill()

    def back() -> bool:
        holds.update(watcher.status.holds, [watcher.status.reason])
        return victim() not in (None, dead)

    watcher.until(back)
    return {"undisturbed": not any(holds)}


def learner(running: SimulatedRun) -> int | None:
    children = psutil.Process(running.job.pid).children()
    return next((own.pid for own in children if own.status() != psutil.STATUS_ZOMBIE), None)


def drills(running: SimulatedRun, out: Path) -> dict[str, Any]:
    watcher, found = running.watcher, {}

    def kept() -> dict[Path, bytes]:
        return {file: file.read_bytes() for file in EpisodeStore(out / "practice").files}

    def next_episode() -> None:
        """Five faults in a row would stop the run."""
        under_way(watcher)
        count = watcher.run_status["episode"]
        watcher.ask("failure")
        watcher.until(lambda: watcher.run_status["episode"] > count)

    each: dict[str, Callable[[], dict[str, Any]]] = {
        "frozen_camera": lambda: hold(watcher, partial(watcher.drill, "freeze"), "is stale"),
        "nan": lambda: hold(watcher, partial(send_nan, watcher), "not finite"),
        "clock_forwards": lambda: hold(watcher, partial(watcher.drill, "jump"), "ahead of"),
        "clock_back": lambda: hold(watcher, partial(watcher.drill, "rewind"), "behind"),
        "gamepad": lambda: unplug(watcher),
        "console": lambda: goes_on(running, lambda: running.nodes.processes["console"].pid),
        "learner": lambda: goes_on(running, partial(learner, running)),
        "safety": lambda: kill_safety(running),
    }
    for name, drill in each.items():
        next_episode()
        found[name] = drill()
        print(name, found[name], file=sys.stderr)
    next_episode()
    found["actor"] = hold(watcher, running.job.kill, "")
    running.job.communicate()
    finished, before = watcher.run_status["episode"], kept()
    running.start()
    watcher.until(lambda: watcher.run_status["doing"] != "")
    next_episode()
    lost = finished - len(before.items() & kept().items())
    found["actor"] |= {"finished": finished, "lost": lost, "resumed": len(kept()) > len(before)}
    return found


NAMES = (
    "frozen_camera",
    "nan",
    "clock_forwards",
    "clock_back",
    "gamepad",
    "console",
    "learner",
    "safety",
    "actor",
)


def run(overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """What each drill found, with `failed` if that is not as it should be. The `overrides` go to
    train-real."""
    usual = ("experiment=ros_hil", "evaluation.episodes=1", "cluster.threads=2", "task.seconds=2")
    with TemporaryDirectory() as scratch:
        words = (*usual, f"checkpoint={drifting(Path(scratch))}", *overrides, f"out={scratch}/run")
        with simulated_run("train-real", *words) as running:
            found = drills(running, Path(scratch, "run"))
    for own in found.values():
        wrong = [key for key in ("still", "undisturbed", "resumed") if not own.get(key, True)]
        if wrong or own.get("lost"):
            own["failed"] = f"not {wrong[0]}" if wrong else "episodes were lost"
    return found


def drifting(folder: Path) -> Path:
    """An untrained policy, which moves to one side."""
    with MujocoConfig(num_envs=1).build(1) as env:
        policy = ModularConfig().build(env.spec)
    *_, bias = policy.get_submodule("head.mean").parameters()
    bias.data[1::4] = 0.2
    checkpoint.save(policy, file := folder / "drifting.safetensors")
    return file
