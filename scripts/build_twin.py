"""Build a simulator of your own scene, from photos or a video of it with a ChArUco board.

hone build-twin src=photos out=twins/desk
hone build-twin src=walk.mov scene=scene.yaml out=twins/desk board.square_m=0.0358
"""

if __name__ == "__main__":
    import _clone

    _clone.run("build-twin")

from algos.jobs.build_twin import BuildTwinConfig, build_twin

from . import settings

main = settings.command(__doc__, "build_twin", BuildTwinConfig, build_twin)
