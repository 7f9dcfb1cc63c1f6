"""Fine-tune a policy by RL on a robot over ROS 2, with a person who can intervene.

    hone train-real experiment=ros_hil
    hone train-real robot=cell.yaml checkpoint=runs/mine teleop=gamepad task.instructions="lift it"

The same command on the same `out` resumes. By default, `out` is runs/ROBOT-ALGO-seedSEED.
Nothing here replaces the robot's own emergency stop.

  --plan  Check the settings, and print the other nodes for a launch file to start
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-real")

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from algos.defaults import Data
from real.jobs.train_config import robot_defaults
from real.jobs.train_real import TrainRealConfig, check, train_real
from vla.config import build
from vla.files import to_json

from . import cli, on_robot, settings, train_sim
from .options import OFFLINE, ROBOT_EXPERIMENTS, refuse


def main(arguments: Sequence[str]) -> int:
    line, data = compose(arguments)
    if line.help:
        return settings.show(__doc__, TrainRealConfig, line, data)
    config = build(TrainRealConfig, data)
    if on_robot.PLAN in arguments:
        return on_robot.print_plan(check(config))
    print(to_json(train_real(config, cli.BEGAN)))
    return 0


def compose(arguments: Sequence[str]) -> tuple[settings.CommandLine, Data]:
    with_defaults = partial(train_sim.compose, cls=TrainRealConfig, defaults=robot_defaults)
    line, data = on_robot.read("train_real", arguments, with_defaults)
    refuse(line, "train-offline", **OFFLINE)
    line.options["experiment"] = [*ROBOT_EXPERIMENTS, "twin_practice"]
    chosen = {group: Path(choice).stem for group, choice in line.choices.items()}
    name = chosen.get("experiment") or f"{chosen.get('robot')}-{chosen.get('algo', 'hil')}"
    name += "-dry" * (data.get("dry_run") is True)
    return line, settings.with_out(name, {"teleop": None} | data)
