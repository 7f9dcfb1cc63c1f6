"""Say what a dataset holds and what is wrong with it, and write a page to browse its episodes.

hone inspect-dataset src=data/expert out=expert.html
hone inspect-dataset src=demos.hdf5 json=true
"""

if __name__ == "__main__":
    import _clone

    _clone.run("inspect-dataset")

from collections.abc import Sequence

from algos.jobs.inspect_dataset import InspectConfig, inspect_dataset
from vla.errors import HoneError

from . import settings


def main(arguments: Sequence[str]) -> int:
    if len(settings.values_of("src", arguments)) > 1:
        raise HoneError("inspect-dataset reads one dataset at a time. Give src= once.")
    return settings.run(
        __doc__,
        "inspect_dataset",
        arguments,
        InspectConfig,
        inspect_dataset,
        repeated=["only.task"],
    )
