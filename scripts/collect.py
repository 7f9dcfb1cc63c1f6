"""Record episodes of the scripted expert, or of a checkpoint.

hone collect episodes=60 out=data/expert
hone collect checkpoint=runs/ppo-seed0 explore=true out=data/policy
hone collect robot=cell.yaml teleop=gamepad task.instructions="lift it" out=data/mine

With robot=, it records on that robot over ROS 2, and --help lists other keys.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("collect")

from collections.abc import Sequence

from algos.runners.collect import CollectConfig, collect

from . import on_robot, settings


def main(arguments: Sequence[str]) -> int:
    if on_robot.wanted(arguments):
        return on_robot.operate(__doc__, "collect", arguments)
    return settings.command(__doc__, "collect", CollectConfig, collect)(arguments)
