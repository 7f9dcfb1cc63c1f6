"""Train a reward critic, which predicts progress and success from images and the instruction.

    hone train-critic experiment=progress_critic              # on a new BC policy's rollouts
    hone train-critic checkpoint=runs/ppo-seed0/checkpoints/imitation.safetensors
    hone train-critic src=data/my_lerobot_set backbone=vlm
    hone train-critic src=images instruction="the plug is in"   # in success/ and failure/

The same command on the same `out` resumes. By default, `out` is runs/EXPERIMENT-seedSEED.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-critic")

from collections.abc import Sequence
from pathlib import Path

from algos.jobs.train_critic import TrainCriticConfig, train_critic
from vla.config import build
from vla.files import to_json

from . import cli, settings
from .options import CRITIC_EXPERIMENTS


def main(arguments: Sequence[str]) -> int:
    line = settings.parse("train_critic", arguments)
    line.options["experiment"] = list(CRITIC_EXPERIMENTS)
    data = settings.compose(TrainCriticConfig, line)
    name = Path(line.choices.get("experiment", "critic")).stem
    data = settings.with_out(name, data)
    if line.help:
        return settings.show(__doc__, TrainCriticConfig, line, data)
    print(to_json(train_critic(build(TrainCriticConfig, data), cli.BEGAN)))
    return 0
