# SmolVLA, in LeRobot's layout. The base model needs policy.statistics=fresh and demonstrations.
_target_: vla.families.smolvla.config.SmolVLAConfig
source: lerobot/smolvla_base
