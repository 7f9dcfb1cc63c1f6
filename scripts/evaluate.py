"""Measure a checkpoint's success rate on held-out initial states.

hone evaluate checkpoint=runs/ppo-seed0
hone evaluate checkpoint=runs/ppo-seed0 shifts=true out=runs/shifts
hone evaluate checkpoint=runs/ppo-seed0 instructions=paraphrases.yaml out=runs/reworded
hone evaluate checkpoint=runs/ppo-seed0 robot=sim

With robot=, it runs on that robot over ROS 2, and --help lists other keys.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("evaluate")

from collections.abc import Sequence

from algos.jobs.evaluate import EvaluateConfig, evaluate

from . import on_robot, settings


def main(arguments: Sequence[str]) -> int:
    if on_robot.wanted(arguments):
        return on_robot.operate(__doc__, "evaluate", arguments)
    return settings.command(__doc__, "evaluate", EvaluateConfig, evaluate)(arguments)
