"""Record episodes of the scripted expert, or of a checkpoint.

hone collect episodes=60 out=data/expert
hone collect checkpoint=runs/ppo-seed0 explore=true out=data/policy
"""

if __name__ == "__main__":
    import _clone

    _clone.run("collect")

from collections.abc import Sequence

from algos.jobs.collect import CollectConfig, collect
from vla.config import build
from vla.files import to_json

from . import settings


def main(arguments: Sequence[str]) -> int:
    line = settings.parse("collect", arguments)
    data = settings.compose(CollectConfig, line)
    if line.help:
        return settings.show(__doc__, CollectConfig, line, data)
    print(to_json(collect(build(CollectConfig, data))))
    return 0
