# The tabletop suite in MuJoCo Warp: thousands of worlds on a GPU, or a few on the CPU.
_target_: sims.warp.env.WarpConfig
