# π0, from a checkpoint of openpi, RLinf, LeRobot or transformers: see docs/families.md.
_target_: vla.families.pi.policy.Pi0Config
source: lerobot/pi0_base
