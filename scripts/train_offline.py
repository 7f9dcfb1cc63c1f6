"""Train a policy on recorded episodes, in any format that Hone reads.

    hone train-offline src=data/my_lerobot_set
    hone train-offline experiment=offline src=data/mixed
    hone train-offline algo=iql checkpoint=runs/ppo-seed0 src=data/mixed

The same command on the same `out` resumes. By default, `out` is runs/EXPERIMENT-seedSEED.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-offline")

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from algos.defaults import offline_defaults
from algos.jobs.train_offline import TrainOfflineConfig, train_offline
from vla.config import build
from vla.files import to_json

from . import cli, settings
from .options import OFFLINE


def main(arguments: Sequence[str]) -> int:
    line = parse(arguments)
    data = compose(line)
    if line.help:
        return settings.show(__doc__, TrainOfflineConfig, line, data)
    print(to_json(train_offline(build(TrainOfflineConfig, data), cli.BEGAN)))
    return 0


def parse(arguments: Sequence[str]) -> settings.CommandLine:
    line = settings.parse("train_offline", arguments)
    line.options["algo"] = sorted([*OFFLINE["algo"], "calql", "iql"])
    line.options["experiment"] = list(OFFLINE["experiment"])
    return line


def compose(line: settings.CommandLine) -> dict[str, Any]:
    data = settings.compose(TrainOfflineConfig, line)
    if under := offline_defaults(data):
        data = settings.compose(TrainOfflineConfig, line, under)
    name = Path(line.choices.get("experiment") or line.choices.get("algo", "imitation")).stem
    return settings.with_out(name, data)
