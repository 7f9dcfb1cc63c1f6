"""Record episodes of the scripted expert, or of a checkpoint.

hone collect episodes=60 out=data/expert
hone collect checkpoint=runs/ppo-seed0 explore=true out=data/policy
"""

if __name__ == "__main__":
    import _clone

    _clone.run("collect")

from collections.abc import Sequence

from algos.jobs.collect import CollectConfig, collect

from . import settings


def main(arguments: Sequence[str]) -> int:
    return settings.run(__doc__, "collect", arguments, CollectConfig, collect)
