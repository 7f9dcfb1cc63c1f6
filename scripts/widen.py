"""Warp a robot's demonstrations to new layouts in its twin, and keep those that succeed.

hone widen sim.twin=twins/desk src=data/demos episodes=200 out=data/widened
"""

if __name__ == "__main__":
    import _clone

    _clone.run("widen")

from algos.jobs.twin_widen import WidenConfig, widen

from . import settings

main = settings.command(__doc__, "widen", WidenConfig, widen)
