"""Find a camera's intrinsics, and its pose in each image, from images of a ChArUco board.

hone calibrate src=photos out=runs/camera
hone calibrate src=walk.mov board.squares=[5,7] board.square_m=0.04 board.dictionary=DICT_6X6_250
hone calibrate src=one.jpg intrinsics=camera.yaml
"""

if __name__ == "__main__":
    import _clone

    _clone.run("calibrate")

from algos.jobs.calibrate import CalibrateConfig, calibrate

from . import settings

main = settings.command(__doc__, "calibrate", CalibrateConfig, calibrate)
