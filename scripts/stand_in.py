"""Photograph the stand-in for reality, which is simulated, as you would a real workspace.

hone stand-in out=pictures
hone build-twin src=pictures/phone scene=pictures/scene.yaml out=twins/stand_in
"""

if __name__ == "__main__":
    import _clone

    _clone.run("stand-in")

from collections.abc import Sequence

from sims.stand_in.capture import CaptureConfig, photograph

from . import settings


def main(arguments: Sequence[str]) -> int:
    return settings.run(__doc__, "stand_in", arguments, CaptureConfig, photograph)
