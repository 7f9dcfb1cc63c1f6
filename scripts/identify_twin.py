"""Fit a twin's delay, gains, friction and masses to episodes of its robot, and update its file.

hone identify-twin sim.twin=twins/desk src=data/demos
"""

if __name__ == "__main__":
    import _clone

    _clone.run("identify-twin")

from algos.jobs.twin_gap import IdentifyConfig, identify_twin

from . import settings

main = settings.command(__doc__, "identify_twin", IdentifyConfig, identify_twin)
