"""Say what a dataset holds and what is wrong with it, and write a page to browse its episodes.

hone inspect-dataset src=data/expert out=expert.html
hone inspect-dataset src=demos.hdf5 json=true
"""

if __name__ == "__main__":
    import _clone

    _clone.run("inspect-dataset")

from collections.abc import Sequence

from algos.jobs.inspect_dataset import InspectConfig, inspect_dataset

from . import settings


def main(arguments: Sequence[str]) -> int:
    return settings.run(__doc__, "inspect_dataset", arguments, InspectConfig, inspect_dataset)
