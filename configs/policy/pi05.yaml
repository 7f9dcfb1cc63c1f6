# π0.5, from a checkpoint of openpi, RLinf, LeRobot or transformers: see docs/families.md.
_target_: vla.families.pi.policy.Pi05Config
source: lerobot/pi05_base
