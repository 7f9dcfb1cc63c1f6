"""Copy episodes from LeRobot, Minari, HDF5, ROS 2 bags or Hone itself into Hone's own store.

hone import-dataset src=demos.hdf5 out=data/demos
hone import-dataset src=bags/monday src=bags/tuesday read=arm.yaml out=data/arm
"""

if __name__ == "__main__":
    import _clone

    _clone.run("import-dataset")

from algos.jobs.convert_dataset import ImportDatasetConfig, import_dataset

from . import settings

main = settings.command(__doc__, "import_dataset", ImportDatasetConfig, import_dataset)
