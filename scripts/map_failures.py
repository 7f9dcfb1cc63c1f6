"""Find the layouts from which a checkpoint fails in a twin, to train on those on the robot.

hone map-failures sim.twin=twins/desk checkpoint=runs/twin out=runs/failures
hone train-real robot=cell.yaml checkpoint=runs/twin starts.targets=runs/failures
"""

if __name__ == "__main__":
    import _clone

    _clone.run("map-failures")

from algos.jobs.twin_failures import MapConfig, map_failures

from . import settings

main = settings.command(__doc__, "map_failures", MapConfig, map_failures)
