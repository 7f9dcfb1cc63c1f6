"""Render photos of a simulated scene (a sim-to-sim target), to try the twin pipeline on.

hone stand-in out=photos
hone build-twin src=photos/phone scene=photos/scene.yaml out=twins/stand_in
"""

if __name__ == "__main__":
    import _clone

    _clone.run("stand-in")

from sims.stand_in.capture import CaptureConfig, photograph

from . import settings

main = settings.command(__doc__, "stand_in", CaptureConfig, photograph)
