"""Meta-World's own experts through our adapter and without it, episode by episode.

python benchmarks/metaworld_experts.py [--suite MT10] [--episodes 20]

It needs `hone setup-sim metaworld`, and exits with 1 if any episode differs.
"""

import argparse
import json
import subprocess
import sys

import numpy as np
from _shared import ROOT, report

from algos.cluster.local import usable_cores
from algos.evaluation import held_out, tally
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims import interpreters
from sims.gyms.metaworld import MetaworldConfig
from sims.gyms.single import narrow
from vla.config import build
from vla.files import read_yaml


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="MT10")
    parser.add_argument("--episodes", type=int, default=20, help="for each task")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()

    shipped = read_yaml(ROOT / "configs" / "sim" / "metaworld.yaml")
    config = build(MetaworldConfig, shipped | {"suite": options.suite, "cameras": {}})
    with config.build(options.threads) as env:
        starts = held_out(env.tasks, options.episodes * len(env.tasks), seed=0)
        episodes = roll_out(env, ExpertActor(env), starts).episodes()
    ours = [(bool(e.success), len(e), e.states[-1, :3]) for e in episodes]

    alone = subprocess.run(
        [interpreters.python("metaworld"), "-I", ROOT / "benchmarks" / "_metaworld_alone.py"],
        input=json.dumps([(start.task, narrow(start.seed)) for start in starts]),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    theirs = json.loads(alone.stdout.splitlines()[-1])

    same = sum(
        (success, steps) == tuple(other[:2]) and np.array_equal(hand, np.float32(other[2]))
        for (success, steps, hand), other in zip(ours, theirs, strict=True)
    )
    tasks = [start.task for start in starts]
    report(
        {
            "adapter": tally(tasks, [episode[0] for episode in ours]),
            "alone": tally(tasks, [episode[0] for episode in theirs]),
            "same_episodes": same,
        }
    )
    return int(same < len(starts))


if __name__ == "__main__":
    sys.exit(main())
