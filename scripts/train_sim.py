"""Train a policy in simulation: ground its vision, imitate a few demonstrations, then RL.

    hone train-sim seed=1
    hone train-sim experiment=grpo out=runs/mine

The same command on the same `out` resumes. By default, `out` is runs/EXPERIMENT-seedSEED.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-sim")

from collections.abc import Sequence
from pathlib import Path

from algos.jobs.train_sim import TrainSimConfig, train_sim
from vla.config import build
from vla.files import to_json

from . import cli, settings


def main(arguments: Sequence[str]) -> int:
    line = settings.parse("train_sim", arguments)
    data = settings.compose(TrainSimConfig, line)
    name = Path(line.choices.get("experiment") or line.choices.get("algo", "ppo")).stem
    data.setdefault("out", f"runs/{name}-seed{data.get('seed', 0)}")
    if line.help:
        return settings.show(__doc__, TrainSimConfig, line, data)
    print(to_json(train_sim(build(TrainSimConfig, data), cli.BEGAN)))
    return 0
