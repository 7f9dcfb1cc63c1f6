"""Episodes to 80% with a process reward, as a fraction of those with the sparse reward.

python benchmarks/rewards.py --keep runs/races
python benchmarks/rewards.py --sides sparse --seeds 1 --cap 1536 algo.gamma=0.95

Every side begins from its seed's BC policy, of five demonstrations of a task with three stages.
Success is on the validation starts, which only measure. The stage critic's count includes the
demonstrations that it learns from, and its stage labels are the simulator's.
"""

import argparse

from _race import DEMONSTRATIONS, SPARSE, add_options, figures, races
from _shared import report

GRPO = (
    *("algo=grpo", "algo.max_refills=0", "algo.optimizer=soap", "algo.lr=1e-3", "algo.epochs=4"),
    *("algo.minibatches=3", "algo.clip_low=0.4", "algo.clip_high=0.5", "algo.kl.target=0.16"),
)
STAGES = (*SPARSE, "reward=stages", "algo.gamma=0.96")
SIDES = {
    "progress": STAGES,
    "sparse": SPARSE,
    "stage_bonus": (*STAGES, "reward.within=0", "reward.demonstrations=0"),
    "srpo": (*GRPO, "reward=srpo", "reward.distance=coverage"),
    "grpo": GRPO,
}
BASELINES = {"progress": "sparse", "stage_bonus": "sparse", "srpo": "grpo"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_options(parser, [*SIDES], ["progress", "sparse", "srpo", "grpo"])
    options = parser.parse_args()
    report(figures(races(SIDES, options), BASELINES, options.level, {"progress": DEMONSTRATIONS}))


if __name__ == "__main__":
    main()
