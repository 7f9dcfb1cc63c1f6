# A digital twin of your scene, from hone build-twin. Give its folder as sim.twin.
_target_: sims.twin.env.TwinConfig
