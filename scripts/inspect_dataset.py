"""Say what a dataset holds and what is wrong with it, and write a page to browse its episodes.

hone inspect-dataset src=data/expert out=expert.html
hone inspect-dataset src=demos.hdf5 json=true
"""

if __name__ == "__main__":
    import _clone

    _clone.run("inspect-dataset")

from algos.jobs.inspect_dataset import InspectConfig, inspect_dataset

from . import settings

main = settings.command(__doc__, "inspect_dataset", InspectConfig, inspect_dataset)
