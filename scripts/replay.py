"""Replay a robot's recorded actions in its twin, and measure the sim-to-real gap.

hone replay sim.twin=twins/desk src=data/demos out=runs/replay
"""

if __name__ == "__main__":
    import _clone

    _clone.run("replay")

from algos.jobs.twin_gap import ReplayConfig, replay_episodes

from . import settings

main = settings.command(__doc__, "replay", ReplayConfig, replay_episodes)
