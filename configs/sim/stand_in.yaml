# A sim-to-sim target in place of a real robot and scene. `hone stand-in` renders photos of it.
_target_: sims.stand_in.env.StandInConfig
