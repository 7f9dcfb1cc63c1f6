"""A software rasteriser for MuJoCo models. It needs no OpenGL, and runs in workers too."""
