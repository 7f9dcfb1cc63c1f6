"""Replay a robot's recorded actions in its twin, and measure the sim-to-real gap.

hone replay sim.twin=twins/desk src=data/demos out=runs/replay
"""

if __name__ == "__main__":
    import _clone

    _clone.run("replay")

from collections.abc import Sequence

from algos.jobs.twin_gap import ReplayConfig, replay_episodes

from . import settings


def main(arguments: Sequence[str]) -> int:
    return settings.run(__doc__, "replay", arguments, ReplayConfig, replay_episodes)
