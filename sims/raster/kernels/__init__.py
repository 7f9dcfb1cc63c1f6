"""The rasteriser's loops, which numba compiles. They release the GIL, and allocate nothing.

All is in the camera's frame: x to the right, y down, and z ahead. A pixel has 1 or 2 x 2 samples of
depth, and is shaded once for each surface that covers some of them, as in multisampling.
"""
