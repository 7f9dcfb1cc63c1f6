"""Run a checkpoint on a robot over ROS 2, until it is stopped. Every episode is recorded.

  hone deploy robot=sim checkpoint=runs/ppo-seed0
  hone deploy robot=cell.yaml policy=remote inference.ahead=true task.instructions="lift it"

--plan  Check the settings, and print the other nodes for a launch file to start
"""

if __name__ == "__main__":
    import _clone

    _clone.run("deploy")

from collections.abc import Sequence

from . import on_robot


def main(arguments: Sequence[str]) -> int:
    return on_robot.operate(__doc__, "deploy", arguments)
