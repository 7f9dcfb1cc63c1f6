# A stand-in for a real robot and its scene, of which `hone stand-in` takes pictures for a twin.
_target_: sims.stand_in.env.StandInConfig
