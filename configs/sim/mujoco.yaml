# The tabletop suite on CPU cores.
_target_: sims.mujoco.env.MujocoConfig
