"""Measure a checkpoint's success on held-out starts.

hone evaluate checkpoint=runs/ppo-seed0
hone evaluate checkpoint=runs/ppo-seed0 shifts=true out=runs/shifts
hone evaluate checkpoint=runs/ppo-seed0 instructions=words.yaml out=runs/reworded
"""

if __name__ == "__main__":
    import _clone

    _clone.run("evaluate")

from collections.abc import Sequence

from algos.jobs.evaluate import EvaluateConfig, evaluate

from . import settings


def main(arguments: Sequence[str]) -> int:
    return settings.run(__doc__, "evaluate", arguments, EvaluateConfig, evaluate)
