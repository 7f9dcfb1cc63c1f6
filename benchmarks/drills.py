"""Fault drills on the simulated robots, over ROS 2 and in real time.

python benchmarks/drills.py
python benchmarks/drills.py --only recovery back_off/ur
python benchmarks/drills.py --baseline ../older-clone

It needs ROS 2 and psutil. The last line has the names of all that ran as `drills`, and of those
that did not pass as `failed`. Any key=value goes to the train-real whose processes are killed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import _shared  # isort: skip

import _command_drills
import _driver_drills
import _training_drills
import torch
from _cell import SetupError, shipped
from _ros_cell import RosCell

Trial = Callable[[], dict[str, Any] | None]


def trials(options: argparse.Namespace) -> Iterator[tuple[str, Trial]]:
    tree, max_age = options.baseline or _shared.ROOT, options.max_age

    def in_cell(drill: _driver_drills.Drill, robot: str) -> dict[str, Any] | None:
        with torch.inference_mode(), closing(RosCell(robot, options.baseline, max_age)) as cell:
            return drill(cell)

    def age_overrides(robot: str) -> tuple[str, ...]:
        sensors = [*shipped(robot).sensors, "cameras.front", "cameras.wrist"]
        keys = ("teleop", *(f"robot.{sensor}" for sensor in sensors))
        return tuple(f"{key}.max_age={max_age}" for key in keys if max_age)

    for name, (drill, robots) in _driver_drills.DRILLS.items():
        yield from ((f"{name}/{robot}", partial(in_cell, drill, robot)) for robot in robots)
    for name, (command, robots) in _command_drills.DRILLS.items():
        if options.baseline and command is _command_drills.so101_units:
            continue
        yield from (
            (f"{name}/{own}", partial(command, tree, own, age_overrides(own))) for own in robots
        )
    if not options.baseline:
        robot = next((w[6:] for w in options.overrides if w.startswith("robot=")), "sim")
        together = cache(partial(_training_drills.run, (*age_overrides(robot), *options.overrides)))
        for name in _training_drills.NAMES:
            yield f"{name}/{robot}", partial(lambda own: together()[own], name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="drills, robots, or DRILL/ROBOT")
    parser.add_argument(
        "--baseline",
        type=lambda path: Path(path).resolve(),
        metavar="CLONE",
        help="drill that clone's safety node, commands and robot files, against this one's drivers",
    )
    parser.add_argument("--max-age", type=float, help="seconds, for every sensor on a busy machine")
    options, found = parser.parse_args(), {}
    torch.set_num_threads(1)
    for name, trial in trials(options):
        if options.only and not {name, *name.split("/")} & {*options.only}:
            continue
        try:
            found[name] = trial() or {}
        except AssertionError as error:
            found[name] = {"failed": str(error)}
        except (SetupError, TimeoutError) as error:
            found[name] = {"failed": f"it did not get as far as its assertion: {error}"}
        print(name, found[name], file=sys.stderr, flush=True)
    if not found:
        parser.error(f"No drill is called {options.only[0]}.")
    failed = [name for name, own in found.items() if "failed" in own]
    _shared.report({"drills": list(found), "failed": failed, "results": found})


if __name__ == "__main__":
    main()
