"""Improve a policy on a robot over ROS 2, with a person who can take over.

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
from pathlib import Path

from real.jobs.train_real import TrainRealConfig, check, train_real
from vla.config import build
from vla.files import to_json

from . import cli, on_robot, settings, train_sim
from .suited import ROBOT_EXPERIMENTS, refuse_offline


def main(arguments: Sequence[str]) -> int:
    line, data = on_robot.read(
        "train_real", arguments, lambda own: train_sim.compose(own, TrainRealConfig)
    )
    refuse_offline(line)
    line.options["experiment"] = [*ROBOT_EXPERIMENTS, "twin_practice"]
    chosen = {group: Path(choice).stem for group, choice in line.choices.items()}
    name = chosen.get("experiment") or f"{chosen.get('robot')}-{chosen.get('algo', 'hil')}"
    name += "-dry" * (data.get("dry_run") is True)
    data = settings.with_out(name, data)
    if isinstance(algo := data.get("algo"), dict):
        data["algo"] = _for_one_robot(algo) | algo
    if line.help:
        return settings.show(__doc__, TrainRealConfig, line, data)
    config = build(TrainRealConfig, data)
    if on_robot.PLAN in arguments:
        return on_robot.print_plan(check(config))
    print(to_json(train_real(config, cli.BEGAN)))
    return 0


def _for_one_robot(algo: object) -> dict[str, object]:
    """Evaluations cost robot time, and so does waiting for a learner or for a large batch."""
    if train_sim.is_off_policy(algo):
        return {"evaluate_every": None, "wait": False}
    return {"episodes": 16, "minibatches": 2}
