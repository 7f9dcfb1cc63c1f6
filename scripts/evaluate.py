"""Measure a checkpoint's success on held-out starts.

hone evaluate checkpoint=runs/ppo-seed0
hone evaluate checkpoint=runs/ppo-seed0 instructions=words.yaml out=runs/reworded
"""

if __name__ == "__main__":
    import _clone

    _clone.run("evaluate")

from collections.abc import Sequence

from algos.jobs.evaluate import EvaluateConfig, evaluate
from vla.config import build
from vla.files import to_json

from . import settings


def main(arguments: Sequence[str]) -> int:
    line = settings.parse("evaluate", arguments)
    data = settings.compose(EvaluateConfig, line)
    if line.help:
        return settings.show(__doc__, EvaluateConfig, line, data)
    print(to_json(evaluate(build(EvaluateConfig, data))))
    return 0
