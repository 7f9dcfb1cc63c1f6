"""MuJoCo Warp, on a GPU or on one CPU core."""
