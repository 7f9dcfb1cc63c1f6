"""Write episodes, or those that a run recorded, as a LeRobot, Minari or HDF5 dataset.

hone export-dataset src=data/expert format=lerobot out=exports/expert
hone export-dataset src=runs/a src=runs/b only.success=true valid=0.1 out=exports/best.hdf5
"""

if __name__ == "__main__":
    import _clone

    _clone.run("export-dataset")

from algos.jobs.convert_dataset import ExportDatasetConfig, export_dataset

from . import settings

main = settings.command(__doc__, "export_dataset", ExportDatasetConfig, export_dataset)
